"""The exported Verilog under Verilator, compared with the software device."""

import itertools

import numpy as np
import pytest

from lite.runtime.predictor import Predictor
from lite_targets.fpga import (
    COMMAND,
    DeviceError,
    DeviceTimeoutError,
    FpgaTarget,
    SoftwareDevice,
    driver,
)
from lite_targets.fpga.conformance import check_device
from lite_targets.fpga.registers import COLUMNS, MAX_DEPTH, WORD_BYTES, Fault, Register
from lite_targets.fpga.tiling import serialize_aligned
from support.harness import verilated
from support.harness.fpga import check_model, make_small_case
from support.harness.waiting import HANG_TIMEOUT_SECONDS
from support.models.onnx_models import assert_identical

MEMORY_BYTES = 4 << 20
VALID_COMMAND = {"inputs": 64, "weights": 1024, "sums": 2048, "rows": 2, "depth": 32}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return verilated.build_library(tmp_path_factory.mktemp("core"))


@pytest.fixture
def testbench(library):
    testbench = verilated.VerilatedCore(library, MEMORY_BYTES)
    yield testbench
    assert testbench.conditions.violations == 0


def submit_commands(device, count=1, **fields):
    """Submit `count` copies of `VALID_COMMAND` to `device`, with `fields` overridden."""
    command = tuple({**VALID_COMMAND, **fields}[name] for name in COMMAND.names)
    device.write(0, serialize_aligned(np.array([command] * count, COMMAND)))
    device.submit(0, count)


@pytest.mark.parametrize(("latency", "stalls"), [(20, 0), (0, 0), (1, 50), (400, 10), (3, 90)])
def test_core_conforms_with_slow_memory(testbench, latency, stalls):
    testbench.conditions.latency, testbench.conditions.stall_percent = latency, stalls
    assert set(check_device(testbench.device).values()) == {None}


@pytest.mark.parametrize("name", ["tiny_resnet8_int8", "tiny_kws_int8"])
def test_core_matches_cpu_results_and_simulated_cycles(testbench, converted, name):
    path, software = converted(f"tflite/{name}.tflite"), SoftwareDevice(MEMORY_BYTES)
    placement = check_model(path, testbench.device)
    check_model(path, software)
    # The cycles include the dense layer's, so this understates the utilization.
    macs = sum(node.macs for node in placement if (node.op, node.target) == ("conv", "fpga"))
    utilization = macs / (COLUMNS * WORD_BYTES * testbench.device.cycles)
    print(f"Verilator: {testbench.device.cycles:,} cycles, {utilization:.1%} utilization")
    print(f"software: {software.cycles:,} cycles")
    assert software.cycles == pytest.approx(testbench.device.cycles, rel=0.01)
    assert utilization >= 0.7


def test_software_device_estimates_command_cycles(testbench):
    software = SoftwareDevice(MEMORY_BYTES)
    for rows, depth in itertools.product((1, 3, 100), (8, 16, 32, 72, MAX_DEPTH)):
        for device in (testbench.device, software):
            device.cycles = 0
            submit_commands(device, rows=rows, depth=depth, sums=MEMORY_BYTES - 4096)
            device.wait(HANG_TIMEOUT_SECONDS)
        assert software.cycles == pytest.approx(testbench.device.cycles, rel=0.1)


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        *(({"depth": depth}, Fault.COMMAND) for depth in (0, 12, MAX_DEPTH + 8, 65528)),
        ({"rows": 0}, Fault.COMMAND),
        *(({name: 96}, Fault.COMMAND) for name in ("inputs", "weights", "sums")),
        *(({name: 2**32 - 64}, Fault.RANGE) for name in ("inputs", "weights", "sums")),
        ({"rows": 65535, "depth": MAX_DEPTH}, Fault.RANGE),
        ({"inputs": MEMORY_BYTES - 64}, None),
        ({"inputs": MEMORY_BYTES - 64, "rows": 3}, Fault.RANGE),
        ({"weights": MEMORY_BYTES - 256}, None),
        ({"weights": MEMORY_BYTES - 192}, Fault.RANGE),
        ({"sums": MEMORY_BYTES - 64}, None),
        ({"sums": MEMORY_BYTES - 64, "rows": 3}, Fault.RANGE),
    ],
)
def test_core_and_simulator_reject_same_commands(testbench, fields, fault):
    for device in (testbench.device, SoftwareDevice(MEMORY_BYTES)):
        submit_commands(device, **fields)
        if fault:
            with pytest.raises(DeviceError, match=fault.description):
                device.wait(HANG_TIMEOUT_SECONDS)
            submit_commands(device)
        device.wait(HANG_TIMEOUT_SECONDS)


@pytest.mark.parametrize(("address", "fault"), [(8, Fault.COMMAND), (MEMORY_BYTES, Fault.RANGE)])
def test_core_and_simulator_reject_same_command_addresses(testbench, address, fault):
    for device in (testbench.device, SoftwareDevice(MEMORY_BYTES)):
        device.submit(address, 1)
        with pytest.raises(DeviceError, match=fault.description):
            device.wait(HANG_TIMEOUT_SECONDS)


def test_reset_stops_run_between_commands(testbench):
    submit_commands(testbench.device, 1000, inputs=65536, sums=32768, rows=100)
    assert testbench[Register.CONTROL] == 1
    testbench.device.reset()
    assert testbench[Register.CYCLES] < 2000


@pytest.mark.parametrize(
    ("condition", "error", "message"),
    [
        ("fails_reads", DeviceError, "the memory bus answered with an error"),
        ("fails_writes", DeviceError, "the memory bus answered with an error"),
        ("is_hung", DeviceTimeoutError, r"the core did not (finish|stop) within 0\.2 s"),
    ],
)
def test_predictor_recovers_after_fault(testbench, monkeypatch, condition, error, message):
    is_hang, case = condition == "is_hung", make_small_case()
    predictor = Predictor(FpgaTarget(testbench.device, 0.2).compile(case.graph))
    # The simulated core runs only while it is polled, so the clock advances only if it is hung.
    clock = itertools.count(step=0.05)
    monkeypatch.setattr(driver, "monotonic", lambda: next(clock) if is_hang else 0.0)
    setattr(testbench.conditions, condition, 1)
    monkeypatch.setattr(driver, "_STOP_TIMEOUT_SECONDS", 0.2)
    for _ in range(2):
        with pytest.raises(error, match=rf"the device Verilator \(a simulation\): {message}"):
            predictor.run(case.inputs)
    setattr(testbench.conditions, condition, 0)
    is_hang = False
    assert_identical(predictor.run(case.inputs), case.compute_expected())
