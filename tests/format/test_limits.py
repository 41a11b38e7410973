"""Each limit of docs/reference/security.md, and edge-case graphs that the fuzzer found."""

import functools

import numpy as np
import pytest

import lite
from lite import limits
from lite.dtypes import FLOAT32
from lite.format import container, reader
from lite.format.writer import write_graphs
from lite.ir.extent import make_dynamic_dim, minimum
from lite.ir.graph import Graph
from lite.ir.operator import Node, make_node
from lite.ir.value import Value
from lite.ops.control_flow import If, Loop
from lite.ops.elementwise import Abs, Convert
from lite.ops.indexing import Iota
from lite.ops.linear import Conv
from lite.ops.movement import Broadcast, Concat, DimVector, Pad, Reshape, Slice
from lite.ops.reduction import AveragePool, MaxPool, Reduce
from support.models.onnx_models import ROOT

N = make_dynamic_dim("n")
TRUE = Value.from_array("true", np.array(True))


def make_value(*shape, dtype=FLOAT32):
    return Value("x", np.dtype(dtype), shape)


def make_zeros(*shape):
    return Value.from_array("c", np.zeros(shape, FLOAT32))


def make_chain(x, *ops):
    nodes = []
    for op in ops:
        nodes.append(make_node("node", op, [nodes[-1].output if nodes else x]))
    return Graph([x], [nodes[-1].output], nodes)


def make_single_node_graph(op, *inputs, output=None):
    node = Node("node", op, list(inputs), [output]) if output else make_node("node", op, inputs)
    return Graph([x for x in inputs if x.data is None], node.outputs, [node])


def load_graph(graph, target="numpy", **options):
    return lite.load(write_graphs([graph], container.LITE), target, **options)


def make_loop(iteration_count, inner=None, length=0):
    """Return a loop whose body passes a scalar through the nodes of `inner`."""
    inner = inner or make_chain(make_value(), Abs())
    condition = make_node("going", Convert(), [make_value(dtype=bool)])
    inputs = [make_value(dtype=np.int64), *condition.inputs, *inner.inputs]
    body = Graph(inputs, [condition.output, *inner.outputs], [condition, *inner.nodes])
    count = Value.from_array("count", np.array(iteration_count, np.int64))
    return make_single_node_graph(
        Loop(body, 1, length), count, TRUE, make_value(), output=make_value()
    )


def make_nested_ifs(depth):
    def wrap_in_if(inner, _):
        return make_single_node_graph(If(inner, "never"), TRUE, make_value())

    return functools.reduce(wrap_in_if, range(depth), make_chain(make_value(), Abs()))


def make_pool(x=(1, 2, 2, 1), **attributes):
    return make_single_node_graph(
        MaxPool((1, 1), **attributes), make_value(*x), output=make_value()
    )


def test_security_page_states_every_limit():
    page = (ROOT / "docs" / "reference" / "security.md").read_text()
    stated = {name: x for name, x in vars(limits).items() if name.startswith("MAX_")}
    assert f"| {stated.pop('MAX_BYTES') >> 30} GiB |" in page
    assert [name for name, x in stated.items() if f"| {x:,} |" not in page] == []


@pytest.mark.parametrize(
    ("make_graph", "message"),
    [
        (lambda: make_chain(make_value(*[1] * 17), Abs()), "more than 16 axes"),
        (lambda: make_chain(make_value(2**16, 2**15), Abs()), "2,147,483,648 elements"),
        (lambda: make_chain(make_value(0, 2**30, 2**30, 2**30), Abs()), "elements; the limit"),
        (
            lambda: make_chain(make_value(2**31 - 1, dtype=float), *[Abs()] * 3),
            "arena and the outputs",
        ),
        (lambda: make_nested_ifs(17), "more than 16 subgraphs"),
        (lambda: make_loop(1, length=100_001), "iteration count must be at most 100,000"),
        (lambda: make_pool(strides=(2**20 + 1, 1)), "at most 1,048,576"),
        (lambda: make_pool(dilations=(1, 2**63 - 1)), "at most 1,048,576"),
        (lambda: make_pool(pads=(0, 0, 2**40, 0)), "at most 1,048,576"),
        (lambda: make_pool((1, 1, 1, 2**27)), "channels must be at most"),
        (
            lambda: make_single_node_graph(
                Slice((0,), (1,), (-(2**63),)), make_value(1), output=make_value(1)
            ),
            "a step",
        ),
        (
            lambda: make_single_node_graph(
                Conv(),
                make_value(1, 1, 1, 0),
                make_zeros(1, 1, 1, 0),
                make_zeros(1),
                output=make_value(),
            ),
            "channels must be at least 1",
        ),
        (
            lambda: make_single_node_graph(
                Convert(), Value.from_array("c", np.uint8([2]).view(bool))
            ),
            "other than 0 or 1",
        ),
    ],
)
def test_load_rejects_model_beyond_limit(make_graph, message):
    with pytest.raises(lite.LiteError, match=message):
        load_graph(make_graph())


@pytest.mark.parametrize("graph", [make_chain(make_value(*[1] * 16), Abs()), make_nested_ifs(16)])
def test_model_at_limit_runs(graph):
    assert load_graph(graph).run([np.full(graph.inputs[0].shape, -2, FLOAT32)])[0] == 2


def test_load_rejects_oversized_file_without_reading(tmp_path):
    with (path := tmp_path / "sparse").open("wb") as stream:
        stream.truncate(limits.MAX_BYTES + 1)
    for load_file in (lite.load, lite.load_compiled):
        with pytest.raises(lite.MemoryLimitError, match="17,179,869,185 bytes"):
            load_file(path)


def test_weight_limit_counts_each_reference(monkeypatch):
    nodes = [make_node("node", Abs(), [make_zeros(1000)]) for _ in range(10)]
    monkeypatch.setattr(limits, "MAX_BYTES", 39_999)
    with pytest.raises(lite.MemoryLimitError, match="weights would take 40,000 bytes"):
        load_graph(Graph([], [nodes[0].output], nodes))


def test_node_limit_is_checked_before_decoding_tensors(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 3)
    assert load_graph(make_nested_ifs(2)).run([-1.0])[0] == 1
    monkeypatch.delattr(reader._Reader, "read_tensor")
    for load_model in (load_graph, lite.Executable.from_graph):
        with pytest.raises(lite.UnsupportedError, match="4 nodes; the limit is 3"):
            load_model(make_nested_ifs(3))


def test_nested_loops_share_iteration_limit_per_run(monkeypatch, target):
    monkeypatch.setattr(limits, "MAX_ITERATIONS", 110)
    predictor = load_graph(make_loop(10, make_loop(10)), target)
    assert predictor.run([-1.0]) == predictor.run([1.0]) == [1]
    for graph in (make_loop(2**63 - 1), make_loop(10, make_loop(11))):
        with pytest.raises(lite.UnsupportedError, match="limit of 110 iterations"):
            load_graph(graph, target).run([1.0])


@pytest.mark.parametrize(
    "grow",
    [lambda x, _: x * x, lambda x, _: x * N, lambda x, i: minimum(x, i) + N, lambda x, _: x * 2],
)
def test_extent_complexity_is_bounded(grow):
    with pytest.raises(lite.UnsupportedError, match="too complex"):
        functools.reduce(grow, range(1000, 200_000, 1000), N + 1)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (make_chain(make_value(N), Broadcast((N, N, N))), "8,000,000,000 elements"),
        (
            make_chain(make_value(N, 1, 1, 1), MaxPool((1, 1), (2**20,) * 2, pads=(2**19,) * 4)),
            "padded",
        ),
    ],
)
def test_run_rejects_dynamic_shape_beyond_limit(graph, message):
    with pytest.raises(lite.MemoryLimitError, match=message):
        load_graph(graph).run(np.zeros(graph.inputs[0].evaluate_shape({"n": 2000}), FLOAT32))


def test_native_dimension_arithmetic_does_not_overflow():
    graph = make_chain(make_value(N), Broadcast((N * N * N * N * N * N, N)), Reduce("max", (0,)))
    with pytest.raises(lite.MemoryLimitError):
        load_graph(graph, "cpu").run(np.zeros(2048, FLOAT32))


def test_compiler_rejects_stride_beyond_address_space():
    graph = make_chain(make_value(N), *[Slice((0,), (minimum(N, 1),), (2**31 - 1,))] * 4)
    with pytest.raises(lite.UnsupportedError, match="beyond the addresses"):
        load_graph(graph, "cpu")


@pytest.mark.parametrize("op", [Reshape((2,)), Concat(0)])
def test_compiler_handles_long_chain_of_views(op):
    graph = make_chain(make_value(2), Abs(), *[op] * 500)
    assert load_graph(graph, "cpu").run([-1.0, 2.0])[0].tolist() == [1, 2]


def test_dimension_bounded_to_zero_compiles_and_fails_its_guard():
    image = make_value(1, 1, make_dynamic_dim("w", 0, 0), 2)
    graph = make_single_node_graph(Conv(groups=2), image, make_zeros(2, 1, 1, 1), make_zeros(2))
    with pytest.raises(lite.InputError, match="w must be at least 1"):
        load_graph(graph, "cpu").run(np.zeros((1, 1, 0, 2), np.float32))


def test_pool_dequantizes_constant_input(target):
    quantization = lite.Quantization.from_scale([0.5, 2.0], 1, 0)
    image = Value.from_array("c", np.full((2, 1, 1, 3), 5, np.int8), quantization)
    for op in (AveragePool((1, 2), pads=(0, 1, 0, 0)), Reduce("mean", (1, 2))):
        assert (
            load_graph(make_single_node_graph(op, image), target).run()[0].ravel().tolist()
            == [2] * 3 + [8] * 3
        )


def test_dim_vector_rejects_value_beyond_int64():
    graph = make_single_node_graph(DimVector((N * N * N * N * N * N,)))
    graph.inputs.append(make_value(N))
    with pytest.raises(lite.LiteError, match="64 bits"):
        load_graph(graph).run(np.zeros(2048, FLOAT32))


def test_allocation_failure_raises_memory_limit_error(monkeypatch):
    monkeypatch.setattr(Iota, "compute", lambda self: np.empty(2**62, np.uint8))
    with pytest.raises(lite.MemoryLimitError, match="node 'node'"):
        load_graph(make_single_node_graph(Iota(1))).run()


def test_constant_beyond_float32_becomes_infinity(target):
    predictor = load_graph(make_chain(make_value(1), Pad((1,), (0,), value=1e300)), target)
    assert predictor.run([2.0])[0].tolist() == [np.inf, 2]
