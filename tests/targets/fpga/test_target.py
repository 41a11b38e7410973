"""The FPGA target on the software device: placement, tiling, sharing and error recovery."""

import dataclasses
import gc
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lite
from benchmarks.corpus import SUITES
from lite.format import serialize_model
from lite.ir.graph import Graph
from lite.ir.operator import Node, make_node
from lite.ir.value import Value
from lite.ops.control_flow import If
from lite.ops.elementwise import Convert
from lite.ops.linear import Conv, Dense
from lite.runtime.predictor import Predictor
from lite_targets.cpu import CpuTarget
from lite_targets.fpga import (
    Capabilities,
    DeviceError,
    DeviceTimeoutError,
    FpgaTarget,
    SoftwareDevice,
)
from support.cases.kernels import CaseBuilder
from support.harness.child_process import get_error_in_child
from support.harness.fpga import (
    build_case,
    check_case,
    check_model,
    list_quantized_cases,
    make_small_case,
)
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)


class LimitedDevice(SoftwareDevice):
    """A software device that reports reduced `limits` and records the ranges written to it."""

    def __init__(self, memory_bytes=1 << 20, **limits):
        super().__init__(memory_bytes)
        self._capabilities = dataclasses.replace(self._capabilities, **limits)
        self.written = []

    def write(self, address, data):
        self.written.append(range(address, address + len(data)))
        super().write(address, data)


def create_predictor(case, device):
    return Predictor(FpgaTarget(device).compile(case.graph))


@pytest.fixture
def no_compiler(monkeypatch):
    """Disables the cpu compiler, as on a 32-bit board, which also avoids LLVM's compile time."""
    monkeypatch.setattr(CpuTarget, "obstacle", lambda self: "there is no compiler")


@pytest.mark.parametrize("name", SUITES["int8"])
def test_int8_model_matches_cpu(converted, name):
    placement = check_model(converted(name), SoftwareDevice())
    assert {node.target for node in placement} <= {"fpga", "cpu"}
    min_fraction = 0.9 if "resnet" in name or "mobilenet_v2" in name else 0.8
    offloaded = sum(node.macs for node in placement if node.target == "fpga")
    assert offloaded >= min_fraction * sum(node.macs for node in placement)


@pytest.mark.parametrize("family", ["conv", "dense"])
@pytest.mark.parametrize("limits", [{}, {"max_depth": 24, "max_rows": 37}], ids=["whole", "tiled"])
def test_random_layers_match_reference(no_compiler, family, limits):
    device = LimitedDevice(**limits)
    assert sum(check_case(case, device) for case in list_quantized_cases(family, 60)) >= 15


def test_rows_are_tiled_for_small_memory(no_compiler):
    builder = CaseBuilder(0, True, False)
    y = builder.add_layer(Conv(pads=(1,) * 4), builder.add_input((2, 20, 20, 8)), (13, 3, 3, 8))
    device = LimitedDevice(4096)
    assert check_case(build_case(builder, y), device) == 1
    assert len(device.written) > 100


def test_branch_layers_run_on_device(no_compiler):
    inner, device = make_small_case().graph, SoftwareDevice()
    x, y = (Value(v.name, v.real_dtype, v.shape) for v in (*inner.inputs, *inner.outputs))
    conversions = [
        Node("in", Convert(), [x], inner.inputs),
        Node("out", Convert(), inner.outputs, [y]),
    ]
    branch = Graph([x], [y], [conversions[0], *inner.nodes, conversions[1]])
    inputs = [Value("condition", np.dtype(bool), ()), dataclasses.replace(x)]
    node = make_node("if", If(branch, "unused"), inputs)
    model = serialize_model(Graph(inputs, node.outputs, [node]))
    arrays = [np.array(True), make_random_array(x.shape)]
    actual, expected = (
        lite.load(model, target).run(arrays) for target in (FpgaTarget(device), "numpy")
    )
    assert_identical(actual, expected)
    assert device.cycles


def test_predictor_accepts_changing_sizes(no_compiler):
    builder = CaseBuilder(0, True, True)
    case = build_case(
        builder,
        builder.add_layer(Dense(), builder.add_input((builder.make_extent(9, 9), 20)), (11, 20)),
    )
    predictor = create_predictor(case, SoftwareDevice())
    for rows in (9, 1, 4):
        truncated = case._replace(inputs=[case.inputs[0][:rows]])
        assert_identical(predictor.run(truncated.inputs), truncated.compute_expected())


def test_clones_share_uploaded_weights():
    case, device = make_small_case(), LimitedDevice()
    predictor = create_predictor(case, device)
    first_weight = min(span.start for span in device.written)
    device.written.clear()

    def run_repeatedly(clone):
        return [clone.run(case.inputs)[0] for _ in range(30)]

    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(run_repeatedly, [predictor.clone() for _ in range(3)]):
            assert_identical(results, case.compute_expected() * 30)
    assert max(span.stop for span in device.written) <= first_weight


@pytest.mark.parametrize(
    ("limits", "targets", "reason"),
    [
        ({"ops": ("dense",)}, ["cpu", "fpga"], "the device does not run conv"),
        (
            {"memory_bytes": 2048},
            ["fpga", "cpu"],
            "its weights take 640 bytes; 384 are free",
        ),
    ],
)
def test_unsupported_layer_falls_back_to_cpu(limits, targets, reason):
    case = make_small_case()
    predictor = create_predictor(case, LimitedDevice(**limits))
    assert [node.target for node in predictor.placement] == targets
    assert [node.reason for node in predictor.placement if node.reason] == [reason]
    assert_identical(predictor.run(case.inputs), case.compute_expected())


def test_float_model_allocates_no_device_memory():
    device = LimitedDevice()
    predictor = lite.load(convert_to_bytes(make_small_cnn()), FpgaTarget(device))
    reasons = {(node.target, node.reason) for node in predictor.placement if node.op == "conv"}
    assert reasons == {("cpu", "the device runs only int8 layers")}
    assert device.allocate(1 << 20) == 0


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (DeviceTimeoutError("too slow"), DeviceTimeoutError),
        (DeviceError("overheated"), DeviceError),
        (lite.MemoryLimitError("no descriptors"), lite.MemoryLimitError),
        (OSError("unplugged"), DeviceError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_device_is_reset_after_failure(failure, raised):
    class FailingDevice(SoftwareDevice):
        is_failing = False

        def wait(self, timeout):
            if self.is_failing:
                raise failure
            super().wait(timeout)

        def reset(self):
            self.is_failing = False
            super().reset()

    case, device = make_small_case(), FailingDevice()
    predictor = create_predictor(case, device)
    device.is_failing = True
    with pytest.raises(raised) as caught:
        predictor.run(case.inputs)
    if raised is not KeyboardInterrupt:
        assert str(caught.value).startswith(f"node {predictor.placement[0].name!r}")
        assert str(caught.value).endswith(f"the device software (a simulation): {failure}")
    assert_identical(predictor.run(case.inputs), case.compute_expected())


def test_close_frees_device_memory():
    case, device = make_small_case(), SoftwareDevice(4096)
    first = create_predictor(case, device)
    with pytest.raises(lite.MemoryLimitError, match=r"2,816 bytes are required.*1,280 of 4,096"):
        create_predictor(case, device)
    assert_identical(first.run(case.inputs), case.compute_expected())
    gc.disable()
    try:
        first.close()
        assert_identical(create_predictor(case, device).run(case.inputs), case.compute_expected())
    finally:
        gc.enable()


def test_profile_counts_each_layer():
    case = make_small_case()
    predictor = lite.load(bytes(serialize_model(case.graph)), FpgaTarget(), profile=True)
    predictor.run(case.inputs)
    counters = predictor.executable.performance_data()
    assert [(c.nodes, c.call_count) for c in counters] == [((n,), 1) for n in predictor.placement]


def test_save_raises_without_compiled_form():
    with pytest.raises(lite.UnsupportedError, match="no compiled form"):
        create_predictor(make_small_case(), SoftwareDevice()).executable.save(io.BytesIO())


def test_default_device_is_simulation_without_extras():
    code = (
        "import sys; from lite.target import find_target; print(find_target('fpga').describe());"
        "assert not {'amaranth', 'llvmlite'} & set(sys.modules)"
    )
    assert "(a simulation)" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: FpgaTarget("abacus"), "no FPGA device 'abacus'; choose from software"),
        (lambda: FpgaTarget(timeout=float("nan")), "positive number of seconds"),
        (lambda: Capabilities("x", 1024, 0), "columns of the device x"),
        (lambda: Capabilities("x", 1000, 8), "multiple of 64"),
        (lambda: Capabilities("x", 1024, 8, 8, 100), "multiple of depth_step"),
    ],
)
def test_invalid_option_is_named_in_error(construct, message):
    with pytest.raises(lite.LiteError, match=message):
        construct()


def test_reentrant_run_raises_on_shared_device(no_compiler):
    class ReentrantDevice(SoftwareDevice):
        def wait(self, timeout):
            while pending:
                with pytest.raises(lite.StateError, match="re-entrant call: the FPGA device"):
                    pending.pop().run(case.inputs)
            super().wait(timeout)

    case, pending = make_small_case(), []
    predictor = create_predictor(case, ReentrantDevice())
    pending.append(predictor.clone())
    assert_identical(predictor.run(case.inputs), case.compute_expected())
    assert not pending


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_hardware_device_raises_in_forked_child(no_compiler):
    case = make_small_case()
    predictor = create_predictor(case, LimitedDevice(is_simulation=False))
    assert "in its forked child" in get_error_in_child(lite.StateError, predictor.run, case.inputs)
    assert_identical(predictor.run(case.inputs), case.compute_expected())
