"""Seeded random ONNX graphs. Each generated node is kept only if ONNX Runtime can compute it."""

import contextlib

import numpy as np

from support.models.onnx_models import make_onnx_model, make_onnx_node, run_onnx_runtime

INEXACT_OPERATORS = [
    "Sigmoid",
    "Tanh",
    "Erf",
    "Softplus",
    "Softsign",
    "HardSwish",
    "HardSigmoid",
    "Elu",
    "Selu",
    "Sin",
    "LeakyRelu",
]
EXACT_OPERATORS = ["Relu", "Abs", "Neg", "Identity"]
STEP_OPERATORS = ["Floor", "Ceil", "Round", "Sign"]
REDUCTIONS = ["Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"]


class RandomGraphBuilder:
    """A graph under construction, with the reference result of each node in `arrays`.

    `exact_names` are the tensors without rounding error. Only those are passed to a step function,
    where rounding error would change the result.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.opset = self.choose_option(11, 13, 17, 18, 19, 21)
        self.nodes, self.weights, self.arrays, self.exact_names = [], {}, {}, {"x"}
        shape = [self.draw_integer(2, 7) for _ in range(self.choose_option(2, 3, 4, 4, 4, 5))]
        self.arrays["x"] = self.draw_array(shape) * 2
        is_dynamic = self.choose_option(True, False)
        self.declared_shape = [
            f"n{axis}" if is_dynamic and self.choose_option(0, 1) else dim
            for axis, dim in enumerate(shape)
        ]

    def choose_option(self, *options):
        return options[self.rng.integers(len(options))]

    def draw_integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def draw_array(self, shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def get_shape(self, x):
        return self.arrays[x].shape

    def draw_axis(self, x):
        return self.draw_integer(-len(self.get_shape(x)), len(self.get_shape(x)) - 1)

    def add_constant(self, value, dtype=None):
        name = f"c{len(self.weights)}"
        self.weights[name] = self.arrays[name] = np.asarray(value, dtype)
        self.exact_names.add(name)
        return name

    def add_int64_constant(self, values):
        return self.add_constant(values, np.int64)

    def choose_operand(self, x):
        """Return a tensor that broadcasts against `x`."""
        same_shape = [
            n for n in self.list_float_tensors() if self.get_shape(n) == self.get_shape(x)
        ]
        tail = self.get_shape(x)[self.draw_integer(0, len(self.get_shape(x))) :]
        return self.choose_option(
            self.choose_option(*same_shape),
            self.add_constant(self.draw_array([self.choose_option(1, dim) for dim in tail])),
        )

    def list_float_tensors(self):
        return [n for n, x in self.arrays.items() if n not in self.weights and x.dtype == "float32"]

    def add_node(self, op, *inputs, is_exact=False, **attributes):
        """Add a node of `op` and return its output name, or raise `RejectedNodeError`."""
        name = f"t{len(self.arrays)}"
        node = make_onnx_node(op, " ".join(inputs), name, **attributes)
        feeds = {x: self.arrays[x] for x in inputs if x != "_"}
        model = make_onnx_model([node], feeds, [name], opset=self.opset)
        try:
            (result,) = run_onnx_runtime(model, feeds)
        except Exception as error:
            raise RejectedNodeError from error
        if not 0 < result.size < 20_000 or not (np.abs(result.astype(float)) < 1e4).all():
            raise RejectedNodeError
        self.nodes.append(node)
        self.arrays[name] = result
        if is_exact and self.exact_names.issuperset(feeds):
            self.exact_names.add(name)
        return name

    def add_node_with_axes(self, op, x, axes, since_opset, **attributes):
        """Add a node whose `axes` are an input from `since_opset` on, and else an attribute."""
        if self.opset >= since_opset:
            return self.add_node(op, x, self.add_int64_constant(axes), **attributes)
        return self.add_node(op, x, axes=axes, **attributes)

    def draw_window(self, x):
        """Return random window attributes for a convolution or a pool of `x`."""
        if not 3 <= len(self.get_shape(x)) <= 5:
            raise RejectedNodeError
        kernel = [self.draw_integer(1, min(size, 3)) for size in self.get_shape(x)[2:]]
        pads = {"pads": [self.draw_integer(0, size - 1) for size in kernel * 2]}
        padding = self.choose_option(
            pads, pads, {}, {"auto_pad": self.choose_option("SAME_UPPER", "SAME_LOWER")}
        )
        strides = [self.draw_integer(1, size) for size in kernel]
        return {"kernel_shape": kernel, "strides": strides, **padding}


class RejectedNodeError(Exception):
    """The generated node is invalid, or its result is too large."""


def add_unary(builder, x):
    if x in builder.exact_names and builder.choose_option(0, 1):
        return builder.add_node(builder.choose_option(*STEP_OPERATORS), x, is_exact=True)
    if builder.choose_option(0, 0, 1):
        return builder.add_node(
            "Clip",
            x,
            *(
                builder.add_constant(end, "f4")
                for end in (-builder.choose_option(0, 1), builder.choose_option(1, 6))
            ),
        )
    op = builder.choose_option(*INEXACT_OPERATORS, *EXACT_OPERATORS, *EXACT_OPERATORS)
    return builder.add_node(op, x, is_exact=op in EXACT_OPERATORS)


def add_binary(builder, x):
    if builder.choose_option(0, 0, 0, 1):
        return builder.add_node(
            "Div",
            x,
            builder.add_constant(np.abs(builder.draw_array(builder.get_shape(x)[-1:])) + 0.5),
        )
    pair = (x, builder.choose_operand(x))[:: builder.choose_option(1, -1)]
    return builder.add_node(
        builder.choose_option("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *pair
    )


def add_where(builder, x):
    other = builder.choose_operand(x)
    if not builder.exact_names.issuperset((x, other)):
        raise RejectedNodeError
    condition = builder.add_node(builder.choose_option("Less", "Greater", "Equal"), x, other)
    return builder.add_node(
        "Where",
        builder.choose_option(condition, builder.add_node("Not", condition)),
        builder.choose_operand(x),
        x,
    )


def add_conv(builder, x):
    window, channels = builder.draw_window(x), builder.get_shape(x)[1]
    groups = builder.choose_option(1, 1, channels)
    shape = (groups * builder.draw_integer(1, 4), channels // groups, *window["kernel_shape"])
    bias = [builder.add_constant(builder.draw_array(shape[:1]))][: builder.choose_option(0, 1)]
    weights = builder.add_constant(
        builder.draw_array(shape) / np.float32(np.prod(shape[1:]) ** 0.5)
    )
    return builder.add_node("Conv", x, weights, *bias, group=groups, **window)


def add_pool(builder, x):
    window = builder.draw_window(x)
    ceil_mode = builder.choose_option(0, 1) if "auto_pad" not in window else 0
    if builder.choose_option(0, 1):
        return builder.add_node("MaxPool", x, ceil_mode=ceil_mode, is_exact=True, **window)
    # Before opset 19 ONNX Runtime also counts elements beyond the padding, unlike the spec.
    count_include_pad = builder.choose_option(0, 1) if builder.opset >= 19 or not ceil_mode else 0
    return builder.add_node(
        "AveragePool", x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window
    )


def add_normalization(builder, x):
    shape, axis = builder.get_shape(x), builder.draw_axis(x)
    channel_parameters = [
        builder.add_constant(np.abs(builder.draw_array(shape[1:2])) + 0.3) for _ in range(4)
    ]
    match builder.choose_option("batch", "batch", "instance", "layer"):
        case "batch":
            return builder.add_node("BatchNormalization", x, *channel_parameters)
        case "instance":
            return builder.add_node(
                "InstanceNormalization", x, *channel_parameters[:2], epsilon=0.1
            )
    gain, shift = (builder.add_constant(builder.draw_array(shape[axis:])) for _ in range(2))
    return builder.add_node("LayerNormalization", x, gain, shift, axis=axis, epsilon=0.1)


def add_matmul(builder, x):
    rank = len(builder.get_shape(x))
    if rank > 1 and builder.choose_option(0, 1):
        other = builder.choose_option(
            *(
                n
                for n in builder.list_float_tensors()
                if builder.get_shape(n) == builder.get_shape(x)
            )
        )
        return builder.add_node(
            "MatMul",
            x,
            builder.add_node("Transpose", other, perm=[*range(rank - 2), rank - 1, rank - 2]),
        )
    weights = builder.draw_array((builder.get_shape(x)[-1], builder.draw_integer(1, 9))) / 2
    if rank == 2:
        bias = builder.add_constant(builder.draw_array(weights.shape[1:]))
        return builder.add_node(
            "Gemm", x, builder.add_constant(weights.T), bias, transB=1, alpha=0.5, beta=2.0
        )
    return builder.add_node("MatMul", x, builder.add_constant(weights))


def add_reduction(builder, x):
    kind, axes = (
        builder.choose_option(*REDUCTIONS),
        sorted({builder.draw_axis(x) % len(builder.get_shape(x)) for _ in range(2)}),
    )
    return builder.add_node_with_axes(
        f"Reduce{kind}", x, axes, 13 if kind == "Sum" else 18, keepdims=builder.choose_option(0, 1)
    )


def add_softmax(builder, x):
    return builder.add_node(
        builder.choose_option("Softmax", "Softmax", "LogSoftmax"), x, axis=builder.draw_axis(x)
    )


def add_transpose(builder, x):
    order = builder.rng.permutation(len(builder.get_shape(x))).tolist()
    return builder.add_node("Transpose", x, perm=order, is_exact=True)


def add_reshape(builder, x):
    match builder.choose_option("flatten", "unsqueeze", "computed", "zero"):
        case "flatten":
            return builder.add_node("Flatten", x, axis=builder.draw_axis(x), is_exact=True)
        case "unsqueeze":
            return builder.add_node_with_axes(
                "Unsqueeze", x, [builder.draw_axis(x)], 13, is_exact=True
            )
        case "zero":
            return builder.add_node(
                "Reshape",
                x,
                builder.add_int64_constant([0, -1, *[1][: builder.choose_option(0, 1)]]),
                is_exact=True,
            )
    size = builder.add_node(
        "Gather", builder.add_node("Shape", x), builder.add_int64_constant([builder.draw_axis(x)])
    )
    return builder.add_node(
        "Reshape",
        x,
        builder.add_node(
            "Concat",
            *(size, builder.add_int64_constant([-1]))[:: builder.choose_option(1, -1)],
            axis=0,
        ),
    )


def add_slice(builder, x):
    axis, step = builder.draw_axis(x), builder.choose_option(1, 1, 2, -1, -2)
    half = builder.add_node(
        "Div",
        builder.add_node(
            "Gather", builder.add_node("Shape", x), builder.add_int64_constant([axis])
        ),
        builder.add_int64_constant([2]),
    )
    limits = [
        builder.add_int64_constant([builder.draw_integer(-8, 8)]),
        half,
        builder.add_node("Neg", half),
        builder.add_int64_constant([2**62 * step // 2]),
    ]
    return builder.add_node(
        "Slice",
        x,
        builder.choose_option(*limits[:3]),
        builder.choose_option(*limits),
        builder.add_int64_constant([axis]),
        builder.add_int64_constant([step]),
    )


def add_pad(builder, x):
    mode = builder.choose_option("constant", "constant", "reflect", "edge")
    # Reflecting an axis of size 1 is undefined, and only some ONNX Runtime releases reject it.
    mode = "edge" if mode == "reflect" and min(builder.get_shape(x), default=0) < 2 else mode
    sizes = [
        builder.choose_option(0, 0, 1, -1 if mode == "constant" else 0)
        for _ in builder.get_shape(x) * 2
    ]
    return builder.add_node(
        "Pad",
        x,
        builder.add_int64_constant(sizes),
        builder.add_constant(builder.choose_option(0, 0, 1.5), "f4"),
        mode=mode,
    )


def add_concat(builder, x):
    others = [
        n for n in builder.list_float_tensors() if builder.get_shape(n) == builder.get_shape(x)
    ]
    return builder.add_node(
        "Concat", x, builder.choose_option(*others), axis=builder.draw_axis(x), is_exact=True
    )


def add_tile_or_expand(builder, x):
    if builder.choose_option(0, 1):
        return builder.add_node(
            "Tile",
            x,
            builder.add_int64_constant(
                [builder.choose_option(1, 1, 2) for _ in builder.get_shape(x)]
            ),
            is_exact=True,
        )
    return builder.add_node("Expand", builder.choose_operand(x), builder.add_node("Shape", x))


def add_gather(builder, x):
    axis = builder.draw_axis(x)
    size = builder.get_shape(x)[axis]
    indices = builder.rng.integers(-size, size, builder.choose_option((), (1,), (3,), (2, 2)))
    return builder.add_node(
        "Gather", x, builder.add_int64_constant(indices), axis=axis, is_exact=True
    )


def add_quantize_dequantize(builder, x):
    if x not in builder.exact_names:
        raise RejectedNodeError
    zero_point = builder.add_constant(
        builder.draw_integer(0, 100), builder.choose_option("int8", "uint8")
    )
    scale = builder.add_constant(builder.choose_option(1 / 8, 1 / 64), "f4")
    quantized = builder.add_node("QuantizeLinear", x, scale, zero_point, is_exact=True)
    return builder.add_node("DequantizeLinear", quantized, scale, zero_point, is_exact=True)


NODE_GENERATORS = (
    *(
        add_unary,
        add_unary,
        add_binary,
        add_binary,
        add_where,
        add_conv,
        add_conv,
        add_pool,
        add_normalization,
        add_matmul,
        add_reduction,
        add_softmax,
    ),
    *(
        add_transpose,
        add_transpose,
        add_reshape,
        add_slice,
        add_pad,
        add_concat,
        add_tile_or_expand,
        add_gather,
        add_quantize_dequantize,
    ),
)


def make_random_graph(seed):
    """Return a model for `seed`, its inputs by name, and ONNX Runtime's node-by-node results."""
    builder, results = RandomGraphBuilder(seed), ["x"]
    for _ in range(builder.draw_integer(4, 14)):
        x = builder.choose_option(
            results[-1], results[-1], results[-1], builder.choose_option(*results)
        )
        if builder.get_shape(x):
            with contextlib.suppress(RejectedNodeError):
                results.append(builder.choose_option(*NODE_GENERATORS)(builder, x))
    results.append(builder.add_node("Identity", results[-1]))
    outputs = list(dict.fromkeys([results[-1], builder.choose_option(*results[1:])]))
    model = make_onnx_model(
        builder.nodes, {"x": builder.declared_shape}, outputs, builder.weights, builder.opset
    )
    return model, {"x": builder.arrays["x"]}, [builder.arrays[name] for name in outputs]
