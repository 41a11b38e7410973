"""Single ONNX nodes of any domain with their operands, combined into models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from support.models.onnx_models import assert_close, load_onnx, run_onnx_runtime


@dataclass
class Variable:
    """An operand that is an input of the model. The axes in `dynamic_axes` get their names."""

    array: Any
    dynamic_axes: dict[int, str] | None = None


class NodeCase:
    """A node of the qualified `op_type`. An operand is None, a `Variable` or a constant array.

    `outputs` has one truth value for each output, which is absent if that is false.
    """

    def __init__(self, op_type, *operands, outputs=(1,), **attributes):
        self.domain, _, self.op_type = op_type.rpartition(".")
        self.operands, self.outputs, self.attributes = operands, outputs, attributes

    def __repr__(self):
        return self.op_type


def make_case_model(cases, opset=21, ml_opset=3):
    """Return a model with the nodes of `cases` side by side, and its inputs by name."""
    graph, feeds = helper.make_graph([], "cases", [], []), {}
    for case_index, case in enumerate(cases):
        inputs = [
            "" if operand is None else f"x{case_index}_{index}"
            for index, operand in enumerate(case.operands)
        ]
        for name, operand in zip(inputs, case.operands, strict=True):
            if isinstance(operand, Variable):
                feeds[name] = array = np.asarray(operand.array)
                shape = [*(dict(enumerate(array.shape)) | (operand.dynamic_axes or {})).values()]
                element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
            elif operand is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(operand), name))
        outputs = [f"y{case_index}_{i}" if used else "" for i, used in enumerate(case.outputs)]
        graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
        graph.node.append(
            helper.make_node(case.op_type, inputs, outputs, domain=case.domain, **case.attributes)
        )
    opsets = {"": opset, "com.microsoft": 1, "ai.onnx.ml": ml_opset}
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=imports), feeds


def assert_cases_match_onnx_runtime(cases, target, range_tolerance=1e-5, **opsets):
    """Compare the model of `cases` on `target` with ONNX Runtime, and return its predictor."""
    model, feeds = make_case_model(cases, **opsets)
    predictor = load_onnx(model, target)
    assert_close(predictor.run(feeds), run_onnx_runtime(model, feeds), range_tolerance)
    return predictor
