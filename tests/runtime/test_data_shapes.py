import functools
import signal

import numpy as np
import pytest

import lite
from lite.errors import InputError, MalformedModelError, MemoryLimitError
from lite.format import serialize_model
from lite.ir.verifier import verify_graph
from lite.ops.dims import DefineDims
from lite_converter.passes import optimize_graph
from lite_targets.cpu.runtime.frame import Slot, Status
from support.cases.data_shapes import CASES, WIDTH, build_case, make_case_inputs
from support.harness.guard_pages import copy_between_guard_pages

each_target = pytest.mark.parametrize("target", ["numpy", "cpu"])


@functools.cache
def load_case(name, target):
    graph, compute = build_case(name)
    return lite.load(serialize_model(optimize_graph(graph)), target), compute


def assert_same_arrays(actual, expected):
    for result, reference in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(result, reference, strict=True)


@each_target
@pytest.mark.parametrize("name", CASES)
def test_run_returns_shapes_from_data(name, target):
    predictor, compute = load_case(name, target)
    for seed in range(30):
        inputs = make_case_inputs(seed)
        assert_same_arrays(predictor.run(inputs), compute(*inputs))


@each_target
def test_zero_copy_run_and_call_resize_outputs(target):
    predictor, compute = load_case("slices", target)
    executable = predictor.executable
    for seed in range(5):
        inputs = make_case_inputs(seed)
        for index, array in enumerate(inputs):
            predictor.input_tensor(index).share_data_with(lite.TensorLite.from_array(array))
        for m in (inputs[1].copy(), 0):
            inputs[1][...] = m
            predictor.zero_copy_run()
            results = [predictor.output_tensor(index).data for index in range(3)]
            assert_same_arrays(results, compute(*inputs))
        outputs = [executable.create_output_tensor(index) for index in range(3)]
        executable.call(outputs, inputs)
        assert_same_arrays([tensor.data for tensor in outputs], compute(*inputs))


@each_target
@pytest.mark.parametrize(
    ("m", "message"),
    [
        (-1, r"the row count must be in \[0, 1000\], but is -1"),
        (2**40, r"the row count must be in \[0, 1000\], but is 1099511627776"),
        (4, r"the data gives dim#1=4"),
    ],
)
def test_run_rejects_invalid_size_and_recovers(target, m, message):
    predictor, compute = load_case("slices", target)
    x = np.ones((3, WIDTH), np.float32)
    with pytest.raises(InputError, match=message):
        predictor.run([x, np.array(m), np.array(0), np.array(True)])
    inputs = make_case_inputs(0)
    assert_same_arrays(predictor.run(inputs), compute(*inputs))


@each_target
def test_run_stops_growth_at_memory_limit(target):
    predictor, compute = load_case("growth", target)
    limited = lite.Predictor(predictor.executable, memory_limit=100_000)
    x = np.ones((100, WIDTH), np.float32)
    with pytest.raises(MemoryLimitError, match="memory_limit allows 100,000"):
        limited.run([x, np.array(100), np.array(1000), np.array(True)])
    inputs = [x, np.array(100), np.array(2), np.array(True)]
    assert_same_arrays(limited.run(inputs), compute(*inputs))


@each_target
@pytest.mark.parametrize("name", ["slices", "growth"])
def test_profile_covers_every_node(name, target):
    graph, compute = build_case(name)
    predictor = lite.load(serialize_model(graph), target, profile=True)
    for seed in range(2):
        inputs = make_case_inputs(seed)
        assert_same_arrays(predictor.run(inputs), compute(*inputs))
    counters = predictor.executable.performance_data()
    names = [node.name for counter in counters for node in counter.nodes]
    assert sorted(names) == sorted(node.name for node in graph.nodes)
    assert {counter.call_count for counter in counters} == {2}


def test_verifier_rejects_symbol_before_its_definition():
    graph, _ = build_case("slices")
    index = next(i for i, node in enumerate(graph.nodes) if isinstance(node.op, DefineDims))
    graph.nodes[index : index + 2] = graph.nodes[index : index + 2][::-1]
    with pytest.raises(MalformedModelError, match="no input or earlier node defines"):
        verify_graph(graph)


def test_verifier_rejects_second_definition():
    graph, _ = build_case("slices")
    first, second = (node for node in graph.nodes if isinstance(node.op, DefineDims))
    second.op = first.op
    with pytest.raises(MalformedModelError, match="must define a new symbol"):
        verify_graph(graph)


def test_verifier_rejects_symbol_that_leaves_its_branch():
    graph, _ = build_case("branches")
    index, node = next((i, x) for i, x in enumerate(graph.nodes) if x.op.op_name == "if")
    node.op = node.op.replace(otherwise="invalid", defined_dims=())
    node.output.shape = node.op.then.outputs[0].shape
    graph.nodes, graph.outputs = graph.nodes[: index + 1], node.outputs
    with pytest.raises(MalformedModelError, match="no input or earlier node defines"):
        verify_graph(graph)


def test_cpu_target_compiles_one_program():
    for name in CASES:
        predictor, _ = load_case(name, "cpu")
        assert [node.op.op_name for node in predictor.executable.graph.nodes] == ["cpu_model"]
        assert {node.target for node in predictor.placement} == {"cpu"}


@pytest.mark.parametrize("name", CASES)
def test_program_stays_within_reported_arena(name):
    executable, compute = load_case(name, "cpu")[0].executable, CASES[name][1]
    for seed in range(10):
        inputs, predictor = make_case_inputs(seed), lite.Predictor(executable)
        predictor.run(inputs)
        arena = copy_between_guard_pages(np.full(predictor.arena_bytes, 0xFF, np.uint8), 64)
        assert_same_arrays(lite.Predictor(executable, arena=arena).run(inputs), compute(*inputs))
        with pytest.raises(MemoryLimitError, match="the one given allows"):
            lite.Predictor(executable, arena=arena[:-64]).run(inputs)


def test_signal_interrupts_native_loop():
    predictor, compute = load_case("growth", "cpu")
    endless_inputs = [np.ones((10**5, WIDTH), np.float32), np.array(0), np.array(10**6), np.True_]

    def raise_timeout(*arguments):
        raise TimeoutError

    previous_handler = signal.signal(signal.SIGVTALRM, raise_timeout)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(TimeoutError):
            predictor.run(endless_inputs)
        # The signal was handled during the loop, not at its end.
        assert predictor._resources[1]._instance.frame[Slot.STATUS] == Status.PAUSED
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
    inputs = make_case_inputs(0)
    assert_same_arrays(predictor.run(inputs), compute(*inputs))
