"""The layers that architectures share, and the registry of architectures."""

from collections.abc import Callable

import numpy as np

from lite.dtypes import FLOAT16, FLOAT32, Array
from lite.errors import InputError
from lite.ir.graph import Graph
from lite.ir.operator import Operator, make_node
from lite.ir.value import Value
from lite.ops.elementwise import Sigmoid
from lite.ops.reduction import Normalize
from lite_converter.building.builder import Builder
from lite_converter.frontends.common.deferred_weights import DeferredDense, DeferredGather, Matrix
from lite_converter.frontends.common.expressions import Expression, build_gelu
from lite_converter.frontends.common.io_overrides import DEFAULT_CONTEXT_LENGTH, IoOverrides
from lite_converter.frontends.pretrained.checkpoint import Checkpoint
from lite_converter.frontends.pretrained.config import Config

type Architecture = Callable[[ModelBuilder], Graph]
type Activation = Callable[[Builder, Value], Value]

ARCHITECTURES: dict[str, Architecture] = {}

_ACTIVATIONS: dict[str, Activation] = {
    "silu": lambda b, x: (Expression(b, b.add_op(Sigmoid(), x)) * x).value,
    "gelu": build_gelu,
    "gelu_pytorch_tanh": lambda b, x: build_gelu(b, x, approximate=True),
}


def register_architecture(model_type: str) -> Callable[[Architecture], Architecture]:
    """Register a function that builds the graph of checkpoints with this `model_type`."""
    return lambda architecture: ARCHITECTURES.setdefault(model_type, architecture)


def get_activation(config: Config, key: str) -> Activation:
    """Return the activation function that the setting `key` names."""
    return _ACTIVATIONS[config.get_choice(key, *_ACTIVATIONS)]


class ModelBuilder(Builder):
    """A builder with layers whose weights come from `checkpoint`.

    A layer called `name` reads `name.weight` and `name.bias`. Matrices are deferred: their format
    is chosen later, when layers with a common input are also merged.
    """

    def __init__(self, checkpoint: Checkpoint, overrides: IoOverrides) -> None:
        super().__init__()
        self.checkpoint, self._requested_context_length = checkpoint, overrides.context_length
        self.is_quantized = overrides.is_quantized
        default_dtype = FLOAT16 if self.is_quantized else FLOAT32
        self.cache_dtype = np.dtype(overrides.cache_type or default_dtype)

    def select_context_length(self, max_length: int) -> int:
        """Return the capacity of the cache, for a model that was trained up to `max_length`."""
        length = self._requested_context_length or min(max_length, DEFAULT_CONTEXT_LENGTH)
        if length > max_length:
            raise InputError(
                f"--context-length must be at most the model's limit of {max_length}, got {length}"
            )
        return length

    def _add_deferred_op(self, op: Operator, *inputs: Value) -> Value:
        self.nodes.append(make_node(self.make_unique_name(self.scope), op, inputs))
        return self.nodes[-1].output

    def build_embedding(self, name: str, indices: Value, row_count: int, width: int) -> Value:
        """Return the rows at `indices` of the table `name`. A dense layer may share the table."""
        self.scope = name
        matrix = self.checkpoint.get_matrix(f"{name}.weight", row_count, width)
        return self._add_deferred_op(DeferredGather(matrix), indices)

    def build_dense(self, name: str, x: Value, row_count: int, has_bias: bool = False) -> Value:
        """Return the fully connected layer `name` of `x`, with `row_count` output channels."""
        self.scope = name
        matrix = self.checkpoint.get_matrix(f"{name}.weight", row_count, int(x.shape[-1]))
        bias = self.checkpoint.read_tensor(f"{name}.bias", row_count) if has_bias else None
        return self.apply_matrix(matrix, x, bias)

    def apply_matrix(self, matrix: Matrix, x: Value, bias: Array | None = None) -> Value:
        """Return `x` times the transposed `matrix`, plus `bias`."""
        offsets = (
            self.add_zeros(matrix.shape[:1], FLOAT32) if bias is None else self.add_constant(bias)
        )
        return self._add_deferred_op(DeferredDense(matrix), x, offsets)

    def build_rms_norm(self, name: str, x: Value, epsilon: float, gain_offset: float = 0) -> Value:
        """Return the RMS normalization `name` of `x`, with `gain_offset` added to its weights."""
        self.scope = name
        gain = self.checkpoint.read_tensor(f"{name}.weight", int(x.shape[-1])) + gain_offset
        normalized = Expression(self, self.add_op(Normalize(epsilon, centred=False), x))
        return (normalized * self.add_constant(gain)).value

    def build_layer_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        """Return the layer normalization `name` of `x`."""
        self.scope = name
        gain, shift = (
            self.add_constant(self.checkpoint.read_tensor(f"{name}.{part}", int(x.shape[-1])))
            for part in ("weight", "bias")
        )
        return (Expression(self, self.add_op(Normalize(epsilon), x)) * gain + shift).value

    def split_heads(self, x: Value, head_count: int) -> Value:
        """Reshape `x` from `[batch, position, channel]` to `[batch, position, head, channel]`."""
        return self.reshape(x, (*x.shape[:2], head_count, x.shape[2] // head_count))

    def merge_heads(self, x: Value) -> Value:
        """Undo `split_heads`."""
        return self.reshape(x, (*x.shape[:2], x.shape[2] * x.shape[3]))
