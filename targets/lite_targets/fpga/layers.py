"""Integer layers as int8 matrix products. The CPU extracts the patches and requantizes."""

import functools
import math

import numpy as np

from lite.dtypes import INT8, INT32, Array
from lite.ir.extent import SymbolValues
from lite.ir.operator import Kernel, Node
from lite.ops.linear import Conv, IntegerForm, Linear
from lite.runtime.executors import NumpyExecutor
from lite.steps import Delegate, Step
from lite_targets.codegen.layer import LayerParameters
from lite_targets.fpga.device import Capabilities
from lite_targets.fpga.tiling import ModelMemory, Tiling, get_workspace_bytes


def _make_tiling(capabilities: Capabilities, node: Node) -> Tiling:
    channels, *taps = node.inputs[1].evaluate_shape({})
    return Tiling(capabilities, channels, math.prod(taps))


class LayerSelector:
    """Selects layers in graph order, while their weights fit in device memory."""

    def __init__(self, capabilities: Capabilities) -> None:
        self._capabilities = capabilities
        self.weight_bytes = 0

    def select_layer(self, node: Node) -> str | None:
        """Reserve memory for `node` and return None, or return the reason why it is rejected."""
        op = node.op
        if not isinstance(op, Linear) or op.op_name not in self._capabilities.ops:
            return f"the device does not run {op.op_name}"
        if not op.is_integer(node):
            return "the device runs only int8 layers"
        if isinstance(op, Conv) and op.groups > 1:
            return "the device does not run depthwise or grouped convolutions"
        if node.inputs[0].is_constant or node.inputs[1].size == 0:
            return "the layer's result is a constant"
        tiling = _make_tiling(self._capabilities, node)
        free_bytes = (
            self._capabilities.memory_bytes
            - get_workspace_bytes(self._capabilities)
            - self.weight_bytes
        )
        if tiling.weight_bytes > free_bytes:
            return f"its weights take {tiling.weight_bytes:,} bytes; {free_bytes:,} are free"
        if tiling.max_rows < 1:
            return "one row of its inputs and sums does not fit the device's workspace"
        self.weight_bytes += tiling.weight_bytes
        return None


class Layer(Delegate):
    """A layer whose weights are in device memory.

    The device multiplies int8 values without zero points. Inputs and weights are shifted into that
    range, and the host corrects each accumulator for the shifts.
    """

    op_name = "fpga"

    def __init__(self, node: Node, capabilities: Capabilities, model_memory: ModelMemory) -> None:
        layer = LayerParameters.from_linear(node, INT8)
        assert layer.multiplier is not None
        self._op, self._kernel_shape, self._fill = layer.op, node.inputs[1].shape, layer.fill
        # The requantizer retains its form, so the form omits the weights to free the host's copy.
        form = IntegerForm(np.empty(0), layer.bias, layer.multiplier)
        self._requantize = layer.op.make_requantizer(node, form)
        weights = layer.weights.reshape(len(layer.weights), -1)
        excess_high = np.maximum(weights.max(1) - 127, 0)
        excess_low = np.minimum(weights.min(1) + 128, 0)
        self._shifts = (excess_high + excess_low).astype(INT32)
        tiling = _make_tiling(capabilities, node)
        address = model_memory.upload_weights(
            tiling, (weights - self._shifts[:, None]).astype(INT8)
        )
        self._multiply = functools.partial(model_memory.multiply_matrices, tiling, address)
        self._depth = tiling.depth

    def start(self, node: Node, threads: int, owner: object) -> Step:
        return NumpyExecutor(node, self._make_kernel)

    def _make_kernel(self, node: Node, sizes: SymbolValues) -> Kernel:
        """Return the function that runs `node` for the dynamic dimensions `sizes`."""
        op, shape = self._op.bind_dims(sizes), node.output.evaluate_shape(sizes)

        def run_layer(x: Array) -> list[Array]:
            signed = x if x.dtype == INT8 else (x ^ np.uint8(128)).view(INT8)
            if isinstance(op, Conv):
                signed = op.get_window(self._kernel_shape).extract_patches(signed, self._fill)
            rows = signed.reshape(-1, self._depth)
            sums = self._multiply(rows)
            if self._shifts.any():
                sums += rows.sum(1, dtype=INT32, keepdims=True) * self._shifts
            return [self._requantize(sums.reshape(shape))]

        return run_layer
