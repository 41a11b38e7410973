"""Seeded graphs of layers in their rare forms: any type, encoding, axis and dynamic dimension."""

import functools
import zlib

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, INT32
from lite.ir.extent import Extent, make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops.elementwise import Convert
from lite.ops.fft import Dft
from lite.ops.linear import Conv, Dense, MatMul
from lite.ops.movement import Transpose
from lite.ops.recurrent import Gru, Lstm, Rnn
from lite.ops.reduction import AveragePool, CumulativeReduce, MaxPool, Normalize, Reduce, Softmax
from lite.ops.sequences import CrfDecode, SequencePool
from lite.ops.weight_only import BLOCK_BYTES, BLOCK_SIZE, DequantizeWeights, WeightOnlyLayer
from support.cases.case_builder import CaseBuilder
from support.cases.kernels import Case

FLOATS = ("float32", "float32", "float32", "float64", "float16")
NUMBERS = (*FLOATS, "int64", "int32", "int8", "uint16", "uint64")


class FormBuilder(CaseBuilder):
    """Builds independent nodes, each of whose results is an output of the graph."""

    def __init__(self, seed):
        super().__init__(seed, is_quantized=False, is_dynamic=True)
        self.nodes, self.outputs = [], []
        self.quantized_fraction = 1 / 3

    def draw_dim(self, *sizes):
        """Return one of `sizes`, as a dynamic dimension one time in three."""
        return self.make_dim(self.draw_option(*sizes), self.draw_option(0, 0, 1))

    def make_dim(self, size, is_dynamic):
        if not is_dynamic:
            return size
        name = f"size{len(self.sizes)}"
        self.sizes[name] = size
        return make_dynamic_dim(name)

    def draw_encoding(self, value):
        """Quantize the float32 `value` at random, to 8 or 16 bits along any axis."""
        if value.dtype != FLOAT32 or self.random.random() >= self.quantized_fraction:
            return
        value.dtype = np.dtype(self.draw_option("int8", "int8", "uint8", "int16", "uint16"))
        axes = [i for i, dim in enumerate(value.shape) if not isinstance(dim, Extent) and dim > 1]
        axis = self.draw_option(None, self.draw_option(None, *axes))
        count, limits = 1 if axis is None else value.shape[axis], np.iinfo(value.dtype)
        scales = self.random.uniform(6, 12, count) / (limits.max - limits.min)
        zero_points = (limits.min + limits.max) // 2 + self.random.integers(-9, 9, count)
        value.quantization = Quantization.from_scale(scales, zero_points, axis)

    def add_tensor(self, shape, dtype, constant_fraction=0.1, array=None):
        """Return a new input of `shape`, or a constant with probability `constant_fraction`."""
        value = Value(f"x{len(self.arrays)}", np.dtype(dtype), tuple(shape))
        sizes = value.evaluate_shape(self.sizes)
        if array is not None:
            array = np.asarray(array, dtype)
        elif value.dtype.kind == "f":
            array = np.asarray(self.random.standard_normal(sizes), dtype)
            self.draw_encoding(value)
        else:
            limit = min(np.iinfo(dtype).max, 2**40)
            array = self.random.integers(-limit * (value.dtype.kind == "i"), limit, sizes, dtype)
        self.arrays[value] = value.quantize(array)
        if value.is_static and self.random.random() < constant_fraction:
            value.data = self.arrays[value]
        else:
            self.inputs.append(value)
        return value

    def add_node(self, op, *inputs):
        """Add `op`, at times between other nodes, so that its tensors are in the workspace."""
        node = self._append_node(op, *map(self._draw_layout, inputs))
        for output in node.outputs:
            self.draw_encoding(output)
            is_copied = self.draw_option(True, False)
            self.outputs.append(self._append_copy(Convert(), output) if is_copied else output)

    def _append_node(self, op, *inputs):
        self.nodes.append(make_node(f"node{len(self.nodes)}", op, inputs))
        return self.nodes[-1]

    def _append_copy(self, op, value):
        result = self._append_node(op, value).output
        result.dtype, result.quantization = value.dtype, value.quantization
        return result

    def _draw_layout(self, value):
        """Return `value`, a copy of it, or a view of a copy whose axes are in reverse order."""
        if value.is_constant or self.draw_option(True, False):
            return value
        if (value.quantization and value.quantization.axis is not None) or self.draw_option(0, 1):
            return self._append_copy(Convert(), value)
        transpose = Transpose(tuple(range(value.rank))[::-1])
        return functools.reduce(
            lambda x, op: self._append_copy(op, x), (transpose, Convert(), transpose), value
        )

    def draw_shape(self, min_rank, max_rank):
        rank = self.draw_integer(min_rank, max_rank)
        shape = [self.draw_dim(1, 2, 3, 5) for _ in range(rank)]
        shape[self.draw_integer(0, rank - 1)] = self.draw_dim(1, 7, 16, 37, 70)
        return shape


def add_reduce(form):
    shape = form.draw_shape(1, 4)
    axes = tuple(axis for axis in range(len(shape)) if form.draw_option(0, 1))
    kind, dtype = form.draw_option("mean", "sum", "max", "min", "prod"), form.draw_option(*NUMBERS)
    if axes and form.draw_option(0, 0, 0, 1) and (kind != "mean" or dtype in FLOATS):
        shape[form.draw_option(*axes)] = form.draw_dim(0)
    form.add_node(Reduce(kind, axes), form.add_tensor(shape, dtype))


def add_row_operator(form):
    shape = form.draw_shape(1, 4)
    axis = form.draw_integer(-len(shape), len(shape) - 1)
    cumulative = CumulativeReduce(form.draw_option("sum", "prod"), axis)
    op = form.draw_option(
        Softmax(axis), Normalize(centred=form.draw_option(True, False)), cumulative
    )
    dtype = form.draw_option(*(NUMBERS if op is cumulative else FLOATS))
    form.add_node(op, form.add_tensor(shape, dtype))


def draw_image_shape(form, spans, channels):
    sizes = (form.draw_dim(span, span + 1, span + 6) for span in spans)
    return (form.draw_dim(1, 2), *sizes, channels)


def add_pool(form):
    kernel, strides, dilations, pads, spans = form.draw_window()
    counted_pads = form.draw_option(pads, (0,) * 4, tuple(pad // 2 for pad in pads))
    op, dtypes = form.draw_option(
        (MaxPool(kernel, strides, dilations, pads), NUMBERS),
        (AveragePool(kernel, strides, dilations, pads, counted_pads), FLOATS),
    )
    shape = draw_image_shape(form, spans, form.draw_dim(1, 3, 10))
    form.add_node(op, form.add_tensor(shape, form.draw_option(*dtypes)))


def draw_layer(form, depth):
    """Return a `Conv` or a `Dense`, and the shapes of its input and of its weights."""
    limits = dict(
        zip(("low", "high"), form.draw_option((-np.inf, np.inf), (0.0, 2.0)), strict=True)
    )
    channels, is_dynamic = form.draw_option(1, 3, 10), form.draw_option(0, 0, 0, 1)
    if depth == 0 or form.draw_option(0, 1):
        shape = (*form.draw_shape(1, 3)[:-1], form.make_dim(depth, is_dynamic))
        return Dense(**limits), shape, (channels, depth)
    kernel, strides, dilations, pads, spans = form.draw_window()
    groups = form.draw_option(1, 1, 3)
    shape = draw_image_shape(form, spans, form.make_dim(depth * groups, is_dynamic))
    op = Conv(strides, dilations, pads, groups, **limits)
    return op, shape, (channels * groups, *kernel, depth)


def add_linear(form):
    op, shape, weight_shape = draw_layer(form, form.draw_option(0, 1, 2, 5, 9, 9))
    dtype = form.draw_option(*FLOATS)
    weights, bias = (form.add_tensor(x, dtype, 0.7) for x in (weight_shape, weight_shape[:1]))
    form.add_node(op, form.add_tensor(shape, dtype), weights, bias)


def add_integer_linear(form):
    """Add a layer that accumulates integers, with any encoding of its output."""
    op, shape, weight_shape = draw_layer(form, form.draw_option(1, 5))
    x, weights = (
        form.add_tensor(dims, "int8", fraction, form.random.integers(-128, 128, sizes))
        for dims, fraction in ((shape, 0.3), (weight_shape, 1))
        for sizes in [Value("", INT32, dims).evaluate_shape(form.sizes)]
    )
    x.quantization, weights.quantization = (
        Quantization.from_scale(0.01, 3),
        Quantization.from_scale(0.005),
    )
    form.quantized_fraction = 0.9
    form.add_node(op, x, weights, form.add_tensor(weight_shape[:1], FLOAT32, 1))


def add_matmul(form):
    rows, depth, columns = (form.draw_dim(*sizes) for sizes in ((1, 9), (0, 1, 6, 13), (1, 5, 19)))
    batch, dtype = (
        [form.draw_dim(2, 3) for _ in range(form.draw_integer(0, 2))],
        form.draw_option(*NUMBERS),
    )
    right_batch = [form.draw_option(dim, 1) for dim in batch[form.draw_option(0, 1) :]]
    left = form.add_tensor((*batch, rows, depth), dtype)
    form.add_node(MatMul(), left, form.add_tensor((*right_batch, depth, columns), dtype))


def add_weight_only_operator(form):
    dtype = form.draw_option("int8", "uint8", "float16")
    op, shape, weight_shape = draw_layer(form, BLOCK_SIZE if dtype == "uint8" else 5)
    stored_shape = (*weight_shape[:-1], BLOCK_BYTES if dtype == "uint8" else 5)
    scales = form.random.uniform(0.5, 1, weight_shape[:1]) / {"int8": 99, "uint8": 999}.get(
        dtype, 1
    )
    scales = form.add_tensor(weight_shape[:1], FLOAT32, 0.8, scales)
    if form.draw_option(0, 0, 1):
        weights = form.add_tensor((*stored_shape[:-1], form.make_dim(18, dtype != "uint8")), dtype)
        form.add_node(DequantizeWeights(), weights, scales)
        return
    attributes = {k: v for k, v in op.get_attributes().items() if k != "on_steps"}
    x, bias = form.add_tensor(shape, FLOAT32), form.add_tensor(weight_shape[:1], FLOAT32, 0.8)
    weights = form.add_tensor(stored_shape, dtype, 0.8)
    form.add_node(WeightOnlyLayer(**attributes), x, weights, scales, bias)


def add_fourier(form):
    shape = [form.draw_dim(1, 2, 3, 11) for _ in range(form.draw_integer(1, 3))]
    axis = form.draw_integer(0, len(shape) - 1)
    length = form.draw_option(1, 2, 7, 17, 26, 32, 60, 121, 146, 400)
    shape[axis] = form.draw_dim(length, length, length + 3, length // 2 + 1, length // 3 + 1)
    op = Dft(
        axis, form.draw_dim(length), form.draw_option(True, False), form.draw_option(True, False)
    )
    form.add_tensor((op.length,), FLOAT32, 0)  # An input must define a dynamic length.
    parts = 1 if op.one_sided and not op.inverse else form.draw_option(1, 2, 2)
    form.add_node(op, form.add_tensor((*shape, parts), form.draw_option(*FLOATS)))


def add_sequence_operator(form):
    units, batch, steps = form.draw_option(1, 3, 10), form.draw_dim(1, 3), form.draw_dim(1, 4)
    count, max_length = Value("", INT32, (batch, steps)).evaluate_shape(form.sizes)
    lengths = form.add_tensor((batch,), INT32, array=form.random.integers(0, max_length + 1, count))
    op = form.draw_option(
        Rnn(), Gru("urc", resets_first=True), Lstm("iofc"), CrfDecode(), SequencePool("mean")
    )
    if isinstance(op, CrfDecode):
        shapes = [(batch, steps, units), (units + 2, units)]
    elif isinstance(op, SequencePool):
        shapes = [(batch, steps, form.draw_dim(units))]
    else:
        width = len(op.order) * units
        shapes = [(batch, steps, width), (width, units), (op.vector_count, units)]
        shapes += [(batch, units)] * op.state_count
    form.add_node(op, *(form.add_tensor(shape, FLOAT32, 0.3) for shape in shapes), lengths)


FORMS = {
    "reduce": add_reduce,
    "rows": add_row_operator,
    "pool": add_pool,
    "linear": add_linear,
    "integer_linear": add_integer_linear,
    "matmul": add_matmul,
    "weight_only": add_weight_only_operator,
    "fourier": add_fourier,
    "sequences": add_sequence_operator,
}


def make_form_case(family, seed, node_count):
    """Return a case with `node_count` independent nodes of `family`."""
    form = FormBuilder([zlib.crc32(family.encode()), seed])
    for _ in range(node_count):
        form.quantized_fraction = form.draw_option(0, 0.4, 1)
        FORMS[family](form)
    graph = Graph(form.inputs, form.outputs, form.nodes)
    return Case(graph, [form.arrays[value] for value in form.inputs], is_exact=False)


def assert_forms_match(graph, results, expected):
    """Assert that each node's outputs are equal, or close if it sums or multiplies floats."""
    producers = graph.find_producers()
    for value, result, reference in zip(graph.outputs, results, expected, strict=True):
        node = producers[value]
        node = producers[node.inputs[0]] if isinstance(node.op, Convert) else node
        message = f"{node}: {node.op}, {[x.quantization for x in (*node.inputs, value)]}"
        if _is_exact(node):
            np.testing.assert_array_equal(result, reference, message, strict=True)
            continue
        precision = {FLOAT16: 1e-2, np.dtype(np.float64): 1e-12}.get(value.dtype, 1e-5)
        magnitude = np.abs(reference[np.isfinite(reference)].astype(float)).max(initial=1)
        tolerance = value.dtype.itemsize if value.quantization else precision * magnitude
        np.testing.assert_allclose(result.astype(float), reference, 0, tolerance, err_msg=message)


def _is_exact(node):
    """Return whether no order of floating-point operations affects the result of `node`."""
    quantization = node.inputs[0].quantization
    if quantization and isinstance(node.op, Reduce):
        return node.op.kind != "prod" and quantization.axis not in node.op.axes
    if quantization and isinstance(node.op, AveragePool):
        return quantization.axis not in (1, 2)
    return not (node.op.has_float_sum(node) and node.has_float_output)
