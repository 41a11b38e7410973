"""The operators of `com.microsoft` and `ai.onnx.ml` run in native code."""

from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from lite_converter.passes import optimize_graph
from lite_targets.cpu.compiler import place_nodes
from support.cases.onnx_contrib import CONTRIB_CASES
from support.cases.onnx_ml import ML_CASES, OPSET_5_CASES
from support.models.onnx_nodes import assert_cases_match_onnx_runtime, make_case_model

COMPILED_OPERATORS = (
    "GroupQueryAttention",
    "GatherBlockQuantized",
    "MatMulNBits",
    "TreeEnsembleClassifier",
    "SVMClassifier",
)


def test_lowerings_leave_no_node_in_numpy():
    model, _ = make_case_model([*CONTRIB_CASES, *ML_CASES, *OPSET_5_CASES])
    graph = optimize_graph(import_proto(model, IoOverrides()))
    assert [node for node in place_nodes(graph) if node.reason] == []


def test_native_program_matches_onnx_runtime():
    cases = {case.op_type: case for case in (*CONTRIB_CASES, *ML_CASES)}
    assert_cases_match_onnx_runtime([cases[name] for name in COMPILED_OPERATORS], "cpu")
