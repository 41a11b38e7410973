"""Mapping the LoDs of callers' tensors to the offset inputs that a graph reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lite.dtypes import INT32, Array
from lite.errors import InputError, OutOfRangeError
from lite.ir.spec import TensorSpec
from lite.runtime.input_checks import arrange_inputs, convert_inputs, match_inputs, order_inputs
from lite.tensor.lod import LOD_SOURCE_KEY, Lod, check_lod, get_offsets_name
from lite.tensor.tensor import TensorLite


@dataclass(frozen=True)
class LodPlan:
    """Which of a graph's inputs are LoD offsets, and which outputs inherit a LoD."""

    graph_inputs: tuple[TensorSpec, ...]
    parameters: tuple[TensorSpec, ...]
    """The inputs that callers see: `graph_inputs` without the offsets."""
    has_offsets: bool
    lod_sources: Mapping[int, tuple[int, int]]
    """For each output index, the parameter whose outer LoD levels it inherits, and their count."""

    @staticmethod
    def from_specs(
        graph_inputs: tuple[TensorSpec, ...],
        outputs: Sequence[TensorSpec],
        metadata: Mapping[str, str],
    ) -> LodPlan:
        """Return the plan for a graph. The trailing `graph_inputs` are the others' offsets."""
        level_count = sum(spec.lod_level for spec in graph_inputs)
        boundary = len(graph_inputs) - level_count
        parameters, offsets = graph_inputs[:boundary], graph_inputs[boundary:]
        is_plausible = boundary > 0 and all(
            spec.lod_level == 0 or (spec.lod_level > 0 and spec.shape) for spec in graph_inputs
        )
        if not is_plausible or [spec.name for spec in offsets] != [
            get_offsets_name(spec.name, level)
            for spec in parameters
            for level in range(spec.lod_level)
        ]:
            return LodPlan(graph_inputs, graph_inputs, False, {})
        parameter_indices = {spec.name: index for index, spec in enumerate(parameters)}
        lod_sources = {
            index: (parameter_indices[name], spec.lod_level)
            for index, spec in enumerate(outputs)
            if (name := metadata.get(LOD_SOURCE_KEY + spec.name)) in parameter_indices
        }
        return LodPlan(graph_inputs, parameters, level_count > 0, lod_sources)

    def make_graph_inputs(self, inputs: Any) -> list[Array]:
        """Return `inputs`, as passed to `run`, as one array for each of `graph_inputs`."""
        if not self.has_offsets or self._has_explicit_offsets(inputs):
            return arrange_inputs(self.graph_inputs, inputs)
        items = order_inputs(self.parameters, inputs)
        arrays = convert_inputs(self.parameters, items)
        return arrays + flatten_lods(self.read_lods(items, arrays))

    def read_lods(self, tensors: Sequence[Any], arrays: Sequence[Array]) -> list[Lod]:
        """Return the LoD of each of `tensors`, whose elements are `arrays`.

        An input without a LoD is a single sequence.
        """
        match_inputs(self.parameters, arrays)
        lods = []
        for index, (spec, tensor) in enumerate(zip(self.parameters, tensors, strict=True)):
            lod = tensor.lod if spec.lod_level and isinstance(tensor, TensorLite) else []
            if spec.lod_level:
                subject, row_count = f"input {index} ({spec.name!r})", len(arrays[index])
                lod = lod or [*[[0, 1]] * (spec.lod_level - 1), [0, row_count]]
                if len(lod) != spec.lod_level:
                    raise InputError(f"{subject} needs {spec.lod_level} LoD levels, not {len(lod)}")
                try:
                    check_lod(lod, row_count)
                except OutOfRangeError as error:
                    raise OutOfRangeError(f"{subject}: {error}") from None
            lods.append(lod)
        return lods

    def propagate_lods(self, lods: Sequence[Lod], outputs: Sequence[Any]) -> None:
        """Set the LoD of each of `outputs` that inherits one from the inputs' `lods`."""
        for index, (parameter_index, level_count) in self.lod_sources.items():
            tensor, lod = outputs[index], lods[parameter_index][:level_count]
            # Assigning a LoD makes every predictor validate its tensors again.
            if isinstance(tensor, TensorLite) and tensor.lod != lod:
                tensor.lod = lod

    def _has_explicit_offsets(self, inputs: Any) -> bool:
        """Return whether `inputs` includes the offsets as separate arrays, as array files do."""
        if not isinstance(inputs, Mapping | list | tuple) or len(inputs) <= len(self.parameters):
            return False
        # A longer list can also be the rows of the only input.
        first_rank = len(self.parameters[0].shape)
        return isinstance(inputs, Mapping) or getattr(inputs[0], "ndim", -1) == first_rank


def flatten_lods(lods: Sequence[Lod]) -> list[Array]:
    """Return each level of `lods` as an int32 array."""
    return [np.array(level, INT32) for lod in lods for level in lod]
