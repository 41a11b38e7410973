"""Families of the less common TFLite operators, in the form of `tflite_operators.py`."""

import numpy as np

from support.cases.tflite_operators import INT32, RELU, SAME, VALID, add_integer_input
from support.models.tflite_builder import FLOAT, TensorType, TfliteBuilder

_ADD, _MUL, _MINIMUM, _MAXIMUM = 1, 2, 3, 4
_INT8 = TensorType(np.int8, 0.5, 3)


def add_3d_convolutions(builder):
    results = []
    for padding, strides, dilations, kernel in [
        (SAME, (1, 1, 1), (1, 1, 1), (3, 3, 3)),
        (SAME, (2, 2, 3), (1, 1, 1), (3, 2, 3)),
        (VALID, (2, 2, 2), (1, 1, 1), (2, 2, 2)),
        (VALID, (3, 1, 2), (2, 2, 1), (2, 2, 1)),
    ]:
        options = {f"stride{axis}": size for axis, size in zip("DHW", strides, strict=True)}
        options |= {f"dilation{x}Factor": size for x, size in zip("DHW", dilations, strict=True)}
        options |= {"padding": padding, "fusedActivationFunction": RELU}
        weights, shape = builder.make_random_array(*kernel, 3, 4), [2, 7, 6, 5, 3]
        x, biases = builder.add_random_input(*shape), builder.make_random_array(7)
        y = builder.add_op("CONV_3D", x, weights, biases[:4], **options)
        results += [
            y,
            builder.add_op("CONV_3D_TRANSPOSE", shape, weights, y, biases[4:], **options),
        ]
    return results


def add_rare_elementwise_ops(builder):
    special = np.float32([0, -0.0, 1, -1, 0.3, -7, np.inf, -np.inf])
    y, x = (builder.add_input(grid.copy()) for grid in np.meshgrid(special, special))
    values, integers = builder.add_random_input(50), add_integer_input(builder, 3, 4)
    words = builder.add_random_input(3, 2, like=INT32)
    bytes_ = builder.add_op("BITCAST", words, out=TensorType(np.uint8))
    return [
        builder.add_op("ATAN2", y, x),
        builder.add_op("FAKE_QUANT", values, min=-0.9, max=1.3, numBits=4),
        builder.add_op("FAKE_QUANT", _add_whole_numbers(builder), min=0.0, max=14.0, numBits=3),
        builder.add_op("BUCKETIZE", values, out=INT32, boundaries=[-1, -0.2, 0, 0, 0.4, 2]),
        builder.add_op("BUCKETIZE", integers, out=INT32, boundaries=[-3, 0, 2, 5]),
        builder.add_op("BITCAST", values, out=INT32),
        bytes_,
        builder.add_op("BITCAST", bytes_, out=INT32),
        builder.add_op("BITCAST", words, out=TensorType(np.int64)),
        *(
            builder.add_op(f"STABLEHLO_{name}", values, builder.add_random_input(50))
            for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")
        ),
    ]


def _add_whole_numbers(builder):
    return builder.add_input(np.arange(-2, 17, dtype=np.float32))


def add_matrix_and_sequence_ops(builder):
    x, quantized = builder.add_random_input(3, 4, 5), builder.add_random_input(2, 3, like=_INT8)
    lengths, tall = builder.add_input(np.int32([3, 0, 1, 2, 3])), builder.add_random_input(5, 2)
    return [
        builder.add_op("MATRIX_DIAG", x),
        builder.add_op("MATRIX_DIAG", quantized, out=_INT8),
        builder.add_op("MATRIX_SET_DIAG", x, builder.add_random_input(3, 4)),
        builder.add_op("MATRIX_SET_DIAG", tall, builder.add_random_input(2)),
        builder.add_op("REVERSE_SEQUENCE", x, lengths, seqDim=0, batchDim=2),
        builder.add_op("REVERSE_SEQUENCE", x, [4, 2, 1], seqDim=1, batchDim=0),
    ]


def add_segment_ops(builder):
    x, integers = builder.add_random_input(2, 3, 4), add_integer_input(builder, 2, 3)
    ids = builder.add_input(np.int32([[0, 3, -1], [3, 1, 0]]))
    coordinates = builder.add_input(np.int32([[0, 0], [0, 2], [2, 1], [2, 3]]))
    weights, table = builder.add_random_input(4), builder.make_random_array(5, 3)
    queries = builder.add_input(np.int32([7, -9, 3, 20, 4, 11]))
    return [
        *(
            builder.add_op(f"UNSORTED_SEGMENT_{name}", data, ids, [5], out=like)
            for name in ("SUM", "PROD", "MAX", "MIN")
            for data, like in ((x, FLOAT), (integers, INT32))
        ),
        builder.add_op("SPARSE_TO_DENSE", coordinates, [3, 4], weights, -1.0, validateIndices=True),
        builder.add_op("SPARSE_TO_DENSE", builder.add_input(np.int32([4, 1])), [6], 2.0, 0.5),
        *(
            builder.add_op(
                "EMBEDDING_LOOKUP_SPARSE",
                *([1, 4, 0, 1], coordinates, [3, 4], weights, table),
                combiner=combiner,
            )
            for combiner in range(3)
        ),
        *builder.add_op(
            "HASHTABLE_LOOKUP",
            *(queries, [-2, 3, 5, 7, 11], table),
            out=[FLOAT, TensorType(np.uint8)],
        ),
    ]


def _add_reducer(builder, name):
    """Add a subgraph that applies `STABLEHLO_{name}`, or returns its second input if None."""
    body = TfliteBuilder(builder)
    operands = [body.add_random_input() for _ in range(2)]
    return body.set_outputs(body.add_op(f"STABLEHLO_{name}", *operands) if name else operands[1])


def add_window_ops(builder):
    x, window = builder.add_random_input(7, 6), np.int64([[2, 3], [2, 1], [2, 1]])
    padding = {"edgePaddingLow": [1, -2], "edgePaddingHigh": [-1, 3], "interiorPadding": [0, 2]}
    return [
        builder.add_op("DILATE", x, [2, 3], 1.5),
        builder.add_op("STABLEHLO_PAD", x, builder.add_random_input(1), **padding),
        *(
            builder.add_op("REDUCE_WINDOW", x, 0.5, *window, reduceFunction=function)
            for function in (_ADD, _MUL, _MINIMUM, _MAXIMUM)
        ),
        *(
            builder.add_op(
                "STABLEHLO_REDUCE_WINDOW",
                *(x, initial),
                windowDimensions=[3, 2],
                windowStrides=[2, 1],
                baseDilations=[1, 2],
                windowDilations=[1, 3],
                padding=[1, 2, 0, -1],
                bodySubgraphIndex=_add_reducer(builder, name).index,
            )
            for name, initial in (("ADD", 0.0), ("MAXIMUM", -9.0))
        ),
    ]


def add_stablehlo_indexing_ops(builder):
    x = builder.add_random_input(4, 5, 3)
    starts = builder.add_input(np.int32([[[0, 1], [2, 0], [9, 3]], [[1, 2], [3, 1], [0, 1]]]))
    return [
        builder.add_op(
            "STABLEHLO_GATHER",
            *(x, starts),
            out=TensorType(shape=(2, 3, 2, 2)),
            offsetDims=[2, 3],
            collapsedSliceDims=[0],
            startIndexMap=[1, 0],
            indexVectorDim=2,
            sliceSizes=[1, 2, 2],
        ),
        *(
            builder.add_op(
                "STABLEHLO_SCATTER",
                *(x, starts, builder.add_random_input(2, 3, 2, 3)),
                updateWindowDims=[2, 3],
                insertedWindowDims=[0],
                scatterDimsToOperandDims=[1, 0],
                indexVectorDim=2,
                updateComputationSubgraphIndex=_add_reducer(builder, name).index,
            )
            for name in ("ADD", "MAXIMUM", None)
        ),
    ]


def add_stateful_layers(builder):
    """Add SVDF and bidirectional RNN layers, with and without their optional inputs."""
    make_array, x = builder.make_random_array, builder.add_random_input(2, 5)
    results = [
        builder.add_op(
            "SVDF",
            *(x, make_array(6, 5), make_array(6, memory_size), bias),
            builder.add_variable(2, 6 * memory_size),
            rank=rank,
            fusedActivationFunction=activation,
        )
        for rank, memory_size, bias, activation in ((2, 3, make_array(3), RELU), (1, 1, None, 0))
    ]
    sequence, auxiliary = builder.add_random_input(2, 2, 5), builder.add_random_input(2, 2, 5)
    for is_merged, auxiliary_inputs in [
        (False, [None] * 3),
        (True, [auxiliary, None, None]),
        (False, [auxiliary, make_array(4, 5), make_array(4, 5)]),
    ]:
        forward, backward = (
            [make_array(4, 5), make_array(4, 4), make_array(4), builder.add_variable(2, 4)]
            for _ in range(2)
        )
        results += builder.add_op(
            "BIDIRECTIONAL_SEQUENCE_RNN",
            *(sequence, *forward, *backward, *auxiliary_inputs),
            out=[FLOAT] * (1 if is_merged else 2),
            timeMajor=is_merged,
            mergeOutputs=is_merged,
            fusedActivationFunction=4,
        )
    return results


def add_integer_svdf(builder):
    def add_weights(dtype, scale, *shape):
        return builder.add_constant(builder.make_random_array(*shape, dtype=dtype), scale)

    return [
        builder.add_op(
            "SVDF",
            builder.add_random_input(2, 5, like=TensorType(np.int8, 0.02, -5)),
            add_weights(np.int8, 0.01, 6, 5),
            add_weights(np.int16, 2e-5, 6, 3),
            builder.add_constant(np.int32([9e7, -4e7, 0]), 1e-8),
            builder.add_variable(2, 18, like=TensorType(np.int16, 5e-4)),
            out=TensorType(np.int8, 0.08, -10),
            rank=2,
            fusedActivationFunction=RELU,
        )
    ]


RARE_FAMILIES = (
    *(add_3d_convolutions, add_rare_elementwise_ops, add_matrix_and_sequence_ops, add_segment_ops),
    *(add_window_ops, add_stablehlo_indexing_ops, add_stateful_layers, add_integer_svdf),
)
