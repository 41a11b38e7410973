"""Small TFLite models with state, subgraphs, custom operators, encoded weights and metadata."""

import io
import struct
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from support.harness.litert import serialize_tflite
from support.models.tflite_builder import TensorType, TfliteBuilder

BATCH_SIZE, SEQUENCE_LENGTH, INPUT_SIZE, HIDDEN_SIZE = 2, 5, 3, 6
BOX_COUNT, CLASS_COUNT = 150, 5
TANH, INT = 4, TensorType(np.int32)
UNIT_STRIDES = {"strideH": 1, "strideW": 1}
# By quantization scheme: the activation type, bias type, zero point and a factor for all scales.
QUANTIZATION_SCHEMES = {
    "int8": (np.int8, np.int32, -7, 1.0),
    "uint8": (np.uint8, np.int32, 121, 1.0),
    "16x8": (np.int16, np.int64, 0, 1 / 256),
}


def _make_lstm_weights(builder, coupled=False, peepholes=False):
    """Return the 17 constant inputs of one LSTM direction. A `coupled` cell has no input gate."""

    def make_gate_tensors(count, *shape):
        return [
            None if coupled and not gate else builder.make_random_array(*shape) / 2
            for gate in range(count)
        ]

    peephole_weights = make_gate_tensors(3, HIDDEN_SIZE) if peepholes else [None] * 3
    weights = [
        *make_gate_tensors(4, HIDDEN_SIZE, INPUT_SIZE),
        *make_gate_tensors(4, HIDDEN_SIZE, HIDDEN_SIZE),
    ]
    return [*weights, *peephole_weights, *make_gate_tensors(4, HIDDEN_SIZE), None, None]


def _add_state_variables(builder, count=2):
    return [builder.add_variable(BATCH_SIZE, HIDDEN_SIZE) for _ in range(count)]


def build_counted_loop(is_start_input):
    """Build a WHILE loop that reduces the rows of a matrix, like an unfused recurrent layer.

    The trip count is constant unless `is_start_input`.
    """
    builder = TfliteBuilder()
    condition_builder, body = TfliteBuilder(builder), TfliteBuilder(builder)
    counter = condition_builder.add_random_input(like=INT)
    condition_builder.add_random_input(3)
    condition_builder.add_random_input(4, 3)
    condition_builder.set_outputs(
        condition_builder.add_op("LESS", counter, 4, out=TensorType(bool))
    )
    counter = body.add_random_input(like=INT)
    total = body.add_random_input(3)
    rows = body.add_random_input(4, 3)
    row = body.add_op("GATHER", rows, counter, axis=0)
    new_total = body.add_op("TANH", body.add_op("ADD", total, row, fusedActivationFunction=0))
    body.set_outputs(
        [body.add_op("ADD", counter, 1, out=INT, fusedActivationFunction=0), new_total, rows]
    )
    subgraphs = {"condSubgraphIndex": condition_builder.index, "bodySubgraphIndex": body.index}
    out = [INT, TensorType(), TensorType()]
    start_value = builder.add_input(np.array(1, np.int32)) if is_start_input else 0
    return builder.set_outputs(
        builder.add_op(
            "WHILE",
            start_value,
            builder.add_random_input(3),
            builder.add_random_input(4, 3),
            out=out,
            **subgraphs,
        )
    )


def build_lstm(cell_options, options):
    """Build a sequence LSTM with the builtin `options` and the gates of `cell_options`."""
    builder = TfliteBuilder()
    if options.get("timeMajor"):
        x = builder.add_random_input(SEQUENCE_LENGTH, BATCH_SIZE, INPUT_SIZE)
    else:
        x = builder.add_random_input(BATCH_SIZE, SEQUENCE_LENGTH, INPUT_SIZE)
    operands = [
        x,
        *_make_lstm_weights(builder, **cell_options),
        *_add_state_variables(builder),
        *[None] * 4,
    ]
    return builder.set_outputs(builder.add_op("UNIDIRECTIONAL_SEQUENCE_LSTM", *operands, **options))


def build_recurrent_cells():
    """Build a model with an LSTM cell, an RNN cell and a sequence RNN."""
    builder = TfliteBuilder()
    x, tanh = builder.add_random_input(BATCH_SIZE, INPUT_SIZE), {"fusedActivationFunction": TANH}
    rnn = (
        builder.make_random_array(HIDDEN_SIZE, INPUT_SIZE),
        builder.make_random_array(HIDDEN_SIZE, HIDDEN_SIZE) / 2,
        builder.make_random_array(HIDDEN_SIZE),
    )
    sequences = builder.add_random_input(BATCH_SIZE, SEQUENCE_LENGTH, INPUT_SIZE)
    outputs = [
        builder.add_op(
            "LSTM", x, *_make_lstm_weights(builder), *_add_state_variables(builder), **tanh
        ),
        builder.add_op("RNN", x, *rnn, *_add_state_variables(builder, 1), **tanh),
        builder.add_op(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            sequences,
            *rnn,
            *_add_state_variables(builder, 1),
            **tanh,
        ),
    ]
    return builder.set_outputs(outputs)


def build_bidirectional_lstm(merged):
    """Build a bidirectional LSTM, whose two outputs are concatenated if `merged`."""
    builder = TfliteBuilder()
    operands = [
        builder.add_random_input(SEQUENCE_LENGTH, BATCH_SIZE, INPUT_SIZE),
        *_make_lstm_weights(builder),
        *_make_lstm_weights(builder),
        *_add_state_variables(builder, 4),
    ]
    options = {"fusedActivationFunction": TANH, "mergeOutputs": merged}
    out = [TensorType()] * (1 if merged else 2)
    builder.set_outputs(
        builder.add_op("BIDIRECTIONAL_SEQUENCE_LSTM", *operands, *[None] * 9, out=out, **options)
    )
    return builder


def build_delay_line(like):
    """Build a model that delays its input of type `like` through two resource variables."""
    builder, resource = TfliteBuilder(), TensorType("resource")
    initializer = TfliteBuilder(builder)

    def add_handle(subgraph_builder, name):
        return subgraph_builder.add_op("VAR_HANDLE", out=resource, container="", sharedName=name)

    for name in "ab":
        initial_value = initializer.add_constant(
            initializer.make_random_array(1, 3, dtype=like.dtype), *like[1:3]
        )
        initializer.add_op("ASSIGN_VARIABLE", add_handle(initializer, name), initial_value, out=[])
    initializer.set_outputs([])
    builder.add_op("CALL_ONCE", out=[], initSubgraphIndex=initializer.index)
    a, b = (add_handle(builder, name) for name in "ab")
    newer, older = (
        builder.add_op("READ_VARIABLE", x, out=like._replace(shape=(1, 3))) for x in (a, b)
    )
    x = builder.add_random_input(1, 3, like=like)
    builder.add_op("ASSIGN_VARIABLE", a, x, out=[])
    builder.add_op("ASSIGN_VARIABLE", b, newer, out=[])
    builder.set_outputs([builder.add_op("CONCATENATION", older, newer, x, out=like, axis=0), older])
    return builder


def build_conditional(condition, is_condition_input):
    """Build an IF on `condition`, which is a constant unless `is_condition_input`."""
    builder = TfliteBuilder()
    then_branch, else_branch = (
        subgraph_builder.set_outputs(
            subgraph_builder.add_op(kind, subgraph_builder.add_random_input(3))
        )
        for subgraph_builder, kind in (
            (TfliteBuilder(builder), "EXP"),
            (TfliteBuilder(builder), "NEG"),
        )
    )
    subgraph_indices = {
        "thenSubgraphIndex": then_branch.index,
        "elseSubgraphIndex": else_branch.index,
    }
    condition_tensor = (
        builder.add_input(np.array([condition])) if is_condition_input else [condition]
    )
    return builder.set_outputs(
        builder.add_op("IF", condition_tensor, builder.add_random_input(3), **subgraph_indices)
    )


def build_composite():
    """Build a composite operator whose decomposition squares its input."""
    builder = TfliteBuilder()
    decomposition = TfliteBuilder(builder)
    decomposition.set_outputs(decomposition.add_op("SQUARE", decomposition.add_random_input(3)))
    options = {
        "name": "test.square",
        "decompositionSubgraphIndex": decomposition.index,
        "version": 1,
    }
    builder.set_outputs(
        builder.add_op(
            "STABLEHLO_COMPOSITE",
            builder.add_random_input(3),
            compositeAttributes=[0, 0, 1],
            **options,
        )
    )
    return builder


def build_detection_postprocess(regular, threshold, background, dtype):
    """Build an SSD post-process on `dtype`, with per-class suppression if `regular`.

    `threshold` is the minimum score, and `background` the number of background classes.
    """
    builder = TfliteBuilder()
    anchors = builder.random.uniform(0.2, 0.6, (BOX_COUNT, 4))
    scores = builder.random.random((1, BOX_COUNT, CLASS_COUNT))
    if dtype == np.uint8:
        offsets = builder.add_random_input(1, BOX_COUNT, 4, like=TensorType(dtype, 0.02, 128))
        scores = builder.add_input((scores * 256).astype(dtype), 1 / 256)
        anchors = builder.add_constant((anchors * 200).astype(dtype), 1 / 200)
    else:
        offsets = builder.add_random_input(1, BOX_COUNT, 6)
        scores = builder.add_input(scores.astype(dtype))
        anchors = anchors.astype(dtype)
    options = {"max_detections": 20, "max_classes_per_detection": 1, "detections_per_class": 5}
    options |= {"use_regular_nms": regular, "num_classes": CLASS_COUNT - background}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    custom, out = flexbuffers.Dumps(options), [TensorType()] * 4
    builder.set_outputs(
        builder.add_op(
            "TFLite_Detection_PostProcess", offsets, scores, anchors, out=out, custom=custom
        )
    )
    return builder


def build_nms(threshold):
    """Build both versions of the builtin non-maximum suppression, with the score `threshold`."""
    builder = TfliteBuilder()
    operands = (
        builder.add_random_input(BOX_COUNT, 4),
        builder.add_random_input(BOX_COUNT),
        30,
        0.3,
        threshold,
    )
    outputs = [
        *builder.add_op("NON_MAX_SUPPRESSION_V4", *operands, out=[INT, INT]),
        *builder.add_op("NON_MAX_SUPPRESSION_V5", *operands, 0.0, out=[INT, TensorType(), INT]),
    ]
    return builder.set_outputs(outputs)


def build_mediapipe_transposed_conv(padding, shape):
    """Build MediaPipe's transposed convolution, with the mode `padding` and the output `shape`."""
    builder = TfliteBuilder()
    operands = (
        builder.add_random_input(1, 4, 5, 3),
        builder.make_random_array(2, 4, 5, 3),
        builder.make_random_array(2),
    )
    custom = struct.pack("<3i", padding, 3, 2)
    builder.set_outputs(
        builder.add_op(
            "Convolution2DTransposeBias", *operands, out=TensorType(shape=shape), custom=custom
        )
    )
    return builder


def build_quantized_operators(form):
    """Build one of each common operator, in the quantization scheme `form`."""
    builder, (dtype, bias_dtype, zero_point, scale_factor) = (
        TfliteBuilder(),
        QUANTIZATION_SCHEMES[form],
    )
    input_type = TensorType(dtype, 0.02 * scale_factor, zero_point)
    output_type = TensorType(dtype, 0.07 * scale_factor, zero_point)
    x = builder.add_random_input(1, 6, 5, 4, like=input_type)
    y = builder.add_random_input(1, 6, 5, 4, like=output_type)

    def add_weights_and_bias(*shape, axis=0, per_channel=form != "uint8"):
        scale = builder.random.uniform(0.001, 0.003, shape[axis] if per_channel else 1).astype("f")
        quantized_values = builder.make_random_array(
            *shape, dtype=np.uint8 if form == "uint8" else np.int8
        )
        bias = builder.random.integers(
            -2000 / scale_factor, 2000 / scale_factor, shape[axis]
        ).astype(bias_dtype)
        return (
            builder.add_constant(quantized_values, scale, 130 if form == "uint8" else 0, axis),
            builder.add_constant(bias, scale * np.float32(input_type.scale)),
        )

    transposed_weights, transposed_bias = add_weights_and_bias(3, 3, 3, 4)
    outputs = [
        builder.add_op(
            "CONV_2D",
            x,
            *add_weights_and_bias(5, 3, 3, 4),
            out=output_type,
            fusedActivationFunction=3,
            **UNIT_STRIDES,
        ),
        builder.add_op(
            "DEPTHWISE_CONV_2D",
            x,
            *add_weights_and_bias(1, 3, 3, 8, axis=3),
            out=output_type,
            **UNIT_STRIDES,
        ),
        builder.add_op(
            "FULLY_CONNECTED",
            x,
            *add_weights_and_bias(7, 20, per_channel=False),
            out=output_type,
            keepNumDims=0,
        ),
        builder.add_op(
            "TRANSPOSE_CONV",
            [1, 12, 10, 3],
            transposed_weights,
            x,
            transposed_bias,
            out=output_type,
            strideH=2,
            strideW=2,
        ),
        builder.add_op("MUL", x, y, out=output_type, fusedActivationFunction=0),
        builder.add_op("ADD", x, y, out=output_type, potScaleInt16=False),
        builder.add_op(
            "AVERAGE_POOL_2D", x, out=input_type, filterHeight=3, filterWidth=2, **UNIT_STRIDES
        ),
        builder.add_op("MEAN", x, [1, 2], out=input_type, keepDims=True),
        builder.add_op("RESIZE_BILINEAR", x, [12, 10], out=input_type, halfPixelCenters=True),
        builder.add_op(
            "RESIZE_NEAREST_NEIGHBOR", x, [12, 10], out=input_type, halfPixelCenters=True
        ),
        builder.add_op("PAD", x, [[0, 0], [1, 1], [0, 2], [0, 0]], out=input_type),
        builder.add_op("GATHER", x, [2, 0], out=input_type, axis=1),
        builder.add_op("LEAKY_RELU", x, out=output_type, alpha=0.25),
        builder.add_op("QUANTIZE", builder.add_random_input(40), out=input_type),
        builder.add_op("QUANTIZE", x, out=output_type),
        builder.add_op("DEQUANTIZE", x),
    ]
    return builder.set_outputs(outputs)


def build_int4_layer():
    """Build a fully connected layer with an odd number of int4 weights."""
    builder = TfliteBuilder()
    quantized_values = builder.random.integers(-7, 8, 3 * 7).astype(np.int8)
    nibbles = np.append(quantized_values, np.int8(0)).view(np.uint8) & 15
    weights = builder.add_tensor(
        TensorType("int4", 0.1, shape=(3, 7)), nibbles[::2] | nibbles[1::2] << 4
    )
    x = builder.add_random_input(2, 7, like=TensorType(np.int8, 0.02))
    out = TensorType(np.int8, 0.05)
    return builder.set_outputs(
        builder.add_op("FULLY_CONNECTED", x, weights, None, out=out, keepNumDims=False)
    )


def build_sparse_product(block):
    """Build a product with a CSR constant, whose block shape is `block` unless that is None."""
    builder = TfliteBuilder()
    rows, columns = block or (1, 1)
    is_stored = builder.random.random((4 // rows, 6 // columns)) < 0.6
    segments = np.append(0, np.cumsum(is_stored.sum(1)))
    levels = [
        schema.DimensionMetadataT(denseSize=len(is_stored)),
        schema.DimensionMetadataT(
            format=schema.DimensionType.SPARSE_CSR,
            arraySegmentsType=schema.SparseIndexVector.Int32Vector,
            arraySegments=schema.Int32VectorT(segments.tolist()),
            arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
            arrayIndices=schema.Uint8VectorT(np.nonzero(is_stored)[1].tolist()),
        ),
        *(schema.DimensionMetadataT(denseSize=size) for size in block or ()),
    ]
    sparse = builder.add_tensor(
        TensorType(shape=(4, 6)), builder.make_random_array(is_stored.sum(), rows, columns)
    )
    order = list(range(len(levels)))
    builder[sparse].sparsity = schema.SparsityParametersT(order, block and [0, 1], levels)
    dense = builder.add_op("DENSIFY", sparse)
    return builder.set_outputs(
        builder.add_op("MUL", builder.add_random_input(4, 6), dense, fusedActivationFunction=0)
    )


def make_labeled_classifier(labels, method=zipfile.ZIP_DEFLATED):
    """Return the bytes of a classifier with a normalization, and `labels` zipped by `method`."""
    flatbuffer, builder, archive = flatbuffers.Builder(), TfliteBuilder(), io.BytesIO()

    def add_table(offsets, kinds=()):
        flatbuffer.StartObject(7)
        for field, offset in offsets.items():
            flatbuffer.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, kind in kinds:
            flatbuffer.PrependUint8Slot(field, kind, 0)
        return flatbuffer.EndObject()

    def add_singleton_vector(item):
        flatbuffer.StartVector(4, 1, 4)
        flatbuffer.PrependUOffsetTRelative(item)
        return flatbuffer.EndVector()

    normalization = add_table(
        dict.fromkeys((0, 1), flatbuffer.CreateNumpyVector(np.float32([127.5])))
    )
    input_metadata = add_table({4: add_singleton_vector(add_table({1: normalization}, [(0, 1)]))})
    output_metadata = add_table(
        {6: add_singleton_vector(add_table({0: flatbuffer.CreateString("labels.txt")}, [(2, 2)]))}
    )
    flatbuffer.Finish(
        add_table(
            {
                3: add_singleton_vector(
                    add_table(
                        {
                            2: add_singleton_vector(input_metadata),
                            3: add_singleton_vector(output_metadata),
                        }
                    )
                )
            }
        )
    )
    builder.set_outputs(
        builder.add_op("MEAN", builder.add_random_input(1, 2, 2, 3), [1, 2], keepDims=False)
    )
    builder.model.metadata = [schema.MetadataT("TFLITE_METADATA", len(builder.model.buffers))]
    builder.model.buffers.append(schema.BufferT(np.frombuffer(flatbuffer.Output(), np.uint8)))
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(zipfile.ZipInfo("labels.txt"), labels, method)
    return serialize_tflite(builder.model) + archive.getvalue()


def build_audio_convolution(default_sample_count):
    """Build a convolution of width 4 on masked samples, with all input dimensions resizable."""
    builder = TfliteBuilder()
    inputs = samples, mask, gains = (
        *(builder.add_random_input(1, default_sample_count) for _ in "sm"),
        builder.add_random_input(1, 3),
    )
    for tensor in inputs:
        builder[tensor].shapeSignature = [-1, -1]
    masked = builder.add_op("MUL", samples, mask, fusedActivationFunction=0)
    image = builder.add_op("EXPAND_DIMS", builder.add_op("EXPAND_DIMS", masked, 1), 3)
    random = np.random.default_rng(0)
    weights, bias = random.standard_normal((2, 1, 4, 1), "f"), random.standard_normal(2, "f")
    return builder.set_outputs(
        [
            builder.add_op("CONV_2D", image, weights, bias, padding=1, **UNIT_STRIDES),
            builder.add_op("NEG", gains),
        ]
    )
