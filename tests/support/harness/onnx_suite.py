"""ONNX's node tests, run through the backend interface.

`python -m support.harness.onnx_suite TARGET [PATTERN]`, with `tests` on the module path, runs those
whose names match, lists each that does not pass natively, and prints the counts.
"""

import argparse
import functools
import re
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import lite
from lite.format.container import ELEMENT_TYPES
from lite_converter import onnx_backend

SUPPORTED_TYPE_CODES = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in ELEMENT_TYPES.values()
}
EXCLUDED_OPERATORS = re.compile(
    r"Random|Bernoulli|Multinomial|String|Optional|^Sequence|(To|From)Sequence"
)
PASSED, PASSED_IN_NUMPY, REJECTED, WRONG = "passed", "node in NumPy", "rejected", "wrong"


@functools.cache
def load_node_cases():
    """Return the cases on numeric tensors, without training, random or container operators."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if _is_in_scope(case)]


def _iterate_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _iterate_nodes(attribute.g)


def _is_in_scope(case):
    graph = case.model.graph
    return (
        all(
            info.type.tensor_type.elem_type in SUPPORTED_TYPE_CODES
            for info in (*graph.input, *graph.output)
        )
        and not any(
            EXCLUDED_OPERATORS.search(n.op_type) or "training" in n.domain
            for n in _iterate_nodes(graph)
        )
        and "training" not in case.name
    )


def _convert_to_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _check_outputs(case, prepared):
    for inputs, outputs in case.data_sets:
        results = prepared.run([*map(_convert_to_array, inputs)])
        for result, expected in zip(results, map(_convert_to_array, outputs), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(result, expected, case.rtol, case.atol)


def run_node_case(case, target):
    """Run `case` on `target`; return its outcome, and the reason unless that is `PASSED`.

    A wrong result raises `AssertionError`.
    """
    try:
        prepared = onnx_backend.prepare(case.model, target=target)
    except lite.UnsupportedError as error:
        assert any(node.op_type in str(error) for node in case.model.graph.node), str(error)
        return REJECTED, str(error)
    _check_outputs(case, prepared)
    reasons = {node.reason for node in prepared.predictor.placement if node.target != target}
    return PASSED_IN_NUMPY if reasons else PASSED, "; ".join(sorted(reasons))


def main():
    parser = argparse.ArgumentParser(description="Run ONNX's node tests.")
    parser.add_argument("target")
    parser.add_argument("pattern", nargs="?", default="")
    arguments, counts = parser.parse_args(), Counter()
    for case in load_node_cases():
        if not re.search(arguments.pattern, case.name):
            continue
        try:
            outcome, reason = run_node_case(case, arguments.target)
        except Exception as error:  # An error in a run is as wrong as a wrong result.
            outcome, reason = WRONG, f"{type(error).__name__}: {error}"
        counts[outcome] += 1
        if outcome != PASSED:
            print(f"{case.name}: {outcome}: {' '.join(reason.split())[:300]}", flush=True)
    print(
        f"{counts.total()} tests: {counts[PASSED] + counts[PASSED_IN_NUMPY]} passed "
        f"({counts[PASSED_IN_NUMPY]} with a node in NumPy), {counts[REJECTED]} rejected, "
        f"{counts[WRONG]} wrong"
    )
    return int(counts[WRONG] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
