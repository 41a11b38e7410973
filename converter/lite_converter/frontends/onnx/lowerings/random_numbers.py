"""ONNX's random operators. They follow its distributions, but not ONNX Runtime's generator."""

import numpy as np
import onnx

from lite.dtypes import FLOAT32, DType
from lite.errors import MalformedModelError
from lite.ir.extent import Shape
from lite.ir.value import Value
from lite.ops.logic import Compare
from lite_converter.building.builder import Builder
from lite_converter.building.random_numbers import (
    build_multinomial,
    build_random_normal,
    build_random_uniform,
)
from lite_converter.frontends.common.expressions import Expression
from lite_converter.frontends.onnx.context import OnnxNode, register_lowering
from lite_converter.frontends.onnx.tensors import get_compute_type, get_element_type


def _get_seed(node: OnnxNode) -> int | None:
    """Return the bits of the float attribute `seed`, if there is one."""
    seed = node.get_attribute("seed", None)
    return None if seed is None else int(np.float32(seed).view(np.uint32))


def _get_dtype(node: OnnxNode, default: DType) -> DType:
    element_type = node.get_attribute("dtype", None)
    return default if element_type is None else get_compute_type(get_element_type(element_type))


def _get_float_type(node: OnnxNode) -> tuple[Shape, DType]:
    """Return the shape and the type of the result, from the attributes or from the input."""
    if node.op_type.endswith("Like"):
        shape, dtype = node[0].shape, _get_dtype(node, node[0].real_dtype)
    else:
        shape, dtype = node.get_attribute("shape"), _get_dtype(node, FLOAT32)
    if dtype.kind != "f":
        raise MalformedModelError(f"dtype must be a float type, got {dtype}")
    return shape, dtype


@register_lowering("RandomNormal", "RandomNormalLike")
def _lower_random_normal(b: Builder, node: OnnxNode) -> Value:
    normal = Expression(b, build_random_normal(b, *_get_float_type(node), _get_seed(node)))
    return _shift(normal * node.get_attribute("scale", 1.0), node.get_attribute("mean", 0.0))


@register_lowering("RandomUniform", "RandomUniformLike")
def _lower_random_uniform(b: Builder, node: OnnxNode) -> Value:
    uniform = Expression(b, build_random_uniform(b, *_get_float_type(node), _get_seed(node)))
    low, high = node.get_attribute("low", 0.0), node.get_attribute("high", 1.0)
    return _shift(uniform * (high - low), low)


def _shift(x: Expression, offset: float) -> Value:
    return (x + offset if offset else x).value


@register_lowering("Bernoulli")
def _lower_bernoulli(b: Builder, node: OnnxNode) -> Value:
    probability = node[0]
    uniform = build_random_uniform(b, probability.shape, probability.real_dtype, _get_seed(node))
    is_one = b.add_op(Compare("<"), uniform, probability)
    return b.cast(is_one, _get_dtype(node, probability.real_dtype))


@register_lowering("Multinomial")
def _lower_multinomial(b: Builder, node: OnnxNode) -> Value:
    dtype = get_element_type(node.get_attribute("dtype", onnx.TensorProto.INT32))
    if dtype not in (np.int32, np.int64):
        raise MalformedModelError(f"dtype must be int32 or int64, got {dtype}")
    sample_count = node.get_attribute("sample_size", 1)
    return b.cast(build_multinomial(b, node[0], sample_count, _get_seed(node)), dtype)
