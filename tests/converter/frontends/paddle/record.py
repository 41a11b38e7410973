"""Builds small models in Paddle, and records their files and Paddle's results in an archive.

Paddle is too large a dependency for the tests. After a change here, run this with
`paddlepaddle==2.6.2`, which writes `program_desc.zip`, and with 3.3.1, which writes `pir.zip`.
"""

import tempfile
import zipfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn, static
from paddle.base import create_lod_tensor
from paddle.base.layer_helper import LayerHelper

RNG = np.random.default_rng(0)


class Model:
    """The input variables of the model being built, with the arrays and LoDs to feed."""

    def __init__(self):
        self.inputs, self.feeds, self.lods = [], {}, {}

    def add_input(self, array, dynamic_axes=(0,), lod=None):
        """Declare an input that is fed `array`, or a random array if `array` is a shape."""
        array = draw_array(array) if isinstance(array, tuple) else array
        name = f"in{len(self.inputs)}"
        shape = [-1 if axis in dynamic_axes else size for axis, size in enumerate(array.shape)]
        self.inputs.append(static.data(name, shape, array.dtype, len(lod or ())))
        self.feeds[name] = array
        self.lods.update({name: lod} if lod else {})
        return self.inputs[-1]


def draw_array(shape):
    return (RNG.integers(-64, 64, shape) / 37).astype(np.float32)


def make_parameter(array):
    """Return a float32 parameter of `array`, or of random values if `array` is a shape."""
    array = draw_array(array) / 2 if isinstance(array, tuple) else np.asarray(array, np.float32)
    return paddle.create_parameter(
        array.shape, "float32", default_initializer=nn.initializer.Assign(array)
    )


def append_operator(kind, outputs="Out", dtype="float32", **arguments):
    """Append an operator that has no Python API, and return the first of its `outputs`.

    Capitalized `arguments` are input slots, and the others are attributes.
    """
    helper = LayerHelper(kind)
    results = {slot: helper.create_variable_for_type_inference(dtype) for slot in outputs.split()}
    slots = {name: x for name, x in arguments.items() if name[0].isupper()}
    attributes = {name: x for name, x in arguments.items() if name not in slots}
    helper.append_op(type=kind, inputs=slots, outputs=results, attrs=attributes)
    return results[outputs.split()[0]]


def build_convolutions(model):
    x, nhwc_input = (
        model.add_input((2, 4, 6, 5), dynamic_axes=(0, 2, 3)),
        model.add_input((1, 5, 6, 4)),
    )
    filters, transposed_filters = make_parameter((2, 4, 3, 2)), make_parameter((4, 1, 3, 2))
    return [
        F.conv2d(x, filters, make_parameter((2,)), stride=2, padding=[1, 0, 2, 1]),
        F.conv2d(x, filters, stride=2, padding="SAME"),
        F.conv2d(x, filters, padding="SAME", dilation=2),
        F.conv2d(x, filters, padding="VALID", dilation=2),
        F.conv2d(x, make_parameter((4, 1, 3, 3)), padding=1, groups=4),
        F.conv2d(nhwc_input, filters, padding=1, data_format="NHWC"),
        F.conv1d(nhwc_input[0], make_parameter((2, 6, 3)), padding=1),
        F.conv2d_transpose(x, transposed_filters, stride=2, padding=[1, 0, 0, 1], output_padding=1),
        F.conv2d_transpose(x, transposed_filters, stride=[2, 3], groups=2, dilation=2),
        F.conv2d_transpose(x, transposed_filters, stride=2, output_size=[14, 10]),
        F.conv2d_transpose(x, transposed_filters, stride=2, padding="SAME"),
    ]


def build_pools(model):
    x, nhwc_input = model.add_input((1, 2, 7, 6)), model.add_input((1, 5, 6, 2))
    return [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 2, 2, ceil_mode=True),
        F.max_pool2d(x, 3, 2, "SAME"),
        F.max_pool2d(nhwc_input, 2, data_format="NHWC"),
        *(
            F.avg_pool2d(x, 3, 2, 1, ceil, exclusive)
            for ceil in (False, True)
            for exclusive in (False, True)
        ),
        F.avg_pool2d(x, 3, 1, [1, 0, 0, 1], exclusive=False),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, (3, 2)),
        F.adaptive_avg_pool2d(x, (1, 4)),
        F.adaptive_max_pool2d(x, (2, 3)),
    ]


def build_resizes(model):
    x = model.add_input((1, 1, 5, 4), dynamic_axes=(2, 3))
    modes = [
        {"mode": "nearest"},
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_mode": 1},
        {"mode": "bilinear", "align_corners": True},
    ]
    sizes = [{"size": [7, 3]}, {"scale_factor": 2}, {"scale_factor": [1.5, 0.7]}, {"size": [1, 6]}]
    results = [F.interpolate(x, **mode, **size) for mode in modes for size in sizes]
    return [*results, F.interpolate(x, size=paddle.shape(x)[2:] * 2, mode="bilinear")]


def build_activations(model):
    x, y = model.add_input((2, 3, 2, 2)), model.add_input((3, 1, 2), dynamic_axes=())
    unary = [
        *(F.relu, F.relu6, F.sigmoid, F.tanh, F.hardswish, F.hardsigmoid, F.swish, F.silu, F.gelu),
        *(F.elu, F.mish, F.softplus, F.leaky_relu, F.hardtanh, F.softmax, F.log_softmax),
        *(paddle.exp, paddle.abs, paddle.erf, paddle.floor, paddle.ceil, paddle.sin, paddle.square),
    ]
    binary = [paddle.add, paddle.subtract, paddle.multiply, paddle.maximum, paddle.minimum]
    positive = paddle.abs(y) + 1
    return [
        *(function(x * 4) for function in unary),
        *(function(x, y) for function in binary),
        *(
            function(positive)
            for function in (paddle.log, paddle.sqrt, paddle.rsqrt, paddle.reciprocal)
        ),
        *(x / positive, x % positive, paddle.pow(positive, x), positive**1.5),
        F.gelu(x, approximate=True),
        F.prelu(x, make_parameter((3,))),
        F.prelu(x, make_parameter((1,))),
        F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
        F.dropout(x, 0.3, training=False),
        paddle.clip(x, -0.5),
        paddle.scale(x, 2.0, 1.0, bias_after_scale=False),
        paddle.add_n([x, x * x, x]),
        paddle.where(paddle.logical_and(x > y, x <= 1), x, -x),
        (x * 9).astype("int32") // 4,
        x != paddle.floor(x),
    ]


def build_normalizations(model):
    x = model.add_input((2, 4, 3, 2))
    affine = {"weight": make_parameter((4,)), "bias": make_parameter((4,))}
    return [
        F.batch_norm(x, make_parameter((4,)), make_parameter([1, 2, 3, 0.5]), **affine),
        F.instance_norm(x, **affine),
        nn.GroupNorm(2, 4, weight_attr=nn.initializer.Assign(draw_array(4)))(x),
        F.layer_norm(x, [3, 2], make_parameter((6,)), make_parameter((6,))),
        F.normalize(x, axis=1),
        *(x.mean([1, -1]), x.sum(2, keepdim=True), x.max(0), x.min(), x.prod(-1), (x > 0).sum(1)),
        *(x.argmax(1), x.argmin(-1, keepdim=True, dtype="int32"), x.argmax(), x.cumsum(2)),
        *paddle.topk(x, 2, axis=1),
    ]


def build_shape_operators(model):
    x, ids = (
        model.add_input((2, 4, 3, 2), dynamic_axes=(0, 2)),
        model.add_input(np.array([3, 0, 1])),
    )
    size = paddle.shape(x)
    return [
        x.reshape([0, -1, 2]),
        x.reshape([size[0] * size[2], 8]),
        x.reshape([size[0], size[1] // 2, -1]),
        *(x.flatten(1, 2), x.unsqueeze([0, -1]).squeeze([0, 2]), x.transpose([3, 0, 2, 1])),
        *(paddle.concat([x, x], -2), paddle.stack([x, -x], 1), *paddle.split(x, 2, 1)),
        *paddle.split(x, [1, -1], 1),
        *paddle.unbind(x, 3),
        *paddle.unstack(x, 3),
        *(x[:, 1:3, :, -1], x[:, ::2], x[0, :, 1:]),
        paddle.strided_slice(x, [1, 2], [3, -1], [0, -3], [-2, -1]),
        *(x[:, ::-1], paddle.flip(x, [1, -2]), paddle.strided_slice(x, [1], [2], [-1], [-1])),
        *(paddle.gather(x, ids, 1), paddle.index_select(x, ids, 1)),
        *(x[:, :1].expand([1, -1, 2, -1, -1]), paddle.tile(x, [2, 1])),
        paddle.full([size[0], 2], 1.5) + paddle.ones_like(x)[:, 0, 0],
        paddle.arange(1, size[2] * 2, 2),
        paddle.assign(np.array([[1, 2, 3]])) * ids,
        F.pad(x, [0, 0, 1, 0, 0, 1, 0, 0], value=2.0),
        *(
            F.pad(x, [1, 0, 1, 2], mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        *(F.pixel_shuffle(x, 2), F.embedding(ids, make_parameter((5, 2)), padding_idx=1)),
        F.linear(x, make_parameter((2, 3)), make_parameter((3,))),
        paddle.matmul(x, x, transpose_y=True),
        paddle.bmm(x[0].transpose([0, 2, 1]), x[1]),
    ]


def build_recurrent_layers(model):
    x, lengths = (
        model.add_input((3, 4, 2), dynamic_axes=(0, 1)),
        model.add_input(np.array([4, 1, 3])),
    )
    layers = [
        nn.LSTM(2, 3, 2, "bidirect"),
        nn.GRU(2, 3, 2, "bidirect"),
        nn.SimpleRNN(2, 3, activation="relu"),
    ]
    for layer in layers:
        layer.eval()
    results = [
        layer(x, sequence_length=lengths_input)
        for layer in layers
        for lengths_input in (None, lengths)
    ]
    return paddle.utils.flatten(results)


def build_encoder(model):
    layer = nn.TransformerEncoderLayer(4, 2, 6, activation="gelu")
    layer.eval()
    return [layer(model.add_input((2, 5, 4), dynamic_axes=(0, 1)))]


def build_sequences(model):
    ids = model.add_input(RNG.integers(0, 9, (9, 1)), lod=[[0, 4, 5, 9]])
    state, nested = model.add_input((3, 3)), model.add_input((6, 2), lod=[[0, 2, 3], [0, 1, 4, 6]])
    embeddings = append_operator("lookup_table", Ids=ids, W=make_parameter((9, 4)), padding_idx=2)

    def project_embeddings(size):
        return append_operator("mul", X=embeddings, Y=make_parameter((4, size)))

    def append_gru(**options):
        outputs = "Hidden BatchGate BatchHidden BatchResetHiddenPrev"
        return append_operator(
            "gru",
            outputs,
            Input=project_embeddings(9),
            Weight=make_parameter((3, 9)),
            is_test=True,
            **options,
        )

    def append_lstm(bias_count, **options):
        parameters = {"Weight": make_parameter((3, 12)), "Bias": make_parameter((1, bias_count))}
        outputs = "Hidden Cell BatchGate BatchCellPreAct"
        return append_operator(
            "lstm", outputs, Input=project_embeddings(12), is_test=True, **parameters, **options
        )

    def append_sequence_pool(x, kind):
        return append_operator("sequence_pool", "Out MaxIndex", X=x, pooltype=kind, is_test=True)

    def append_crf_decoding(scores, **slots):
        return append_operator(
            "crf_decoding",
            "ViterbiPath",
            "int64",
            Emission=scores,
            Transition=make_parameter((7, 5)),
            **slots,
        )

    return [
        append_gru(Bias=make_parameter((1, 9)), is_reverse=True),
        append_gru(H0=state, origin_mode=True, activation="relu"),
        append_lstm(21),
        append_lstm(12, use_peepholes=False, is_reverse=True, H0=state, C0=state * 2),
        append_lstm(21, cell_activation="relu", candidate_activation="sigmoid"),
        *(
            append_sequence_pool(embeddings, kind)
            for kind in ("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")
        ),
        append_sequence_pool(nested, "SUM"),
        append_sequence_pool(append_sequence_pool(nested, "MAX"), "AVERAGE"),
        append_crf_decoding(project_embeddings(5)),
        append_operator("lod_reset", X=model.add_input((9, 2)), Y=embeddings, append=False),
        append_crf_decoding(
            model.add_input((3, 4, 5)), Length=model.add_input(np.array([[4], [1], [3]]))
        ),
    ]


def build_legacy_operators(model):
    x = model.add_input((2, 4, 3, 2))
    image = {"X": x, "align_corners": False}
    return [
        append_operator("elementwise_add", X=x, Y=make_parameter((4, 3)), axis=1),
        append_operator("elementwise_sub", X=make_parameter((4,)), Y=x, axis=1),
        append_operator("mul", X=x, Y=make_parameter((6, 2)), x_num_col_dims=2),
        append_operator(
            "fc",
            Input=x,
            W=make_parameter((24, 2)),
            Bias=make_parameter((2,)),
            activation_type="relu",
        ),
        append_operator("matmul", X=x, Y=x, transpose_X=True, alpha=0.5),
        append_operator("flatten2", "Out XShape", X=x, axis=2),
        append_operator(
            "affine_channel",
            X=x,
            Scale=make_parameter((4,)),
            Bias=make_parameter((4,)),
            data_layout="NCHW",
        ),
        append_operator("shuffle_channel", X=x, group=2),
        append_operator("expand", X=x, expand_times=[1, 1, 2, 1]),
        append_operator("pool2d", X=x, pooling_type="avg", ksize=[1, 1], global_pooling=True),
        append_operator("nearest_interp", **image, scale=1.5, interp_method="nearest"),
        append_operator("nearest_interp_v2", X=x, out_h=5, out_w=3, interp_method="nearest"),
        append_operator("bilinear_interp", **image, scale=1.5, align_mode=0),
    ]


def build_quantized_layers(model):
    x, rows = model.add_input((1, 3, 4, 4)), model.add_input((2, 6))

    def draw_integer_weights(*shape):
        return make_parameter(RNG.integers(-127, 128, shape))

    def append_linear_quantization(kind, x, scale, axis=-1, **options):
        zero_points = make_parameter(np.zeros(len(scale)))
        return append_operator(
            f"{kind}_linear",
            "Y",
            X=x,
            Scale=make_parameter(scale),
            ZeroPoint=zero_points,
            quant_axis=axis,
            **options,
        )

    def quantize_and_dequantize(x, **options):
        return append_linear_quantization(
            "dequantize",
            append_linear_quantization("quantize", x, [1.3], **options),
            [1.3],
            **options,
        )

    def append_fake_quantize(x, kind="moving_average_abs_max"):
        return append_operator(
            f"fake_quantize_{kind}",
            "Out OutScale",
            X=x,
            InScale=make_parameter([1.3]),
            is_test=True,
        )

    def append_abs_max_quantize(kind, x, **options):
        return append_operator(
            f"fake_{kind}quantize_dequantize_abs_max", "Out OutScale", X=x, **options
        )

    def append_channel_dequantize(y, *scales, **options):
        scale_parameters = [make_parameter(scale) for scale in scales]
        bit_counts = [8] * len(scales)
        return append_operator(
            "fake_channel_wise_dequantize_max_abs",
            X=y,
            Scales=scale_parameters,
            quant_bits=bit_counts,
            **options,
        )

    product = append_operator("mul", X=append_fake_quantize(rows), Y=draw_integer_weights(6, 3))
    return [
        F.conv2d(
            quantize_and_dequantize(x),
            append_linear_quantization(
                "dequantize", draw_integer_weights(2, 3, 3, 3), [0.5, 0.7], 0
            ),
            padding=1,
        ),
        paddle.matmul(
            quantize_and_dequantize(rows),
            append_linear_quantization("dequantize", draw_integer_weights(6, 2), [0.5, 0.7], 1),
        ),
        append_channel_dequantize(
            F.conv2d(append_fake_quantize(x, "range_abs_max"), draw_integer_weights(2, 3, 1, 1)),
            [0.5, 0.7],
            [1.3],
        ),
        append_channel_dequantize(product, [0.5, 0.7, 0.2], [1.3], quant_axis=1),
        append_operator(
            "fake_dequantize_max_abs",
            X=product,
            Scale=make_parameter([1.3]),
            max_range=127 * 127 / 0.5,
        ),
        F.conv2d(
            append_fake_quantize(x, "dequantize_moving_average_abs_max"),
            append_abs_max_quantize("channel_wise_", make_parameter((2, 3, 1, 1))),
        ),
        append_abs_max_quantize("", make_parameter((6,))) * rows,
        append_channel_dequantize(draw_integer_weights(2, 6), [0.5, 0.7]) * rows,
        quantize_and_dequantize(rows, bit_length=4),
        quantize_and_dequantize(rows, round_type=1),
        quantize_and_dequantize(rows, only_observer=True),
        append_linear_quantization("quantize", rows, [1.3]),
        append_fake_quantize(rows) + 0.5,
    ]


# Each key is the model's directory in the archive. The order determines the random draws.
COMMON_MODELS = {
    "convolutions": build_convolutions,
    "pools": build_pools,
    "resizes": build_resizes,
    "activations": build_activations,
    "normalizations": build_normalizations,
    "shapes": build_shape_operators,
    "recurrent": build_recurrent_layers,
    "encoder": build_encoder,
}
PROGRAM_DESC_MODELS = {
    "sequences": build_sequences,
    "old_forms": build_legacy_operators,
    "quantized": build_quantized_layers,
}
IS_PIR = paddle.__version__ >= "3"


def strip_call_stacks(path):
    """Remove the Python stack, which has local paths, from each operator in the file `path`."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for attribute in (a for op in program.blocks[0].ops for a in op.attrs):
        if attribute.name == "op_callstack":
            del attribute.strings[:]
    path.write_bytes(program.SerializeToString())


def record_model(build_outputs, directory):
    """Save the model that `build_outputs` builds in `directory`, with Paddle's results."""
    paddle.seed(0)
    model, program, startup = Model(), static.Program(), static.Program()
    with paddle.utils.unique_name.guard(), static.program_guard(program, startup):
        outputs = build_outputs(model)
    executor, feeds = static.Executor(paddle.CPUPlace()), dict(model.feeds)
    executor.run(startup)
    for name, lod in model.lods.items():
        lengths = [np.diff(level).tolist() for level in lod]
        feeds[name] = create_lod_tensor(feeds[name], lengths, paddle.CPUPlace())
    static.save_inference_model(
        str(directory / "m"), model.inputs, outputs, executor, program=program, clip_extra=False
    )
    if not IS_PIR:
        strip_call_stacks(directory / "m.pdmodel")
    saved_program, _, fetches = static.load_inference_model(str(directory / "m"), executor)
    results = executor.run(saved_program, feeds, fetches, return_numpy=False)
    arrays = {**model.feeds, **{f"out{index}": np.array(x) for index, x in enumerate(results)}}
    lods = {**model.lods, **{f"out{index}": x.lod() for index, x in enumerate(results)}}
    arrays |= {f"{name}.{i}": level for name, lod in lods.items() for i, level in enumerate(lod)}
    np.savez(directory / "expected.npz", **arrays)


def main():
    paddle.enable_static()
    path = Path(__file__).with_name("pir.zip" if IS_PIR else "program_desc.zip")
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        zipfile.ZipFile(path, "w") as archive,
    ):
        models = COMMON_MODELS if IS_PIR else COMMON_MODELS | PROGRAM_DESC_MODELS
        for name, build_outputs in models.items():
            record_model(build_outputs, Path(temporary_directory, name))
        for file in sorted(Path(temporary_directory).glob("*/*")):
            entry = zipfile.ZipInfo(str(file.relative_to(temporary_directory)))
            archive.writestr(entry, file.read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
