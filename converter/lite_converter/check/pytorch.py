"""Comparing a converted graph's outputs with those of the PyTorch model that it came from."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from lite.dtypes import Array
from lite.errors import LiteError, UnsupportedError
from lite.inputs.dimensions import choose_dimensions
from lite.ir.graph import Graph
from lite.runtime.executable import Executable
from lite.runtime.predictor import Predictor
from lite_converter.check.samples import list_samples
from lite_converter.check.selections import is_decision, is_random, is_selection
from lite_converter.check.tolerance import compute_errors, compute_float_tolerance

if TYPE_CHECKING:
    from lite_converter.frontends.pytorch import PytorchModel

# The relative change of the inputs that stands for the rounding errors of a whole model.
_PERTURBATION = 1e-5


def compare_with_pytorch(model: PytorchModel, graph: Graph) -> str | None:
    """Return why the comparison is inconclusive, or None if `graph` matches `model`.

    Raise `UnsupportedError` if an output differs by more than rounding explains.
    """
    if any(map(is_random, graph.nodes)):
        return "the model draws random numbers"
    executable = Executable.from_graph(graph)
    reason: str | None = "no input shapes were found that the model accepts"
    for alternatives in _list_inputs(model, executable):
        for inputs in alternatives:
            try:
                expected = model.run_reference(inputs)
                with Predictor(executable) as predictor, np.errstate(all="ignore"):
                    actual = predictor.run(list(inputs))
            except LiteError as error:
                reason = reason and str(error)
                continue
            if difference := _describe_difference(graph, actual, expected):
                perturbed = model.run_reference([*map(_perturb_array, inputs)])
                if _describe_difference(graph, perturbed, expected):
                    return f"{difference}, but rounding alone changes the outputs too"
                if any(map(is_selection, graph.nodes)) or (
                    any(map(is_decision, graph.nodes)) and _is_mostly_equal(actual, expected)
                ):
                    return f"{difference}, which a near tie in a comparison can cause"
                raise UnsupportedError(
                    f"the converted model differs from PyTorch: {difference}. No output file was "
                    "written.\nIf PyTorch is wrong, use --no-check."
                )
            reason = None
            break
    return reason


def _list_inputs(model: PytorchModel, executable: Executable) -> Iterator[Iterator[list[Array]]]:
    """Yield groups of alternative inputs. The first of each that both models accept is compared."""
    if model.examples is not None:
        yield iter([model.examples])
    for samples in list_samples(executable.graph, choose_dimensions(executable)):
        yield ([*sample.generate_inputs().values()] for sample in samples)


def _perturb_array(array: Array) -> Array:
    if array.dtype.kind != "f":
        return array
    noise = np.random.default_rng(0).uniform(-_PERTURBATION, _PERTURBATION, array.shape)
    return np.asarray(array * (1 + noise), array.dtype)


def _find_mismatches(actual: Array, expected: Array) -> Array:
    errors = compute_errors(actual, expected)
    if expected.dtype.kind != "f" or not expected.size:
        return errors > 0
    return errors > compute_float_tolerance(expected, expected.dtype == np.float16, 0)


def _is_mostly_equal(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    return all(
        x.shape == y.shape and np.count_nonzero(_find_mismatches(x, y)) <= y.size // 100
        for x, y in zip(actual, expected, strict=True)
    )


def _describe_difference(
    graph: Graph, actual: Sequence[Array], expected: Sequence[Array]
) -> str | None:
    for value, x, y in zip(graph.outputs, actual, expected, strict=False):
        if x.shape != y.shape:
            return f"{value.name!r} has the shape {x.shape}, expected {y.shape}"
        if (mismatches := np.flatnonzero(_find_mismatches(x, y))).size:
            return (
                f"{mismatches.size:,} of {y.size:,} elements of {value.name!r} differ (first: "
                f"expected {y.flat[mismatches[0]]:.6g}, got {x.flat[mismatches[0]]:.6g})"
            )
    return None
