"""Outputs that lose their dynamic axes of size 1, as after ONNX's `Squeeze` without axes."""

from collections.abc import Mapping

from lite.ir.extent import Extent
from lite.ir.spec import TensorSpec
from lite.ir.value import Value


def get_squeeze_key(output_name: str) -> str:
    """Return the metadata key that marks the output `output_name` as squeezed."""
    return f"squeezed:{output_name}"


def squeeze_output_shape(
    output: Value | TensorSpec, shape: tuple[int, ...], metadata: Mapping[str, str]
) -> tuple[int, ...]:
    """Return the shape that the caller sees of `output`, whose dimensions evaluate to `shape`."""
    if get_squeeze_key(output.name) not in metadata:
        return shape
    pairs = zip(output.shape, shape, strict=True)
    return tuple(size for dim, size in pairs if size != 1 or not isinstance(dim, Extent))
