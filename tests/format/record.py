"""Adds each model that `format1.npz` lacks to it. Existing entries are never changed.

From `tests/`: `python -m format.record`. The outputs are those of the numpy target.
"""

import json

import numpy as np

import lite
from lite.dtypes import FLOAT32, INT8, INT32, UINT8
from lite.format import serialize_model
from lite.ir.cache_layout import CacheLayout
from lite.ir.control_flow import DefinedDim
from lite.ir.extent import make_dynamic_dim, maximum, minimum
from lite.ir.graph import Graph
from lite.ir.operator import Node, make_node
from lite.ir.quantization import Quantization
from lite.ir.registry import OPERATORS
from lite.ir.state import make_zero_state
from lite.ir.value import Value
from lite.tensor.lod import LOD_SOURCE_KEY, get_offsets_name
from support.cases.golden import ARCHIVE

RANDOM = np.random.default_rng(0)
N, H, W = make_dynamic_dim("n"), make_dynamic_dim("h", 2, 64), make_dynamic_dim("w", 1)
SIZES = {"n": 3, "h": 6, "w": 7}
GRAPH_INPUTS, NODES = {}, []


def make_random_constant(*shape):
    return make_constant(RANDOM.standard_normal(shape, np.float32))


def make_constant(data, dtype=None):
    return Value.from_array("c", np.asarray(data, dtype))


def add_input(data, dtype=None):
    array = np.asarray(data, dtype)
    value = Value(f"x{len(GRAPH_INPUTS)}", array.dtype, array.shape)
    GRAPH_INPUTS[value] = array
    return value


def add_random_input(*shape):
    value = add_input(
        RANDOM.standard_normal(Value("", FLOAT32, shape).evaluate_shape(SIZES), np.float32)
    )
    value.shape = shape
    return value


def add_integer_input(dtype, *shape):
    return add_input(RANDOM.integers(1, 7, shape), dtype)


def add_node(name, /, *inputs, **attributes):
    """Add a node of the operator `name`, and return its first output."""
    NODES.append(make_node(f"{name}{len(NODES)}", OPERATORS[name](**attributes), inputs))
    return NODES[-1].output


def build_subgraph(types, build):
    inputs, start = [Value("p", np.dtype(dtype), shape) for dtype, shape in types], len(NODES)
    graph = Graph(inputs, build(*inputs), NODES[start:])
    del NODES[start:]
    return graph


def add_conv(image, channels, size=3, groups=1, **attributes):
    weights = make_random_constant(channels, size, size, image.shape[-1] // groups)
    pads = (size // 2,) * 4
    return add_node(
        "conv",
        image,
        weights,
        make_random_constant(channels),
        groups=groups,
        pads=pads,
        **attributes,
    )


def build_residual_block():
    image = add_random_input(1, H, W, 4)
    add_node(
        "add",
        add_conv(add_conv(add_conv(image, 9, 1, low=0.0, high=6.0), 9, groups=9), 4, 1),
        image,
    )


def build_weight_only(name, dtype, *shape):
    weights = make_constant(RANDOM.integers(0, 100, shape), dtype)
    if name == "widen":
        return add_node(
            name,
            add_node("gather", weights, rows := add_input([2, 0])),
            add_node("gather", make_random_constant(3), rows),
        )
    depth = 16 if dtype == UINT8 else shape[-1]
    return add_node(
        name,
        add_random_input(1, 3, 4, depth),
        weights,
        make_random_constant(shape[0]),
        make_random_constant(shape[0]),
    )


def build_recurrent_cell(name, gates, vectors, *bounds, rank=3, **attributes):
    states = [make_random_constant(1, 3) for _ in range(1 + (name == "lstm"))]
    steps = add_random_input(*(2, 4, 3 * gates)[-rank:])
    add_node(
        name,
        steps,
        make_random_constant(3 * gates, 3),
        make_random_constant(vectors, 3),
        *states,
        *bounds,
        **attributes,
    )


def build_lod_model():
    rows, offsets = add_random_input(N, 5), add_input([0, 1, 3], INT32)
    rows.lod_level, offsets.name, offsets.shape = (
        1,
        get_offsets_name(rows.name, 0),
        (make_dynamic_dim("bounds"),),
    )
    add_node("sequence_pool", rows, offsets, kind="max")
    return {LOD_SOURCE_KEY + add_node("tanh", rows).name: rows.name}


def build_stateful_model():
    persistent = make_random_constant(2, 3)
    persistent.persistent = True
    total = add_node("add", add_node("convert", persistent), add_random_input(2, 3))
    name = add_node("negate", total).name
    NODES.append(Node("store", OPERATORS["convert"](), [total], [persistent]))
    return {"aliases": json.dumps({"inputs": {}, "outputs": {"sum": name}}), "labels": "a\nb"}


def build_if():
    then, otherwise = (
        build_subgraph([(FLOAT32, (N, 3))], lambda a, name=name: [add_node(name, a)])
        for name in ("exp", "abs")
    )
    add_node("if", add_input(True), add_random_input(N, 3), then=then, otherwise=otherwise)


def build_loop(is_stacked):
    def build_body(iteration, condition, total):
        row = [add_node("cast", iteration, dtype=FLOAT32)] if is_stacked else []
        return [
            add_node("convert", condition),
            add_node("add", total, make_random_constant(3)),
            *row,
        ]

    body = build_subgraph([(np.int64, ()), (bool, ()), (FLOAT32, (3,))], build_body)
    count = make_constant(3, np.int64)
    add_node(
        "loop",
        count,
        make_constant(True),
        add_random_input(3),
        body=body,
        carried=1,
        length=3 * is_stacked,
    )


def build_nonzero():
    mask, count = add_input(RANDOM.random((3, 4)) < 0.5), make_dynamic_dim("count", 0, 12)
    size = add_node("reshape", add_node("count_nonzero", mask), shape=(1,))
    add_node("define_dims", size, dims=(count,))
    add_node("nonzero", mask, count=count)


def build_resizing_if():
    branches = [
        build_subgraph([(FLOAT32, (3,))], lambda x, n=n: [add_node("concat", *[x] * n, axis=0)])
        for n in (2, 3)
    ]
    add_node(
        "if",
        add_input(False),
        add_random_input(3),
        then=branches[0],
        otherwise=branches[1],
        defined_dims=(DefinedDim(0, 0, make_dynamic_dim("size")),),
    )


def build_growing_loop():
    def build_body(iteration, condition, items):
        longer = add_node("concat", items, make_random_constant(2), axis=0)
        return [add_node("convert", condition), longer]

    size = make_dynamic_dim("size")
    body = build_subgraph([(np.int64, ()), (bool, ()), (FLOAT32, (size,))], build_body)
    inputs = (add_input(3, np.int64), make_constant(True), add_random_input(3))
    add_node("loop", *inputs, body=body, carried=1, defined_dims=(DefinedDim(0, 0, size),))


def build_resize(**attributes):
    ratios = {"slopes": (2, 2), "offsets": (-1, -1), "divisors": (4, 4)}
    add_node("resize", add_random_input(1, H, 3, 5), sizes=(2 * H, 6), **ratios, **attributes)


def build_nms(**attributes):
    limits = {"limit": 4, "class_limit": 2, "threshold": 0.1, "overlap": 0.3}
    add_node(
        "non_max_suppression",
        add_random_input(9, 4),
        add_random_input(9, 3),
        **limits,
        **attributes,
    )


def build_tied_blocks():
    packed = make_constant(RANDOM.integers(0, 256, (3, 2, 20)), UINT8)
    weights = (packed, make_random_constant(3, 2), make_constant([[16]], UINT8))
    add_node("block_gather", add_input([2, 0], np.int64), *weights, bits=5)
    rows, bias = add_random_input(N, 64), make_random_constant(3)
    add_node("block_dense", rows, *weights, bias, bits=5, quantizes_input=True)


def build_cached_attention(dtype):
    cache = make_zero_state("cache", UINT8, CacheLayout(dtype, 3, 5).get_shape(1, 2, 32))
    heads = (add_random_input(1, N, *shape) for shape in ((4, 3), (2, 3), (2, 5)))
    add_node("cached_attention", *heads, cache, add_input(14, np.int64), cache_dtype=dtype)


UNARY = ["abs", "convert", "erf", "exp", "hard_sigmoid", "hard_swish", "negate", "sigmoid", "tanh"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "prelu"]
# Each of these is also recorded with 8-bit tensors.
FLOAT_MODELS = {
    "conv": lambda: add_conv(
        add_random_input(1, 5, 6, 3), 5, strides=(2, 1), dilations=(1, 2), low=0.0
    ),
    "wide_conv": lambda: add_conv(add_node("abs", add_random_input(1, H, W, 16)), 16),
    "grouped_conv": lambda: add_conv(add_random_input(N, 4, 5, 4), 6, groups=2),
    "depthwise": lambda: add_conv(add_random_input(1, H, W, 5), 5, groups=5, strides=(2, 2)),
    "residual": build_residual_block,
    "dense": lambda: add_node(
        "dense",
        add_random_input(N, 7),
        make_random_constant(5, 7),
        make_random_constant(5),
        high=1.0,
    ),
    "matmul": lambda: add_node("matmul", add_random_input(2, N, 4), add_random_input(1, 4, 5)),
    "max_pool": lambda: add_node(
        "max_pool", add_random_input(1, H, W, 3), kernel=(2, 3), pads=(0, 1, 1, 1)
    ),
    "average_pool": lambda: add_node(
        "average_pool", add_random_input(2, 5, 5, 3), kernel=(3, 2), pads=(1, 0, 1, 1)
    ),
    "mean": lambda: add_node("reduce", add_random_input(1, H, W, 3), kind="mean", axes=(1, 2)),
    "max": lambda: add_node("reduce", add_random_input(2, 3, 5), kind="max", axes=(2,)),
    "softmax": lambda: add_node("softmax", add_random_input(2, W)),
    "normalize": lambda: add_node("normalize", add_random_input(N, 6)),
    "nearest": build_resize,
    "linear": lambda: build_resize(is_linear=True),
    "reshape": lambda: add_node("reshape", add_random_input(N, 6), shape=(2, 3 * N)),
    "transpose": lambda: add_node("transpose", add_random_input(2, N, 4), order=(2, 0, 1)),
    "broadcast": lambda: add_node("broadcast", add_random_input(3, 1), shape=(2, 3, 4)),
    "slice": lambda: add_node(
        "slice", add_random_input(H, 5), starts=(1, 4), sizes=(H // 2, 3), steps=(1, -2)
    ),
    "concat": lambda: add_node(
        "concat", add_node("abs", add_random_input(N, 2)), add_random_input(N, 3), axis=1
    ),
    "pad": lambda: add_node("pad", add_random_input(N, 3), before=(1, 0), after=(2, 1), value=0.5),
    "reflect": lambda: add_node(
        "pad", add_random_input(H, 4), before=(1, 2), after=(0, 3), mode="reflect"
    ),
    "gather": lambda: add_node(
        "gather", make_random_constant(4, 5), add_input([[3, -1, 0]], INT32)
    ),
    "clip": lambda: add_node("clip", add_random_input(2, 5), low=-0.5, high=1.0),
    "suppression": build_nms,
    "state": build_stateful_model,
}
OTHER_MODELS = {
    **{name: lambda name=name: add_node(name, add_random_input(N, 5)) for name in UNARY},
    **{
        name: lambda name=name: add_node(name, add_random_input(2, 3, 5), add_random_input(3, 1))
        for name in BINARY
    },
    "roots": lambda: add_node("log", add_node("sqrt", add_node("abs", add_random_input(9)))),
    "round": lambda: add_node("round", add_random_input(9), mode="down"),
    "cast": lambda: add_node("cast", add_integer_input(np.int64, 5), dtype=FLOAT32),
    "reinterpret": lambda: add_node("reinterpret", add_integer_input(INT8, 5), dtype=INT8),
    "integers": lambda: add_node(
        "multiply", add_integer_input(INT32, 2, 5), add_integer_input(INT32, 5)
    ),
    "where": lambda: add_node(
        "where",
        add_node("compare", add_random_input(5), add_random_input(5), relation="<"),
        add_random_input(2, 5),
        add_random_input(),
    ),
    "bitwise": lambda: add_node(
        "not", add_node("bitwise", *(add_integer_input(UINT8, 5) for _ in "ab"), kind="xor")
    ),
    "shift": lambda: add_node(
        "shift", add_integer_input(np.uint32, 5), add_integer_input(np.uint32, 5), left=True
    ),
    "bit_cast": lambda: add_node("bit_cast", add_random_input(5), dtype=INT32),
    "function": lambda: add_node("function", add_input([0.5, 2], np.float64), name="sin"),
    "power": lambda: add_node(
        "power", add_integer_input(np.int16, 5), add_integer_input(np.int16, 5)
    ),
    "remainder": lambda: add_node(
        "remainder", add_random_input(5), add_random_input(5), floored=False
    ),
    "fourier": lambda: add_node(
        "fourier", add_random_input(2, 6, 1), axis=1, length=8, one_sided=True
    ),
    "accumulate": lambda: add_node("accumulate", add_random_input(2, 5), kind="sum", axis=1),
    "extents": lambda: add_node(
        "extents", values=(add_random_input(H).shape[0], minimum(H, 4), maximum(H - 3, 1))
    ),
    "count_up": lambda: add_node("count_up", length=add_random_input(N).shape[0] + 1),
    "arg_extreme": lambda: add_node("arg_extreme", add_random_input(2, 5), axis=1),
    "top_k": lambda: add_node("top_k", add_random_input(2, 5), count=2),
    "pick": lambda: add_node(
        "pick", add_random_input(3, 4, 2), add_input([0, 2]), add_input([[3], [-1]])
    ),
    "scatter": lambda: add_node(
        "scatter",
        add_random_input(4, 2),
        add_random_input(3, 2),
        add_input([0, 3, 0]),
        reduction="add",
    ),
    "assume": lambda: add_node(
        "assume", add_random_input(N), condition=minimum(N, 1), message="it is empty"
    ),
    "competing": lambda: build_nms(across_classes=True),
    "half_conv": lambda: build_weight_only("compact_layer", np.float16, 3, 2, 2, 5),
    "int8_dense": lambda: build_weight_only("compact_layer", INT8, 3, 5),
    "int4_dense": lambda: build_weight_only("compact_layer", UINT8, 3, 9),
    "int4_table": lambda: build_weight_only("widen", UINT8, 3, 9),
    "int8_table": lambda: build_weight_only("widen", INT8, 3, 5),
    "rnn": lambda: build_recurrent_cell("rnn", 1, 1, reverse=True),
    "gru": lambda: build_recurrent_cell(
        "gru", 3, 1, add_input([0, 1, 4], INT32), rank=2, resets_first=True
    ),
    "lstm": lambda: build_recurrent_cell("lstm", 4, 3, add_input([4, 2], INT32), cell_clip=0.5),
    "sequence_pool": lambda: add_node(
        "sequence_pool", add_random_input(2, 4, 5), add_input([0, 3], INT32), kind="mean"
    ),
    "crf_decode": lambda: add_node(
        "crf_decode",
        add_random_input(5, 3),
        make_random_constant(5, 3),
        add_input([0, 2, 5], INT32),
    ),
    "lod": build_lod_model,
    "if": build_if,
    "while": lambda: build_loop(is_stacked=False),
    "scan": lambda: build_loop(is_stacked=True),
    "nonzero": build_nonzero,
    "resizing_if": build_resizing_if,
    "growing_loop": build_growing_loop,
    "dynamic_broadcast": lambda: add_node(
        "broadcast", add_random_input(N, 2), shape=(3, 2), repeats_dynamic_axes=True
    ),
    "unique": lambda: add_node("unique", add_integer_input(np.int64, 9, 1), is_sorted=True),
    "threefry": lambda: add_node("threefry", *(add_integer_input(np.int64, 5) for _ in range(2))),
    "grid_sample": lambda: add_node(
        "grid_sample", add_random_input(1, 3, 4, 2), add_random_input(1, 2, 5, 2)
    ),
    "roi_align": lambda: add_node(
        "roi_align",
        add_random_input(2, 8, 8, 3),
        add_integer_input(FLOAT32, 2, 4),
        add_input([1, 0], np.int64),
        sizes=(2, 3),
    ),
    "select_boxes": lambda: add_node(
        "select_boxes",
        add_input(np.sort(RANDOM.random((1, 9, 4))), FLOAT32),
        add_random_input(1, 2, 9),
        add_input(0.2, FLOAT32),
        class_limit=5,
    ),
    "block_dense": lambda: add_node(
        "block_dense",
        add_random_input(N, 32),
        make_constant(RANDOM.integers(0, 256, (3, 2, 8)), UINT8),
        make_random_constant(3, 2),
        make_constant([[8]], UINT8),
        make_random_constant(3),
        bits=4,
    ),
    "quantized_attention": lambda: add_node(
        "quantized_attention", *(add_random_input(1, N, 2, 16) for _ in range(3)), scale=0.25
    ),
    "coarse_silu": lambda: add_node("coarse_silu", add_random_input(N, 5)),
    "approximate_erf": lambda: add_node("erf", add_random_input(N, 5), is_approximate=True),
    **{
        f"matmul_{name}": lambda name=name: add_node(
            "matmul", add_random_input(2, N, 9), add_random_input(2, 9, 5), **{name: True}
        )
        for name in ("is_reproducible", "quantizes_inputs")
    },
    "ordered_normalize": lambda: add_node(
        "normalize", add_random_input(N, 40), is_reproducible=True
    ),
    "ordered_mean": lambda: add_node(
        "reduce", add_random_input(N, 40), kind="mean", axes=(1,), is_reproducible=True
    ),
    "tied_blocks": build_tied_blocks,
    "rotary": lambda: add_node(
        "rotary", add_random_input(1, N, 2, 6), *(add_random_input(1, N, 2) for _ in range(2))
    ),
    "attention": lambda: add_node(
        "attention",
        *(add_random_input(1, *shape) for shape in ((N, 4, 3), (H, 2, 3), (H, 2, 5), (1, N, H))),
        scale=0.5,
        is_causal=True,
        window=4,
    ),
    **{
        f"{dtype}_cache": lambda dtype=dtype: build_cached_attention(np.dtype(dtype))
        for dtype in ("float32", "float16", "int8")
    },
    "tree_ensemble": lambda: add_node(
        "tree_ensemble",
        add_input([[3, 0], [7, 0], [5, 9]], INT32),
        make_constant([[0, -2, -1, 5]], INT32),
        make_constant([[0]], INT32),
        make_random_constant(2, 1),
    ),
}


def quantize_graph(graph):
    """Activations become uint8, and weights int8 with a scale for each output channel."""
    for value in graph.list_values():
        if value.dtype != FLOAT32 or (value.is_constant and value.rank == 1):
            continue
        value.dtype, value.quantization = UINT8, Quantization.from_scale(0.05, 120)
        if value.is_constant and len(value.data) > 4:
            scales = RANDOM.uniform(0.02, 0.03, len(value.data))
            value.dtype, value.quantization = INT8, Quantization.from_scale(scales, 0, 0)
        if value.data is not None:
            value.data = value.quantize(value.data)
        elif value in GRAPH_INPUTS:
            GRAPH_INPUTS[value] = value.quantize(GRAPH_INPUTS[value])


def record_model(build, is_quantized):
    GRAPH_INPUTS.clear()
    NODES.clear()
    metadata = build()
    consumed = {value for node in NODES for value in node.inputs}
    outputs = [value for node in NODES for value in node.outputs if value not in consumed]
    graph = Graph(
        list(GRAPH_INPUTS), outputs, NODES, metadata if isinstance(metadata, dict) else {}
    )
    if is_quantized:
        quantize_graph(graph)
    contents, inputs = serialize_model(graph), list(GRAPH_INPUTS.values())
    yield "file", np.frombuffer(contents, UINT8)
    for part, arrays in ("in", inputs), ("out", lite.load(contents, "numpy").run(inputs)):
        yield from ((f"{part}{index}", array) for index, array in enumerate(arrays))


def main():
    arrays = dict(np.load(ARCHIVE)) if ARCHIVE.exists() else {}
    models = {name: (build, False) for name, build in (FLOAT_MODELS | OTHER_MODELS).items()}
    models |= {f"{name}_8bit": (build, True) for name, build in FLOAT_MODELS.items()}
    for name, recipe in models.items():
        if f"{name}/file" not in arrays:
            arrays |= {f"{name}/{part}": array for part, array in record_model(*recipe)}
    np.savez_compressed(ARCHIVE, **arrays)


if __name__ == "__main__":
    main()
