"""Exporting a PyTorch model to ONNX in memory, and running it as the reference for the check."""

import contextlib
import importlib.util
import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxscript  # noqa: F401  # PyTorch imports it lazily, outside `require_extra`.
import torch
from torch.utils import _pytree as pytree

from lite.dtypes import Array
from lite.errors import InputError, LiteError, MissingArgumentError, UnsupportedError
from lite.ir.graph import Graph
from lite_converter.building.resource_budget import limit_resources
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from lite_converter.frontends.pytorch.archive import read_archive


class PytorchModel:
    """A `.pt2` file, an `ExportedProgram`, or a module with its `example_inputs`.

    `size` is the byte count of its file or tensors. `examples` are the flattened `example_inputs`.
    """

    def __init__(self, source: Any, example_inputs: Any = None) -> None:
        self.files = [source] if isinstance(source, Path) else []
        self._module, self.examples = None, None
        if isinstance(source, Path):
            self._program = _load_program(source)
        elif isinstance(source, torch.export.ExportedProgram):
            self._program = source
        elif isinstance(source, torch.nn.Module):
            self._module, self._arguments = source, _split_arguments(source, example_inputs)
            with _translate_errors("export"), _enter_eval_mode(source):
                self._program = torch.export.export(source, *self._arguments)
            self.examples = _list_arrays(self._arguments)
        else:
            raise InputError(
                "source must be a path, a torch.nn.Module or an ExportedProgram, "
                f"got {type(source).__name__}"
            )
        tensors = {**self._program.state_dict, **self._program.constants}.values()
        tensor_bytes = sum(x.nbytes for x in tensors if isinstance(x, torch.Tensor))
        specs = self._program.graph_signature.input_specs
        self._inputs = [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]
        _check_no_dropout(self._program)
        with _translate_errors("export"):
            exported = torch.onnx.export(
                self._program,
                input_names=[x.name for x in self._inputs if not hasattr(x, "value")],
                output_names=_name_outputs(self._program),
                verbose=False,
            )
            self._proto = exported.model_proto
        if names := list(exported.exported_program.graph_signature.buffers_to_mutate.values()):
            raise UnsupportedError(
                f"the model updates its buffer {names[0]!r} in each run: call model.eval() before "
                "torch.export.export, or pass the state as an input and an output"
            )
        self.size = self.files[0].stat().st_size if self.files else tensor_bytes

    def load_graph(self, overrides: IoOverrides) -> Graph:
        """Return the graph with `overrides` applied."""
        graph = import_proto(self._proto, overrides)
        declared = {x.name: x.type.tensor_type.shape.dim for x in self._proto.graph.input}
        for value in graph.inputs:
            dims = zip(declared.get(value.name, ()), value.shape, strict=False)
            for axis, (exported_dim, dim) in enumerate(dims):
                if exported_dim.HasField("dim_value") and exported_dim.dim_value != dim:
                    raise InputError(
                        f"--input-shape changes axis {axis} of {value.name!r}, which was exported "
                        f"as {exported_dim.dim_value}: pass dynamic_shapes to torch.export.export"
                    )
        return graph

    def run_reference(self, inputs: Sequence[Array]) -> list[Array]:
        """Return PyTorch's flattened outputs for the flattened tensor `inputs`."""
        with _translate_errors("run"), torch.no_grad():
            if self._module is None:
                return _list_arrays(self._run_program(inputs))
            arrays = iter(inputs)
            args, kwargs = pytree.tree_map_only(
                torch.Tensor, lambda x: torch.tensor(next(arrays), device=x.device), self._arguments
            )
            with _enter_eval_mode(self._module):
                return _list_arrays(self._module(*args, **kwargs))

    def _run_program(self, inputs: Sequence[Array]) -> Any:
        program, arrays = self._program, iter(inputs)
        # An argument with a value is a constant, which the converted model has no input for.
        leaves = [
            x.value if hasattr(x, "value") else torch.tensor(next(arrays)) for x in self._inputs
        ]
        args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        return program.module()(*args, **kwargs)


def _load_program(path: Path) -> Any:
    with limit_resources(path.stat().st_size):
        archive = read_archive(path)
    if b"torch.ops.torchvision." in archive.getvalue() and importlib.util.find_spec("torchvision"):
        importlib.import_module("torchvision")  # It registers its operators.
    with _translate_errors("load"):
        return torch.export.load(archive)


def _split_arguments(module: Any, example_inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the positional and keyword arguments in `example_inputs`, with arrays as tensors."""
    if example_inputs is None:
        raise MissingArgumentError("converting a torch.nn.Module requires example_inputs")
    if isinstance(example_inputs, Mapping):
        # The inputs get the order of the parameters, whatever that of a processor's result.
        names = [x for x in inspect.signature(module.forward).parameters if x in example_inputs]
        arguments = (), dict.fromkeys(names) | dict(example_inputs)
    else:
        is_sequence = isinstance(example_inputs, tuple | list)
        arguments = tuple(example_inputs) if is_sequence else (example_inputs,), {}
    # The exporter would merge the inputs that are one tensor object, so each gets a copy.
    return pytree.tree_map_only(
        (np.ndarray, torch.Tensor), lambda x: torch.asarray(x, copy=True), arguments
    )


def _list_arrays(values: Any) -> list[Array]:
    leaves = pytree.tree_leaves(values)
    return [x.numpy(force=True) for x in leaves if isinstance(x, torch.Tensor)]


def _name_outputs(program: Any) -> list[str]:
    """Return the keys of a result that is a flat dictionary, or else `output` or `output_N`."""
    outputs, keys = program.graph_signature.user_outputs, program.call_spec.out_spec.context
    if not (isinstance(keys, list) and [*map(type, keys)] == [str] * len(outputs)):
        keys = ["output"] if len(outputs) == 1 else [f"output_{i}" for i in range(len(outputs))]
    return [key for key, output in zip(keys, outputs, strict=True) if output is not None]


def _check_no_dropout(program: Any) -> None:
    """Raise if `program` has an active dropout, whose arguments are `(input, p, train)`."""
    for node in program.graph.nodes:
        if "dropout" in str(node.target) and len(node.args) == 3 and all(node.args[1:]):
            raise UnsupportedError(
                f"{node.name!r} drops elements at random, as in training: call model.eval() before "
                "torch.export.export"
            )


@contextlib.contextmanager
def _enter_eval_mode(module: Any) -> Iterator[None]:
    """Put `module` in evaluation mode, and restore each submodule's mode afterwards."""
    modes = {submodule: submodule.training for submodule in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for submodule, is_training in modes.items():
            submodule.training = is_training


@contextlib.contextmanager
def _translate_errors(action: str) -> Iterator[None]:
    """Silence PyTorch's warnings, and report the root cause of its failure to do `action`."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except LiteError, MemoryError:
        raise
    except Exception as error:  # The model's own code may raise any type.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0][:500]
        raise UnsupportedError(
            f"PyTorch cannot {action} the model: {type(cause).__name__}: {summary}"
        ) from error
    finally:
        logging.disable(previous_level)
