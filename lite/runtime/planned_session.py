"""The session of a graph whose shapes are all known before it runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from lite.dtypes import Array
from lite.ir.extent import SymbolValues
from lite.ir.graph import Graph
from lite.ir.meta import Guard
from lite.ir.operator import Node
from lite.ir.value import Value
from lite.limits import check_byte_count
from lite.runtime.arena import BufferRequirement, plan_arena
from lite.runtime.context import SessionContext, count_bytes
from lite.runtime.executors import KernelCache, NumpyExecutor
from lite.runtime.graph_session import GraphSession
from lite.steps import Delegate, ProfileUnit, Step


class PlannedSession(GraphSession):
    """Runs one step per node, with the intermediate tensors and workspaces planned in the arena."""

    def __init__(self, graph: Graph, guards: Sequence[Guard], context: SessionContext) -> None:
        super().__init__(graph, guards, context)
        self._steps = [*map(self._create_step, graph.nodes)]
        self._slots: defaultdict[Value, list[tuple[Step, int]]] = defaultdict(list)
        self._lifetimes: dict[Value, tuple[int, int]] = {}
        io_values = {*graph.inputs, *graph.outputs}
        for index, (node, step) in enumerate(zip(graph.nodes, self._steps, strict=True)):
            for slot, value in enumerate([*node.inputs, *node.outputs]):
                self._slots[value].append((step, slot))
                if value.data is None and value not in io_values:
                    self._lifetimes[value] = (self._lifetimes.get(value, (index,))[0], index)
        self._detachable_slots = [
            (step.detach, slot)
            for value in io_values
            for step, slot in self._slots[value]
            if hasattr(step, "detach")
        ]
        for value in list(self._slots):
            if value.data is not None:
                self._attach_array(value, context.get_data(value))
        self._bound_arena: Array | None = None

    def measure_arena(self, sizes: SymbolValues) -> int:
        self.sizes = None
        return plan_arena(self._collect_requirements(sizes)).size

    def resize(self, sizes: SymbolValues) -> None:
        if sizes == self.sizes and self._bound_arena is self.context.arena:
            return
        self.check_guards(self.guards, sizes)
        self.sizes = None
        requirements = self._collect_requirements(sizes)
        plan = plan_arena(requirements)
        output_bytes = sum(count_bytes(value, sizes) for value in self.graph.outputs)
        check_byte_count(plan.size + output_bytes, "the arena and the outputs")
        arena = self._bound_arena = self.context.reserve_arena(plan.size)
        blocks = [
            arena[offset : offset + requirement.size]
            for offset, requirement in zip(plan.offsets, requirements, strict=True)
        ]
        for value, block in zip(self._lifetimes, blocks[len(self._steps) :], strict=True):
            self._attach_array(value, block.view(value.dtype).reshape(value.evaluate_shape(sizes)))
        workspaces = zip(self._steps, blocks, strict=False)
        self.run = _compose_calls([step.bind(workspace) for step, workspace in workspaces])
        self.output_shapes = [
            self.squeeze_shape(index, value.evaluate_shape(sizes))
            for index, value in enumerate(self.graph.outputs)
        ]
        self.sizes, self.planned_bytes = sizes, plan.size

    def bind_io(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> None:
        io_values = [*self.graph.inputs, *self.graph.outputs]
        for value, array in zip(io_values, [*inputs, *outputs], strict=True):
            assert array is not None
            if array.ndim < value.rank:  # The caller sees a squeezed output.
                array = array.reshape(value.evaluate_shape(self.sizes or {}))
            self._attach_array(value, array)

    def detach_io(self) -> None:
        for detach, slot in self._detachable_slots:
            detach(slot)

    def list_profile_units(self) -> list[ProfileUnit]:
        return [unit for step in self._steps for unit in step.parts()]

    def close(self) -> None:
        for step in self._steps:
            step.close()

    def _attach_array(self, value: Value, array: Array) -> None:
        for step, slot in self._slots[value]:
            step.attach(slot, array)

    def _create_step(self, node: Node) -> Step:
        if isinstance(node.op, Delegate):
            return node.op.start(node, self.context.threads, self.context)
        return NumpyExecutor(node, KernelCache(self.context.kernels).get_kernel)

    def _collect_requirements(self, sizes: SymbolValues) -> list[BufferRequirement]:
        """Resize the steps, and return their workspaces followed by the intermediate tensors."""
        tensors = [
            BufferRequirement(count_bytes(value, sizes), *lifetime)
            for value, lifetime in self._lifetimes.items()
        ]
        workspaces = [
            BufferRequirement(step.resize(sizes), index, index)
            for index, step in enumerate(self._steps)
        ]
        return workspaces + tensors


def _compose_calls(calls: list[Callable[[], object]]) -> Callable[[], object]:
    """Return a function that makes `calls` in order. A single call is returned unwrapped."""

    def run_calls() -> None:
        for call in calls:
            call()

    return calls[0] if len(calls) == 1 else run_calls
