"""Validation of the count, ranks and types of an operator's operands, before it is lowered.

The specs state only what a lowering relies on; the shape rules of the core operators check the
rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.value import Value
from lite.limits import MAX_RANK

_UNLIMITED = 2**31


@dataclass(frozen=True)
class OperandSpec:
    """The constraints on one input.

    `is_real` requires a float or quantized type, `is_numeric` any type but bool, and `is_filter` a
    static, nonempty shape.
    """

    min_rank: int = 0
    max_rank: int = MAX_RANK
    is_real: bool = False
    is_numeric: bool = False
    is_filter: bool = False
    is_optional: bool = False


@dataclass(frozen=True)
class OperatorSpec:
    """The constraints on an operator. If `is_variadic`, the last of `inputs` may repeat."""

    inputs: tuple[OperandSpec, ...]
    min_outputs: int = 1
    max_outputs: int = 1
    is_variadic: bool = False


_ANY, _OPTIONAL, _REAL = OperandSpec(), OperandSpec(is_optional=True), OperandSpec(is_real=True)
_NON_SCALAR, _MATRICES = OperandSpec(min_rank=1), OperandSpec(min_rank=2)
_VECTOR, _MATRIX, _RANK_3, _IMAGE = (OperandSpec(rank, rank) for rank in (1, 2, 3, 4))
_WEIGHT_MATRIX, _FILTER = (OperandSpec(rank, rank, is_filter=True) for rank in (2, 4))
_REAL_IMAGE, _BIAS = OperandSpec(4, 4, is_real=True), OperandSpec(1, 1, is_optional=True)
_VOLUME, _VOLUME_FILTER = OperandSpec(5, 5, is_real=True), OperandSpec(5, 5, is_filter=True)
_NUMERIC = OperandSpec(min_rank=1, is_numeric=True)

# Each key lists the operators that share a spec.
_SPECS_BY_GROUP = {
    "VAR_HANDLE": OperatorSpec(()),
    "CALL_ONCE": OperatorSpec((), 0, 0),
    "ASSIGN_VARIABLE": OperatorSpec((_ANY, _ANY), 0, 0),
    "IF WHILE": OperatorSpec((_ANY, _OPTIONAL), 0, _UNLIMITED, is_variadic=True),
    "STABLEHLO_COMPOSITE": OperatorSpec((_OPTIONAL,), 0, _UNLIMITED, is_variadic=True),
    """ABS CAST CEIL COMPLEX_ABS COS DENSIFY DEQUANTIZE EXP FLOOR HARD_SWISH IMAG LOG LOGICAL_NOT
    LOGISTIC NEG QUANTIZE RANK READ_VARIABLE REAL RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SHAPE
    SIGN SIN SQRT SQUARE SQUEEZE TANH ZEROS_LIKE""": OperatorSpec((_ANY,)),
    "ELU GELU LEAKY_RELU RSQRT": OperatorSpec((_REAL,)),
    "L2_NORMALIZATION LOG_SOFTMAX SOFTMAX": OperatorSpec((OperandSpec(1, is_real=True),)),
    """ADD ARG_MAX ARG_MIN BITWISE_XOR BROADCAST_ARGS BROADCAST_TO CUMSUM DIV EMBEDDING_LOOKUP EQUAL
    EXPAND_DIMS FILL FLOOR_DIV FLOOR_MOD GATHER GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND
    LOGICAL_OR MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NOT_EQUAL POW PRELU REDUCE_ALL REDUCE_ANY
    REDUCE_MAX REDUCE_MIN REDUCE_PROD REVERSE_V2 RIGHT_SHIFT SQUARED_DIFFERENCE SUB SUM TILE
    TRANSPOSE""": OperatorSpec((_ANY, _ANY)),
    "DYNAMIC_UPDATE_SLICE RANGE SELECT SELECT_V2 SLICE": OperatorSpec((_ANY,) * 3),
    "ONE_HOT STRIDED_SLICE": OperatorSpec((_ANY,) * 4),
    "ADD_N CONCATENATION PACK": OperatorSpec((_ANY,), is_variadic=True),
    "RESHAPE": OperatorSpec((_ANY, _OPTIONAL)),
    "PAD PADV2": OperatorSpec((_ANY, _ANY, _OPTIONAL)),
    "GATHER_ND": OperatorSpec((_ANY, _NON_SCALAR)),
    "SCATTER_ND": OperatorSpec((_NON_SCALAR, _ANY, _ANY)),
    "SPLIT": OperatorSpec((_ANY, _ANY), 1, _UNLIMITED),
    "SPLIT_V": OperatorSpec((_ANY,) * 3, 1, _UNLIMITED),
    "UNPACK": OperatorSpec((_ANY,), 1, _UNLIMITED),
    "TOPK_V2": OperatorSpec((_NON_SCALAR, _ANY), 2, 2),
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": OperatorSpec((_MATRICES, _ANY, _ANY)),
    "AVERAGE_POOL_2D DEPTH_TO_SPACE MAX_POOL_2D SPACE_TO_DEPTH": OperatorSpec((_IMAGE,)),
    "L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION": OperatorSpec((_REAL_IMAGE,)),
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": OperatorSpec((_IMAGE, _ANY)),
    "CONV_2D DEPTHWISE_CONV_2D": OperatorSpec((_IMAGE, _IMAGE, _BIAS)),
    "TRANSPOSE_CONV": OperatorSpec((_ANY, _FILTER, _IMAGE, _BIAS)),
    "Convolution2DTransposeBias": OperatorSpec((_IMAGE, _FILTER, _VECTOR)),
    "FULLY_CONNECTED": OperatorSpec((_ANY, _MATRIX, _BIAS)),
    "BATCH_MATMUL": OperatorSpec((_MATRICES, _MATRICES)),
    "RFFT2D": OperatorSpec((OperandSpec(2, is_real=True), _ANY)),
    "RNN": OperatorSpec((_MATRIX, _WEIGHT_MATRIX, _WEIGHT_MATRIX, _VECTOR, _MATRIX)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": OperatorSpec(
        (_RANK_3, _WEIGHT_MATRIX, _WEIGHT_MATRIX, _VECTOR, _MATRIX)
    ),
    # The inputs of an LSTM depend on its variant, so its lowering validates the gate tensors.
    "LSTM": OperatorSpec((_MATRICES, _OPTIONAL), 1, 4, is_variadic=True),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": OperatorSpec((_RANK_3, _OPTIONAL), is_variadic=True),
    "BIDIRECTIONAL_SEQUENCE_LSTM": OperatorSpec((_RANK_3, _OPTIONAL), 1, 2, is_variadic=True),
    "NON_MAX_SUPPRESSION_V4": OperatorSpec((_MATRIX, _VECTOR, _ANY, _REAL, _REAL), 2, 2),
    "NON_MAX_SUPPRESSION_V5": OperatorSpec((_MATRIX, _VECTOR, _ANY, _REAL, _REAL, _REAL), 3, 3),
    "BITCAST BUCKETIZE": OperatorSpec((_ANY,)),
    "FAKE_QUANT": OperatorSpec((_REAL,)),
    "ATAN2": OperatorSpec((_REAL, _REAL)),
    "MATRIX_DIAG WHERE": OperatorSpec((_NON_SCALAR,)),
    "UNIQUE": OperatorSpec((_VECTOR,), 2, 2),
    "SEGMENT_SUM": OperatorSpec((_NUMERIC, _VECTOR)),
    "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": OperatorSpec((_VECTOR,)),
    "MULTINOMIAL": OperatorSpec((_MATRIX, _ANY)),
    "MATRIX_SET_DIAG": OperatorSpec((_MATRICES, _NON_SCALAR)),
    "REVERSE_SEQUENCE": OperatorSpec((_MATRICES, _VECTOR)),
    "CONV_3D": OperatorSpec((_VOLUME, _VOLUME_FILTER, _BIAS)),
    "CONV_3D_TRANSPOSE": OperatorSpec((_ANY, _VOLUME_FILTER, _VOLUME, _BIAS)),
    """UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM""": OperatorSpec((_NUMERIC, _ANY, _ANY)),
    "SPARSE_TO_DENSE": OperatorSpec((OperandSpec(0, 2), _VECTOR, OperandSpec(0, 1), _ANY)),
    "EMBEDDING_LOOKUP_SPARSE": OperatorSpec(
        (_VECTOR, _MATRIX, _VECTOR, OperandSpec(1, 1, is_real=True), _MATRICES)
    ),
    "HASHTABLE_LOOKUP": OperatorSpec((_VECTOR, _VECTOR, _NON_SCALAR), 2, 2),
    "DILATE": OperatorSpec((_ANY,) * 3),
    "REDUCE_WINDOW": OperatorSpec((_ANY,) * 5),
    "SVDF": OperatorSpec((_MATRIX, _WEIGHT_MATRIX, _WEIGHT_MATRIX, _BIAS, _MATRIX)),
    "BIDIRECTIONAL_SEQUENCE_RNN": OperatorSpec(
        (
            _RANK_3,
            *(_WEIGHT_MATRIX, _WEIGHT_MATRIX, _VECTOR, _MATRIX) * 2,
            OperandSpec(3, 3, is_optional=True),
            *(OperandSpec(2, 2, is_optional=True),) * 2,
        ),
        max_outputs=2,
    ),
    """STABLEHLO_ADD STABLEHLO_AND STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM
    STABLEHLO_MULTIPLY STABLEHLO_OR STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW
    STABLEHLO_SHIFT_LEFT""": OperatorSpec((_ANY, _ANY)),
    "STABLEHLO_SCATTER": OperatorSpec((_ANY,) * 3),
    "TFLite_Detection_PostProcess": OperatorSpec((_RANK_3, _RANK_3, _MATRIX), 4, 4),
}
SPECS = {kind: spec for kinds, spec in _SPECS_BY_GROUP.items() for kind in kinds.split()}


def check_operand_counts(kind: str, input_count: int, output_count: int) -> None:
    """Raise `MalformedModelError` unless operator `kind` accepts these operand counts."""
    spec = SPECS[kind]
    min_inputs = sum(not operand.is_optional for operand in spec.inputs)
    max_inputs = _UNLIMITED if spec.is_variadic else len(spec.inputs)
    _check_count("the input count", input_count, min_inputs, max_inputs)
    _check_count("the output count", output_count, spec.min_outputs, spec.max_outputs)


def check_operands(kind: str, inputs: Sequence[Value | None]) -> None:
    """Validate `inputs` against the spec of operator `kind`."""
    specs = SPECS[kind].inputs
    for index, value in enumerate(inputs):
        check_operand(index, value, specs[min(index, len(specs) - 1)])


def check_operand(index: int, value: Value | None, spec: OperandSpec) -> None:
    """Validate `value`, which is input `index`, against `spec`."""
    if value is None:
        if not spec.is_optional:
            raise MalformedModelError(f"input {index} is missing")
        return
    description = f"input {index} ({value})"
    _check_count(f"the rank of {description}", value.rank, spec.min_rank, spec.max_rank)
    if spec.is_real and value.real_dtype.kind != "f":
        raise MalformedModelError(f"{description} must be floating-point or quantized")
    if spec.is_numeric and value.dtype.kind == "b":
        raise MalformedModelError(f"{description} must not be boolean")
    if spec.is_filter and 0 in value.shape:
        raise MalformedModelError(f"{description} must not be empty")
    if spec.is_filter and not value.is_static:
        raise UnsupportedError(f"{description} must have a static shape")


def _check_count(description: str, count: int, min_count: int, max_count: int) -> None:
    if not min_count <= count <= max_count:
        expected = (
            min_count
            if min_count == max_count
            else f"at least {min_count}"
            if count < min_count
            else f"at most {max_count}"
        )
        raise MalformedModelError(f"{description} must be {expected}, got {count}")
