"""Comparing the results of an FPGA device with those of the CPU."""

import lite
from lite.ops.linear import Conv, Dense
from lite.runtime.predictor import Predictor
from lite_converter.passes import optimize_graph
from lite_targets.fpga import FpgaTarget
from support.cases.kernels import Case, CaseBuilder, make_case
from support.cases.samples import make_sample_input
from support.harness.waiting import HANG_TIMEOUT_SECONDS
from support.models.onnx_models import assert_identical


def build_case(case_builder, y):
    """Return the optimized bit-exact case with the inputs of `case_builder` and the output `y`."""
    graph = optimize_graph(case_builder.builder.build_graph(case_builder.inputs, [("y", y)]))
    return Case(graph, [case_builder.arrays[value] for value in case_builder.inputs], True)


def make_small_case():
    """A convolution with 1,152 bytes of weights on the device, then a dense layer with 640."""
    case_builder = CaseBuilder(1, True, False)
    hidden = case_builder.add_layer(Conv(), case_builder.add_input((1, 6, 6, 8)), (16, 3, 3, 8))
    return build_case(case_builder, case_builder.add_layer(Dense(), hidden, (40, 16)))


def list_quantized_cases(family, count):
    return [case for seed in range(count) if (case := make_case(family, seed)).is_exact]


def check_case(case, device):
    """Check `case` on `device`, and return the number of offloaded layers."""
    predictor = Predictor(FpgaTarget(device, HANG_TIMEOUT_SECONDS).compile(case.graph))
    assert_identical(predictor.run(case.inputs), case.compute_expected())
    return sum(node.target == "fpga" for node in predictor.placement)


def check_model(path, device):
    """Compare the model at `path` on `device` with the cpu target, and return the placement."""
    predictor = lite.load(path, FpgaTarget(device, HANG_TIMEOUT_SECONDS))
    inputs = [make_sample_input(spec) for spec in predictor.inputs]
    assert_identical(predictor.run(inputs), lite.load(path, "cpu").run(inputs))
    return predictor.placement
