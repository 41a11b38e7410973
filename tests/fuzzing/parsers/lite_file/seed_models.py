"""Seed models with dimensions from data, control flow, and less common operators and types."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lite.dtypes import BOOL, FLOAT32, INT16, INT32, INT64, UINT8
from lite.ir.control_flow import DefinedDim
from lite.ir.extent import Dim, Shape, make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.quantization import Quantization
from lite.ir.registry import OPERATORS
from lite.ir.value import Value
from lite.ops.attention import Attention
from lite.ops.linear import Conv
from lite.ops.logic import Compare
from lite.ops.movement import Concat
from lite_converter.building.builder import Builder
from lite_converter.frontends.common import searching
from lite_converter.frontends.common.kv_cache import DecoderState
from lite_converter.frontends.common.subgraphs import OpenSubgraph, close_subgraphs

N, H = make_dynamic_dim("n"), make_dynamic_dim("h", 1)


class _SeedBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Value] = []

    def add_input(
        self, *shape: Dim, dtype: Any = FLOAT32, quantization: Quantization | None = None
    ) -> Value:
        self.inputs.append(Value(f"x{len(self.inputs)}", np.dtype(dtype), shape, quantization))
        return self.inputs[-1]

    def add_ramp(self, *shape: int, dtype: Any = FLOAT32) -> Value:
        """Return a constant of small, varied values."""
        return self.add_constant(np.resize(np.arange(1, 12) * 7 % 5, shape), dtype)

    def add_data_dims(self, count: int, low: int = 0) -> Shape:
        return self.read_dims(self.add_input(count, dtype=INT64), "the sizes", low)

    def apply_op(self, name: str, /, *inputs: Value, **attributes: Any) -> list[Value]:
        return self.add_node(OPERATORS[name](**attributes), *inputs).outputs


def _build_expansion(b: _SeedBuilder) -> list[Value]:
    (rows,) = b.apply_op("broadcast", b.add_input(1, 3), shape=(*b.add_data_dims(2), 3))
    return b.apply_op("reduce", *b.apply_op("exp", rows), kind="sum", axes=(1,))


def _build_range(b: _SeedBuilder) -> list[Value]:
    (length,) = b.add_data_dims(1)
    (indices,) = b.apply_op("count_up", length=length + 1)
    return b.apply_op("accumulate", indices, kind="sum", axis=0)


def _build_reshaped_convolution(b: _SeedBuilder) -> list[Value]:
    height, width = b.add_data_dims(2, low=1)
    (image,) = b.apply_op("broadcast", b.add_input(1, 1, 1, 4), shape=(1, height, width, 4))
    (image,) = b.apply_op("conv", image, b.add_ramp(5, 3, 3, 4), b.add_ramp(5), pads=(1, 1, 1, 1))
    return b.apply_op("max_pool", image, kernel=(2, 2), pads=(1, 1, 0, 0))


def _build_padding(b: _SeedBuilder) -> list[Value]:
    before, after = b.add_data_dims(2)
    return b.apply_op("pad", b.add_input(H, 3), before=(before, 0), after=(0, after), mode="wrap")


def _build_resize(b: _SeedBuilder) -> list[Value]:
    sizes = b.add_data_dims(2, low=1)
    ratios = {"slopes": (H, 3), "offsets": (0, -1), "divisors": sizes}
    return b.apply_op("resize", b.add_input(1, H, 3, 2), sizes=sizes, **ratios, is_linear=True)


def _build_compression(b: _SeedBuilder) -> list[Value]:
    rows = searching.build_compress(b, b.add_input(N, 3), b.add_input(N, dtype=BOOL), 0)
    return b.apply_op("dense", rows, b.add_ramp(4, 3), b.add_ramp(4))


def _build_unique(b: _SeedBuilder) -> list[Value]:
    return list(searching.build_unique(b, b.add_input(N, 2, dtype=INT16), 0, is_sorted=False))


def _build_top_k(b: _SeedBuilder) -> list[Value]:
    return searching.build_top_k(b, b.add_input(2, 9), b.add_input(dtype=INT32))


def _build_doubling_loop(b: _SeedBuilder) -> list[Value]:
    """Build a loop whose carried tensor doubles until its size reaches an input."""
    inner, size, limit = b.create_nested(), b.create_symbol(), b.add_input(dtype=INT64)
    inputs = [Value("i", INT64, ()), Value("c", BOOL, ()), Value("s", FLOAT32, (size,))]
    doubled = inner.add_op(Concat(0), inputs[2], inputs[2])
    current_size = inner.reshape(inner.add_dim_vector([size]), ())
    is_small = inner.add_op(Compare("<"), current_size, limit)
    (body,), captured = close_subgraphs(b, [OpenSubgraph(inner, inputs, [is_small, doubled])])
    operands = [b.add_constant(40, INT64), b.add_input(dtype=BOOL), b.add_input(N), *captured]
    return b.apply_op(
        "loop", *operands, body=body, carried=1, defined_dims=(DefinedDim(0, 0, size),)
    )


def _build_box_selection(b: _SeedBuilder) -> list[Value]:
    inputs = [b.add_input(2, N, 4), b.add_input(2, 3, N), b.add_input(), b.add_input()]
    return b.apply_op("select_boxes", *inputs, class_limit=4)


def _build_grid_sample(b: _SeedBuilder, mode: str, padding: str, *sizes: Dim) -> list[Value]:
    image, points = b.add_input(1, *sizes, 3), b.add_input(1, N, 5, len(sizes))
    return b.apply_op("grid_sample", image, points, mode=mode, padding=padding)


def _build_roi_align(b: _SeedBuilder) -> list[Value]:
    inputs = [b.add_input(3, H, 5, 3), b.add_input(N, 4), b.add_input(N, dtype=INT64)]
    return b.apply_op("roi_align", *inputs, sizes=(2, 3))


def _build_block_dense(b: _SeedBuilder) -> list[Value]:
    packed, zero_points = b.add_ramp(3, 2, 8, dtype=UINT8), b.add_ramp(3, 2, dtype=UINT8)
    operands = [b.add_input(N, 32), packed, b.add_ramp(3, 2), zero_points, b.add_ramp(3)]
    return b.apply_op("block_dense", *operands)


def _build_tied_embedding(b: _SeedBuilder) -> list[Value]:
    weights = [b.add_ramp(5, 2, 20, dtype=UINT8), b.add_ramp(5, 2), b.add_ramp(1, 1, dtype=UINT8)]
    (rows,) = b.apply_op("block_gather", b.add_input(N, dtype=INT64), *weights, bits=5)
    return b.apply_op("block_dense", rows, *weights, b.add_ramp(5), bits=5, quantizes_input=True)


def _build_attention(b: _SeedBuilder, cache_dtype: str | None) -> list[Value]:
    queries, keys, angles = b.add_input(1, N, 4, 6), b.add_input(1, H, 2, 6), b.add_input(1, N, 2)
    (queries,) = b.apply_op("rotary", queries, angles, angles)
    if cache_dtype is None:
        return b.apply_op("attention", queries, keys, keys, b.add_input(1, 1, N, H), is_causal=True)
    state = DecoderState(b, 20, np.dtype(cache_dtype))
    result = state.build_self_attention(Attention(0.5, True, 3), queries, keys, keys)
    state.advance(H)
    return [result]


def _build_tree_ensemble(b: _SeedBuilder) -> list[Value]:
    branches = b.add_constant([[0, 1, -1, 1], [2, -2, -3, 0]], INT32)
    roots = b.add_constant([[0, 1, -1]], INT32)
    keys = b.add_input(N, 3, dtype=INT32)
    return b.apply_op("tree_ensemble", keys, branches, roots, b.add_ramp(3, 2))


def _build_random_bits(b: _SeedBuilder) -> list[Value]:
    return b.apply_op("threefry", b.add_input(dtype=INT64), b.add_input(N, dtype=INT64))


def _build_typed_arithmetic(b: _SeedBuilder, dtype: str) -> list[Value]:
    x, y = b.add_input(N, 5, dtype=dtype), b.add_input(5, dtype=dtype)
    (quotient,) = b.apply_op("divide", x, y)
    return b.apply_op("cast", quotient, dtype=INT32) + b.apply_op("remainder", x, y)


def _build_typed_reduction(b: _SeedBuilder, dtype: str) -> list[Value]:
    x = b.add_input(N, 3, 5, dtype=dtype)
    return b.apply_op("reduce", x, kind="max", axes=(1,)) + b.apply_op(
        "matmul", x, b.add_input(5, 2, dtype=dtype)
    )


def _build_16_bit_layer(b: _SeedBuilder) -> list[Value]:
    x = b.add_input(1, H, 4, 3, dtype=INT16, quantization=Quantization.from_scale(0.001))
    weights = b.add_ramp(4, 3, 3, 3, dtype=np.int8)
    weights.quantization = Quantization.from_scale([0.1, 0.2, 0.3, 0.4], 0, 0)
    conv = Conv(pads=(1, 1, 1, 1))
    return b.add_node(conv, x, weights, b.add_ramp(4), like=x).outputs


def _build_fourier(b: _SeedBuilder, length: Dim, **attributes: Any) -> list[Value]:
    return b.apply_op("fourier", b.add_input(N, H, 2), axis=1, length=length, **attributes)


_MODELS: list[Callable[[_SeedBuilder], list[Value]]] = [
    *(_build_expansion, _build_range, _build_reshaped_convolution, _build_padding, _build_resize),
    *(_build_compression, _build_unique, _build_top_k, _build_doubling_loop, _build_box_selection),
    *(_build_roi_align, _build_block_dense, _build_tree_ensemble, _build_random_bits),
    *(_build_16_bit_layer, _build_tied_embedding),
    *(functools.partial(_build_attention, cache_dtype=x) for x in (None, "float16", "int8")),
    lambda b: _build_grid_sample(b, "linear", "zeros", H, 4),
    lambda b: _build_grid_sample(b, "cubic", "reflect_edges", 3, H),
    lambda b: _build_grid_sample(b, "nearest", "border", 2, H, 3),
    lambda b: _build_fourier(b, 12, inverse=True),
    lambda b: _build_fourier(b, H),
    *(
        functools.partial(build, dtype=dtype)
        for build in (_build_typed_arithmetic, _build_typed_reduction)
        for dtype in ("float16", "float64", "int64", "uint8")
    ),
]


def build_seed_models() -> Iterator[Graph]:
    for build in _MODELS:
        b = _SeedBuilder()
        outputs = [(f"y{index}", value) for index, value in enumerate(build(b))]
        yield b.build_graph(b.inputs, outputs)
