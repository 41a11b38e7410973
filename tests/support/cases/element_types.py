"""Graphs that apply every elementwise and data movement operator to edge values of each type."""

import numpy as np

from lite.dtypes import FLOAT32, INT64
from lite.ir.extent import make_dynamic_dim
from lite.ir.graph import Graph
from lite.ir.operator import make_node
from lite.ir.quantization import Quantization
from lite.ir.value import Value
from lite.ops import elementwise as e
from lite.ops.functions import FUNCTIONS, Function, Power, Remainder
from lite.ops.indexing import Iota
from lite.ops.logic import BitCast, Bitwise, Compare, Not, Shift, Where
from lite.ops.movement import Broadcast, Concat, DimVector, Pad, Reshape, Slice, Transpose
from lite.ops.random import Threefry
from lite.ops.resize import Resize
from support.cases.kernels import Case

DTYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]


class GraphBuilder:
    """Builds a graph without folding or optimization. Every unused result is an output."""

    def __init__(self, sizes=None):
        self.random, self.sizes = np.random.default_rng(0), sizes or {}
        self.inputs, self.nodes = {}, []

    def add_input(self, array, shape=None, quantization=None):
        value = Value(f"x{len(self.inputs)}", array.dtype, shape or array.shape, quantization)
        self.inputs[value] = array
        return value

    def draw_encoding(self, dtype, shape, axis):
        """Return `dtype`, and a random quantization along `axis` whose range is about 8."""
        limits, count = np.iinfo(dtype), 1 if axis is None else shape[axis]
        scale = self.random.uniform(6, 10, count) / (limits.max - limits.min)
        zero_point = self.random.integers(limits.min, limits.max + 1, count)
        return np.dtype(dtype), Quantization.from_scale(scale, zero_point, axis)

    def add_quantized_input(self, dtype, shape, axis=None):
        limits, sizes = np.iinfo(dtype), Value("", FLOAT32, shape).evaluate_shape(self.sizes)
        array = self.random.integers(limits.min, limits.max + 1, sizes, dtype)
        return self.add_input(array, shape, self.draw_encoding(dtype, shape, axis)[1])

    def add_op(self, op, *inputs, encoding=None):
        """Apply `op`. `encoding` is the quantized type and axis of the result, if any."""
        self.nodes.append(make_node(f"{len(self.nodes)} {op}", op, inputs))
        result = self.nodes[-1].output
        if encoding:
            dtype, axis = encoding
            result.dtype, result.quantization = self.draw_encoding(dtype, result.shape, axis)
        return result

    def build_case(self):
        consumed = {value for node in self.nodes for value in node.inputs}
        outputs = [node.output for node in self.nodes if node.output not in consumed]
        return Case(Graph(list(self.inputs), outputs, self.nodes), list(self.inputs.values()), True)


def list_edge_values(dtype):
    """Return values of `dtype` at which conversions and divisions change their behavior."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        # Converted through float64, the last two would be rounded twice.
        large = [2**31, 2**32 + 5, 2**53 + 1, 2**60 + 2**36 + 1, -(2**60) - 2**36 - 1]
        values = [0, 1, -1, 2, 3, -3, 7, 8 * dtype.itemsize, 2049, 65_520, *large]
        values += [limits.min, limits.min + 1, limits.max, limits.max // 2 + 1]
        return np.array([x for x in values if limits.min <= x <= limits.max], dtype)
    limits = np.finfo(dtype)
    values = [0.0, 0.1, 0.5, 1.0, 2.5, 3.0, 300.7, 1e-7, 1 + 2**-11 + 2**-40, 65_519.99, 65_520]
    values += [2.0**31, 2.0**32 + 512.5, 2.0**63, 1.5 * 2.0**63, 2.0**64, limits.max, np.inf]
    with np.errstate(over="ignore"):
        return np.array([*values, *(-x for x in values), np.nan]).astype(dtype)


def add_operand_pairs(builder, dtype):
    """Add two inputs with all pairs of edge values of `dtype`, and with random values."""
    edges = list_edge_values(dtype)
    pairs = np.stack(np.meshgrid(edges, edges)).reshape(2, -1)
    shape = (2, 2 * 1024 - pairs.shape[1])
    if dtype.kind == "f":
        others = builder.random.standard_normal(shape) * 10 ** builder.random.uniform(-3, 4, shape)
    else:
        others = builder.random.integers(-(2**63), 2**63, shape)
        others >>= builder.random.integers(0, 64, shape)
    return [builder.add_input(row) for row in np.hstack([pairs, others.astype(dtype)])]


def make_arithmetic_case(dtype):
    """Return a case with every exact operator that accepts `dtype`, and every cast from it."""
    builder = GraphBuilder()
    a, b = add_operand_pairs(builder, dtype)
    binary = [e.Add(), e.Subtract(), e.Multiply(), e.Divide(), Remainder(True), Remainder(False)]
    binary += [Compare("<"), Compare("!="), Bitwise("xor"), Shift(True), Shift(False)]
    unary = [e.Negate(), e.Abs(), Not()]
    if dtype.itemsize > 2:
        unary += [e.Clip(-1.1, 2.7), e.HardSwish(), e.Sqrt(), e.Round("even"), e.Round("down")]
    for ops, operands in ((binary, (a, b)), (unary, (a,))):
        for op in ops:
            if dtype.kind in op.kinds:
                builder.add_op(op, *operands)
    if dtype.kind != "b":  # The sum with 1 hides which of two zeros NumPy returns.
        one = Value.from_array("one", np.ones((), dtype))
        for op in (e.Maximum(), e.Minimum()):
            builder.add_op(e.Add(), builder.add_op(op, a, b), one)
    builder.add_op(Where(), builder.add_op(Compare(">="), a, b), a, b)
    for target in DTYPES:
        builder.add_op(e.Cast(target), a)
        if target.itemsize == dtype.itemsize:
            builder.add_op(BitCast(target), a)
    return builder.build_case()


def make_function_case(dtype):
    """Return a case with the powers and the elementary functions that accept `dtype`."""
    builder = GraphBuilder()
    a, b = add_operand_pairs(builder, dtype)
    builder.add_op(Power(), a, b)
    for exponent in (2, 3, -1, 0.5, -2.5)[: 3 if dtype.kind == "i" else None]:
        builder.add_op(Power(), a, Value.from_array("c", np.array(exponent, dtype)))
    for name in FUNCTIONS if dtype.itemsize > 2 and dtype.kind == "f" else ["sign"]:
        builder.add_op(Function(name), a)
    if dtype == np.float64:
        for op in (e.Exp(), e.Log(), e.Tanh(), e.Erf(), e.Sigmoid()):
            builder.add_op(op, a)
    if dtype == INT64:
        builder.add_op(Threefry(), a, b)
    if dtype == FLOAT32:
        for encoding in (("i1", None), ("i2", None)):
            x = builder.add_quantized_input(encoding[0], (96,))
            builder.add_op(Function("sin"), x, encoding=encoding)
    return builder.build_case()._replace(is_exact=dtype != np.float64)


def make_quantization_case():
    """Return a case with 8-bit and 16-bit tensors that have scales along each of their axes."""
    builder, shape = GraphBuilder(), (3, 5, 6)
    encodings = [("i1", 0), ("u1", 1), ("i2", None), ("u2", 2), ("i2", 1), ("i1", 2), ("i1", None)]
    for index, (dtype, axis) in enumerate(encodings):
        x = builder.add_quantized_input(dtype, shape, axis)
        first, second = (encodings[(index + step) % len(encodings)] for step in (1, 3))
        product = builder.add_op(e.Multiply(), x, x, encoding=first)
        total = builder.add_op(e.Subtract(), product, x, encoding=second)
        moved = builder.add_op(Transpose((2, 0, 1)), total, encoding=first)
        moved = builder.add_op(Reshape((3, 6, 5)), moved, encoding=second)
        builder.add_op(Slice((2, 1, 0), (2, 3, 4), (-1, 2, 1)), moved, encoding=first)
        builder.add_op(Concat(index % 3), total, x, encoding=second)
        pad = Pad((1, 0, 0), (0, 0, 2), ("constant", "edge")[index % 2], 0.5)
        builder.add_op(pad, x, encoding=first)
        builder.add_op(Broadcast((2, *shape)), x)
        builder.add_op(e.Convert(), builder.add_op(Reshape((15, 6)), x))
    image = builder.add_quantized_input("i2", (1, 3, 4, 5))
    for is_linear in (False, True):
        resize = Resize((6, 8), (2, 2), (-1, -1), (4, 4), is_linear=is_linear)
        builder.add_op(resize, image, encoding=("i2", None))
    return builder.build_case()


def make_reinterpretation_case():
    """Return a case that adds, changes and removes the quantization of tensors and constants."""
    builder = GraphBuilder()
    for dtype in map(np.dtype, ("i1", "u1", "i2")):
        x = builder.add_quantized_input(dtype, (4, 5))
        computed = builder.add_op(e.Negate(), x, encoding=(dtype, None))
        constant = Value.from_array("c", builder.inputs[x], x.quantization)
        for source in (x, computed, constant):
            integers = builder.add_op(e.Reinterpret(dtype), source)
            builder.add_op(e.Reinterpret(FLOAT32), source)
            for operand, encoding in ((source, ("u1", 0)), (integers, (dtype, None))):
                quantized = builder.add_op(e.Reinterpret(FLOAT32), operand, encoding=encoding)
                builder.add_op(e.Abs(), quantized)
        for op in (e.Negate(), e.Convert(), Transpose((1, 0)), Pad((0, 1), (0, 0), "edge")):
            builder.add_op(op, constant, encoding=(dtype, 1))
    return builder.build_case()


def make_dimension_case(size=3):
    """Return a case with wrapped padding and vectors that depend on a dimension of `size`."""
    builder, n = GraphBuilder({"n": size}), make_dynamic_dim("n", 1)
    x = builder.add_input(builder.random.integers(0, 99, (size, 4), np.int16), (n, 4))
    builder.add_op(Pad((7, 1), (n + 2, 9), "wrap"), x)
    builder.add_op(Pad((0, n), (0, 4), "wrap"), x)
    builder.add_op(DimVector((n, -5, 2**62, 3 - 2 * n, n // 2)))
    builder.add_op(e.Divide(), builder.add_op(Iota(13 * n)), Value.from_array("c", np.int64([-3])))
    builder.add_op(Concat(0), builder.add_op(Iota(70)), builder.add_op(DimVector((n,))))
    empty = builder.add_op(Slice((0, 0), (n, 0), (1, 1)), x)
    builder.add_op(Concat(1), empty, builder.add_op(Pad((0, 1), (0, 2), value=7.0), empty))
    # Vectors of every length, 0 included, have lanes that no element fills.
    counts = builder.add_op(Iota(13 * (n - 1)))
    angles = builder.add_op(e.Cast(FLOAT32), builder.add_op(Power(), counts, counts))
    builder.add_op(Remainder(), angles, builder.add_op(Function("cos"), angles))
    builder.add_op(e.Cast(INT64), Value.from_array("c", np.float32([2.5, -7.5])))
    return builder.build_case()


CASES = {
    **{str(dtype): lambda dtype=dtype: make_arithmetic_case(dtype) for dtype in DTYPES},
    **{
        f"{name}_functions": lambda name=name: make_function_case(np.dtype(name))
        for name in ("int8", "int64", "float16", "float32", "float64")
    },
    "quantization": make_quantization_case,
    "reinterpretation": make_reinterpretation_case,
    "dimensions": make_dimension_case,
}


def assert_same_outputs(case, results):
    """Assert that `results` equal the NumPy target's, including the signs of zeros.

    Unless the case is exact, they may differ by a few units in the last place of float64.
    """
    expected = case.compute_expected()
    for value, result, reference in zip(case.graph.outputs, results, expected, strict=True):
        if case.is_exact:
            np.testing.assert_array_equal(result, reference, value.name, strict=True)
        else:
            np.testing.assert_allclose(result, reference, 1e-15, 1e-322, err_msg=value.name)
        if reference.dtype.kind == "f":
            has_same_sign = np.signbit(result) == np.signbit(reference)
            assert (has_same_sign | np.isnan(reference)).all(), value.name
