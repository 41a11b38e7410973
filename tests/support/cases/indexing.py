"""Seeded random graphs of the operators that search, sort, gather and scatter.

One graph has several independent nodes, since each compilation has a fixed cost.
"""

import math

import numpy as np

from lite.dtypes import BOOL, FLOAT32
from lite.format.container import ELEMENT_TYPES
from lite.ir.extent import evaluate_dim, make_dynamic_dim, minimum
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.indexing import ArgExtreme, CountNonZero, GatherNd, NonZero, Scatter, TopK, Unique
from lite.ops.movement import Gather
from lite.ops.resize import Resize
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.tensor_ops import build_axis_indices

LENGTHS = (1, 2, 3, 7, 8, 9, 21, 64, 67, 130, 300)
INDEX_DTYPES = ("int8", "uint8", "int16", "int32", "uint32", "int64", "int64", "uint64")
MAX_INDEXED_SIZE = 9


class IndexingCase:
    """A graph under construction, and the generators of its inputs."""

    def __init__(self, seed, is_dynamic):
        self.random, self.is_dynamic = np.random.default_rng(seed), is_dynamic
        self.builder, self.results = Builder(), []
        self.generators, self.size_options = {}, {}

    def draw_option(self, *options):
        return options[self.random.integers(len(options))]

    def draw_dim(self, *sizes, low=0):
        """Return one of `sizes`, or a dynamic dimension that takes them and `low`."""
        if not self.is_dynamic or self.random.random() < 0.3:
            return self.draw_option(*sizes)
        name = f"size{len(self.size_options)}"
        self.size_options[name] = (*sizes, *sizes, *sizes, low)
        return make_dynamic_dim(name, low)

    def draw_shape(self, max_rank=2):
        return [self.draw_dim(1, 2, 3, 5) for _ in range(self.random.integers(max_rank + 1))]

    def draw_encoding(self, shape):
        """Return any element type, or one that is quantized per tensor or along an axis."""
        if self.random.random() < 0.7:
            return self.draw_option(*ELEMENT_TYPES.values(), *[FLOAT32] * 4), None
        axis = int(self.random.integers(len(shape)))
        is_per_channel = shape and isinstance(shape[axis], int) and self.draw_option(0, 1)
        count = shape[axis] if is_per_channel else 1
        scale, zero_point = self.random.uniform(0.1, 1, count), self.random.integers(0, 99, count)
        dtype = np.dtype(self.draw_option("int8", "uint8", "int16"))
        return dtype, Quantization.from_scale(scale, zero_point, axis)

    def generate_elements(self, shape, dtype):
        """Return values with many ties, of any bit pattern, or in order, and special floats."""
        count, mode = math.prod(shape), self.draw_option("ties", "bits", "sorted")
        if mode == "bits" and dtype != BOOL:
            array = np.frombuffer(self.random.bytes(count * dtype.itemsize), dtype)
        else:
            array = self.random.integers(-2, 3, count) if mode == "ties" else np.arange(count)
            array = (array % 50_000 if mode == "sorted" else array).astype(dtype)
        if dtype.kind == "f":
            special = self.random.choice([np.nan, np.inf, -np.inf, -0.0], count).astype(dtype)
            array = np.where(self.random.random(count) < self.draw_option(0, 0.05), special, array)
        return array.reshape(shape)

    def add_input(self, shape, encoding, generate=None):
        """Add an input, which the graph may read through a transposition."""
        (dtype, quantization), axes = encoding, range(len(shape))
        is_transposed = not (quantization and quantization.axis is not None)
        order = axes[::-1] if is_transposed and self.random.random() < 0.2 else axes
        value = Value(
            f"x{len(self.generators)}", dtype, tuple(shape[i] for i in order), quantization
        )
        self.generators[value] = generate or (lambda shape, _: self.generate_elements(shape, dtype))
        return self.builder.transpose(value, order)

    def add_indices(self, shape, size, wraps=True):
        """Add valid indices into an axis of `size`: an input, or a mostly affine constant."""
        dtype = np.dtype(self.draw_option(*INDEX_DTYPES))
        if all(isinstance(dim, int) for dim in (*shape, size)) and self.random.random() < 0.4:
            steps = [self.draw_option(0, 1, 1, 2, -1) * (dim <= size) for dim in shape]
            affine = np.tensordot(steps, np.indices(shape), 1)
            return self.builder.add_constant((affine - affine.min()) % size, dtype)

        def generate_indices(shape, sizes):
            limit = evaluate_dim(size, sizes)
            low = -limit if wraps and dtype.kind == "i" else 0
            return self.random.integers(low, limit, shape).astype(dtype)

        return self.add_input(shape, (dtype, None), generate_indices)

    def add_results(self, op, *inputs, like=None):
        """Add a node whose outputs are results. The first may have the encoding of `like`."""
        is_shared = like and like.quantization and like.quantization.axis is None
        like = like if is_shared and self.random.random() < 0.7 else None
        self.results += self.builder.add_node(op, *inputs, like=like).outputs

    def generate_inputs(self):
        sizes = {name: self.draw_option(*options) for name, options in self.size_options.items()}
        return [
            np.asarray(generate(value.evaluate_shape(sizes), sizes))
            for value, generate in self.generators.items()
        ]

    def build_graph(self):
        outputs = [(f"y{index}", value) for index, value in enumerate(self.results)]
        return self.builder.build_graph(list(self.generators), outputs)


def _add_searched_input(case, low):
    """Add an input with one long axis; return it and that axis, which may be negative."""
    outer, inner = case.draw_shape(), case.draw_option([], [case.draw_dim(*LENGTHS)])
    shape = [*outer, case.draw_dim(*LENGTHS, 1100, low=low), *inner]
    axis = len(outer) - case.draw_option(0, len(shape))
    return case.add_input(shape, case.draw_encoding(shape)), axis


def add_arg_extreme(case):
    x, axis = _add_searched_input(case, low=1)
    case.add_results(ArgExtreme(axis, case.draw_option(True, False)), x)


def add_resized_arg_extreme(case):
    """Add a resize whose output is only searched. Its float inputs are small or not finite."""
    shape = [case.draw_dim(1, 2), *(case.draw_dim(1, 3, 9, low=1) for _ in "hw")]
    shape.append(case.draw_option(1, 2, 7, 21))
    dtype = np.dtype(case.draw_option("float32", "float32", "int8", "uint8"))
    encodings = [(dtype, None if dtype == FLOAT32 else Quantization.from_scale(0.07, 3))]
    encodings += [(FLOAT32, None), (np.dtype("int8"), Quantization.from_scale(0.02, -9))]

    def generate_floats(shape, _):
        special = case.random.choice([np.nan, np.inf, -np.inf], shape)
        is_special = case.random.random(shape) < case.draw_option(0, 0.02)
        return np.where(is_special, special, case.random.integers(-9, 9, shape) / 3).astype(dtype)

    x = case.add_input(shape, encodings[0], generate_floats if dtype == FLOAT32 else None)
    sizes = tuple(case.draw_option(1, 16, 37, dim, 4 * dim + 1) for dim in x.shape[1:3])
    offsets = tuple(size // -2 for size in sizes)
    op = Resize(sizes, x.shape[1:3], offsets, sizes, is_linear=case.draw_option(True, True, False))
    output_dtype, quantization = case.draw_option(*encodings)
    resized = case.builder.add_node(op, x, like=Value("", output_dtype, (), quantization)).output
    case.add_results(ArgExtreme(case.draw_option(3, -1), case.draw_option(True, False)), resized)


def add_top_k(case):
    x, axis = _add_searched_input(case, low=0)
    count = minimum(case.draw_option(1, 2, 5, 40, 70, 200, 2000), x.shape[axis])
    case.add_results(TopK(count, axis, case.draw_option(True, False)), x, like=x)


def add_unique(case):
    shape = [case.draw_dim(*LENGTHS), case.draw_dim(1, 1, 2, 3)]
    x = case.add_input(shape, case.draw_encoding(shape))
    case.add_results(Unique(case.draw_option(True, False)), x)


def add_nonzero(case):
    shape = case.random.permutation([*case.draw_shape(), case.draw_dim(*LENGTHS)]).tolist()
    mask = case.add_input(shape, (BOOL, None))
    case.add_results(CountNonZero(), mask)
    case.add_results(NonZero(case.draw_option(mask.size, 5, 100)), mask)


def _add_table(case, shape):
    table = case.add_input(shape, case.draw_encoding(shape))
    if table.is_static and table in case.generators and case.draw_option(0, 0, 1):
        table.data = case.generators.pop(table)(table.shape, {})
    return table


def _draw_inner_shape(case):
    return case.draw_option(
        [], [case.draw_dim(*LENGTHS)], [case.draw_dim(2, 3), case.draw_dim(3, 8)]
    )


def _draw_indexed_dim(case):
    return case.draw_dim(*range(1, MAX_INDEXED_SIZE + 1), low=1)


def add_gather(case):
    outer, size, wraps = case.draw_shape(), _draw_indexed_dim(case), case.draw_option(True, False)
    table = _add_table(case, [*outer, size, *_draw_inner_shape(case)])
    indices = case.add_indices(case.draw_shape(), size, wraps)
    case.add_results(Gather(len(outer), wraps), table, indices, like=table)


def _add_index_tensors(case):
    """Add indices that broadcast; return them, the indexed sizes and the shape that they select."""
    sizes = [_draw_indexed_dim(case) for _ in range(case.draw_option(1, 2, 3))]
    shape = [*case.draw_shape(), *case.draw_option([], [case.draw_dim(*LENGTHS)])]
    shapes = [[case.draw_option(dim, dim, 1) for dim in shape] for _ in sizes[1:]]
    shapes = [x[case.draw_option(0, 0, 1) :] for x in shapes]
    shapes.insert(case.random.integers(len(sizes)), shape)
    return [case.add_indices(*pair) for pair in zip(shapes, sizes, strict=True)], sizes, shape


def add_pick(case):
    indices, sizes, shape = _add_index_tensors(case)
    if shape and case.draw_option(0, 1):
        axis = case.random.integers(len(shape))
        indices.append(build_axis_indices(case.builder, tuple(shape), axis))
        sizes.append(shape[axis])
    table = _add_table(case, [*sizes, *_draw_inner_shape(case)])
    case.add_results(GatherNd(), table, *indices, like=table)


def add_scatter(case):
    (indices, sizes, shape), inner = _add_index_tensors(case), _draw_inner_shape(case)
    dtype, quantization = encoding = case.draw_encoding([*sizes, *inner])
    reduction = case.draw_option("none", "none", "add", "mul", "max", "min")

    def generate_finite(shape, _):  # Which NaN or which zero a reduction returns is unspecified.
        return case.random.choice([-2, -1, -0.5, 0.75, 1, 1.5], shape).astype(dtype)

    generate = generate_finite if dtype.kind == "f" and reduction != "none" else None
    x = case.add_input([*sizes, *inner], encoding, generate)
    if quantization and quantization.axis is not None:
        encoding = dtype, Quantization.from_scale(0.25, 3)
    updates = case.add_input([*shape, *inner], encoding, generate)
    case.add_results(Scatter(reduction), x, updates, *indices, like=x)


FAMILIES = (
    add_arg_extreme,
    add_resized_arg_extreme,
    add_top_k,
    add_unique,
    add_nonzero,
    add_gather,
    add_pick,
    add_scatter,
)


def make_indexing_case(seed, families=FAMILIES):
    """Return a graph with one node of each family, and its input sets. Odd seeds are dynamic."""
    case = IndexingCase(seed, is_dynamic=seed % 2 == 1)
    for add_node in families:
        add_node(case)
    return case.build_graph(), [case.generate_inputs() for _ in range(6 if seed % 2 else 2)]
