"""`LibraryModel`: a model's programs, and the tensors and texts that its C interface exposes."""

from typing import NamedTuple

from lite.dtypes import INT32
from lite.errors import UnsupportedError
from lite.inputs.labels import get_stored_labels
from lite.inputs.preprocessing import PIXEL_ORDER_KEY
from lite.ir.extent import Extent, get_bounds
from lite.ir.graph import Graph
from lite.ir.scopes import find_data_outputs
from lite.ir.spec import TensorSpec, make_specs
from lite.runtime.lod_plan import LodPlan
from lite.tasks.text_config import TEXT_TASK, TextConfig
from lite_targets.cpu.compiler.generate import GeneratedModule
from lite_targets.cpu.cpus import Cpu
from lite_targets.cpu.runtime.frame import Slot

SINGLE_SEQUENCE_OFFSET_COUNT = 2
_IMAGE_CHANNEL_COUNTS = (1, 3, 4)


class Variant(NamedTuple):
    """The program for `cpu`."""

    cpu: Cpu
    program: GeneratedModule


class LibraryModel:
    """The library `name` of `graph`. The first of `variants` that a machine can run is used.

    A tensor's index refers to `tensors`: the inputs, the offsets of their LoDs, and the outputs.
    """

    def __init__(self, name: str, graph: Graph, variants: list[Variant]) -> None:
        self.name, self.graph, self.variants = name, graph, variants
        self.pointer_bytes = variants[0].cpu.pointer_bytes
        graph_inputs = make_specs(graph.inputs, graph.metadata, "inputs")
        self.outputs = make_specs(graph.outputs, graph.metadata, "outputs")
        self._lod_plan = LodPlan.from_specs(graph_inputs, self.outputs, graph.metadata)
        self.inputs = self._lod_plan.parameters
        self.tensors = (*graph_inputs, *self.outputs)
        self.first_output = len(graph_inputs)
        self.offset_indices = range(len(self.inputs), self.first_output)
        self.data_indices = [self.first_output + index for index in find_data_outputs(graph)]
        """The outputs whose shapes depend on data."""
        self.states = variants[0].program.tensors[self.first_output : -len(self.outputs)]
        self.labels = get_stored_labels(graph.metadata)
        self.text_config = None
        if graph.metadata.get("task") == TEXT_TASK:
            self.text_config = TextConfig.from_model(self.inputs, self.outputs, graph.metadata)
        self.has_dynamic_inputs = not all(spec.is_static for spec in graph_inputs)
        self.is_dynamic = not all(spec.is_static for spec in self.tensors)
        self.is_parallel = any(variant.program.is_parallel for variant in variants)
        for index in self.offset_indices:
            _check_offsets_spec(self.tensors[index])

    def get_slot(self, index: int) -> int:
        """Return the frame slot of the tensor `index`."""
        return Slot.FIRST_TENSOR + index + len(self.states) * (index >= self.first_output)

    def get_starting_sizes(self) -> dict[str, int]:
        """Return the value of each input symbol in a new predictor."""
        return {
            dim.symbol.name: SINGLE_SEQUENCE_OFFSET_COUNT
            if index in self.offset_indices
            else min(max(dim.symbol.low, 1), dim.symbol.high)
            for index, spec in enumerate(self.tensors[: self.first_output])
            for dim in spec.shape
            if isinstance(dim, Extent) and dim.symbol
        }

    def get_lod_indices(self, index: int) -> range:
        """Return the tensors that contain the levels of the LoD of the tensor `index`."""
        if index < len(self.inputs) and self.offset_indices:
            first = len(self.inputs) + sum(spec.lod_level for spec in self.inputs[:index])
            return range(first, first + self.inputs[index].lod_level)
        if source := self._lod_plan.lod_sources.get(index - self.first_output):
            return self.get_lod_indices(source[0])[: source[1]]
        return range(0)

    def is_image(self, index: int) -> bool:
        """Return whether the tensor `index` is an input of interleaved 8-bit pixels."""
        spec = self.tensors[index]
        if index >= len(self.inputs) or spec.dtype != "uint8" or not spec.shape:
            return False
        low, high = get_bounds(spec.shape[0])
        has_image_rank = (
            PIXEL_ORDER_KEY in self.graph.metadata
            if len(spec.shape) == 3
            else len(spec.shape) == 4 and low <= 1 <= high
        )
        return has_image_rank and spec.shape[-1] in _IMAGE_CHANNEL_COUNTS


def _check_offsets_spec(spec: TensorSpec) -> None:
    low, high = get_bounds(spec.shape[0]) if len(spec.shape) == 1 else (0, 0)
    if spec.dtype != INT32 or not low <= SINGLE_SEQUENCE_OFFSET_COUNT <= high:
        raise UnsupportedError(
            f"the LoD offsets {spec.name!r} must be an int32 vector that can have "
            f"{SINGLE_SEQUENCE_OFFSET_COUNT} elements, but are {spec}"
        )
