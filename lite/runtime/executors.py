"""Steps that run in Python, and the cache of NumPy kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lite.dtypes import Array
from lite.errors import MalformedModelError, add_error_context
from lite.ir.extent import SymbolValues
from lite.ir.operator import Kernel, Node
from lite.steps import ProfileUnit


class KernelCache:
    """The prepared NumPy kernel of each node, shared by all sessions of an executable."""

    def __init__(self, entries: dict[Node, tuple[object, Kernel]]) -> None:
        """Caches with the same `entries` share their kernels."""
        self._entries = entries

    def get_kernel(self, node: Node, sizes: SymbolValues) -> Kernel:
        """Return the kernel of `node`, prepared again only if `sizes` change its attributes."""
        op = node.op.bind_dims(sizes)
        cached_op, kernel = self._entries.get(node, (None, None))
        if kernel is None or (cached_op is not op and cached_op != op):
            kernel = op.prepare_kernel(node)
            self._entries[node] = (op, kernel)
        return kernel


class NumpyExecutor:
    """The `Step` that runs the NumPy kernel that `get_kernel` returns for `node`."""

    def __init__(self, node: Node, get_kernel: Callable[[Node, SymbolValues], Kernel]) -> None:
        self._node, self._get_kernel = node, get_kernel
        self._arrays: list[Any] = [None] * (len(node.inputs) + len(node.outputs))

    def bind(self, workspace: Array) -> Callable[[], object]:
        return self._run

    def attach(self, slot: int, array: Array) -> None:
        self._arrays[slot] = array

    def detach(self, slot: int) -> None:
        self._arrays[slot] = None

    def parts(self) -> list[ProfileUnit]:
        return [ProfileUnit((self._node.name,), self._run)]

    def close(self) -> None:
        self._arrays.clear()

    def resize(self, sizes: SymbolValues) -> int:
        with add_error_context(self._node), np.errstate(all="ignore"):
            self._kernel = self._get_kernel(self._node, sizes)
        return 0

    def _run(self) -> None:
        input_count = len(self._node.inputs)
        results = call_kernel(self._node, self._kernel, self._arrays[:input_count])
        for output, result in zip(self._arrays[input_count:], results, strict=True):
            if output.shape != np.shape(result):
                raise MalformedModelError(
                    f"{self._node} computed shape {np.shape(result)}, "
                    f"but its shape rule gives {output.shape}"
                )
            output[...] = result


def call_kernel(node: Node, kernel: Kernel, inputs: Sequence[Array]) -> Sequence[Array]:
    """Call the `kernel` of `node` on `inputs`. As in native code, NaN and overflow do not warn."""
    with add_error_context(node), np.errstate(all="ignore"):
        return kernel(*inputs)
