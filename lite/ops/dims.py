"""Defining dynamic dimensions from the contents of a tensor."""

from lite.dtypes import INT64, Array
from lite.ir.extent import Dim, Extent
from lite.ir.meta import InferMetaContext
from lite.ir.operator import Operator
from lite.ir.registry import operator


@operator("define_dims")
class DefineDims(Operator):
    """Sets the symbols `dims` to the elements of an int64 vector, which it also returns.

    Later nodes may use the symbols like those of the model's inputs. An element outside its
    symbol's range is an error, in whose message `description` names the vector.
    """

    dims: tuple[Dim, ...]
    description: str = "a size"

    def infer_meta(self, ctx: InferMetaContext) -> None:
        x, expected_shape = ctx.input(0), (len(self.dims),)
        ctx.require(
            (x.dtype, x.shape) == (INT64, expected_shape),
            f"the input must be int64 of shape {expected_shape}, got {x.dtype} of shape {x.shape}",
        )
        ctx.require(self.dims, "dims must not be empty")
        ctx.output(0).share_meta(x)

    def compute(self, x: Array) -> Array:
        return x

    def list_extents(self) -> list[Extent]:
        return []

    def list_defined_dims(self) -> list[Dim]:
        return list(self.dims)
