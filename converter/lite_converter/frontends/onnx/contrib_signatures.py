"""Registering and validating ONNX Runtime's own operators, which have no schemas in `onnx`."""

from collections.abc import Callable, Mapping, Sequence

from onnx import AttributeProto

from lite.errors import MalformedModelError, UnsupportedError
from lite.ir.extent import Dim
from lite.ir.value import Value
from lite_converter.building.builder import Builder
from lite_converter.frontends.onnx.context import (
    Lowering,
    LoweringResult,
    OnnxNode,
    register_lowering,
)
from lite_converter.frontends.onnx.tensors import Tensor
from lite_converter.frontends.onnx.validation import check_attribute_types, get_tensor_value

_ATTRIBUTE_TYPES = {
    name: attribute_type
    for attribute_type, names in {
        AttributeProto.INT: """
            K N accuracy_level axis bits block_size causal channels_last do_rotary gather_axis
            hidden_size input_forget interleaved is_packed_batching kv_cache_bit_width kv_num_heads
            local_window_size mask_index_type num_heads opset past_present_share_buffer qk_output
            quant_type quantize_axis rotary_embedding_dim rotary_interleaved sliding_window_cache
            smooth_softmax stash_type training_mode transA transB transBatchA transBatchB
            unidirectional weight_prepacked""",
        AttributeProto.FLOAT: """
            activation_gamma alpha clip epsilon k_norm_epsilon mask_filter_value q_norm_epsilon
            qk_norm_epsilon scale softcap""",
        AttributeProto.STRING: "activation direction k_quant_type metric v_quant_type",
        AttributeProto.INTS: "qkv_hidden_sizes",
        AttributeProto.FLOATS: "activation_params",
        AttributeProto.STRINGS: "activations",
    }.items()
    for name in names.split()
}


def register_contrib_lowering(
    *op_types: str,
    input_count: int | None,
    ranks: Mapping[int, Sequence[int]] = {},
    domain_prefix: str = "com.microsoft.",
) -> Callable[[Lowering], Lowering]:
    """Return a decorator that registers the lowering of `op_types`, preceded by validation.

    The lowering handles the first `input_count` inputs, or all if that is None, so a later one is
    an error. `ranks` maps the index of an input to its valid ranks.
    """

    def register_validated(lowering: Lowering) -> Lowering:
        def lower_node(b: Builder, node: OnnxNode) -> LoweringResult:
            check_attribute_types(node, _ATTRIBUTE_TYPES)
            if input_count is not None:
                reject_inputs(node, *range(input_count, len(node.tensors)))
            for index, tensor in enumerate(node.tensors):
                if tensor is not None and index in ranks:
                    _check_input_rank(index, get_tensor_value(tensor), ranks[index])
            return lowering(b, node)

        register_lowering(*(domain_prefix + op_type for op_type in op_types))(lower_node)
        return lowering

    return register_validated


def _check_input_rank(index: int, value: Value, ranks: Sequence[int]) -> None:
    if value.rank not in ranks:
        raise MalformedModelError(f"the rank of input {index} must be in {[*ranks]}, got {value}")


def get_tensors(node: OnnxNode, *indices: int) -> list[Tensor | None]:
    """Return the inputs of `node` at `indices`, with None for the absent ones."""
    return [node.tensors[index] if index < len(node.tensors) else None for index in indices]


def reject_inputs(node: OnnxNode, *indices: int) -> None:
    """Raise `UnsupportedError` if `node` has an input at one of `indices`."""
    for index, tensor in zip(indices, get_tensors(node, *indices), strict=True):
        if tensor is not None:
            raise UnsupportedError(f"input {index} of {node.op_type} is not supported")


def read_positive_attribute(node: OnnxNode, name: str, *default: int) -> int:
    """Return the integer attribute `name`, which must be positive, or else `default`."""
    if (value := node.get_attribute(name, *default)) < 1:
        raise MalformedModelError(f"{name} must be positive, got {value}")
    return value


def divide_static_dim(dim: Dim, divisor: int, description: str) -> int:
    """Return `dim / divisor`, which must be a positive integer. `description` names `dim`."""
    if not isinstance(dim, int):
        raise UnsupportedError(f"{description} must be static, got {dim}")
    if dim < divisor or dim % divisor:
        raise MalformedModelError(
            f"{description} must be a positive multiple of {divisor}, got {dim}"
        )
    return dim // divisor
