"""The two uses of a program: as a whole model, and as one step between NumPy or device steps."""

from collections.abc import Callable

from lite.dtypes import Array
from lite.ir.operator import Node
from lite.ir.registry import operator
from lite.runtime.context import SessionContext
from lite.runtime.variant import ModelDelegate, SessionFactory
from lite.steps import DELEGATES, Delegate, ProfileUnit, Step
from lite_targets.cpu.runtime.instance import ProgramInstance
from lite_targets.cpu.runtime.model_session import ProgramSessionFactory
from lite_targets.cpu.runtime.program import Program


@operator("cpu_partition", registry=DELEGATES)
class PartitionProgram(Delegate):
    """The program of a partition, which has no control flow."""

    program: Program

    def obstacle(self) -> str | None:
        return self.program.obstacle()

    def fitness(self) -> int:
        return self.program.fitness()

    def start(self, node: Node, threads: int, owner: object) -> Step:
        assert isinstance(owner, SessionContext)
        return _PartitionStep(self.program, len(node.inputs) + len(node.outputs), owner)


class _PartitionStep(ProgramInstance):
    def bind(self, workspace: Array) -> Callable[[], object]:
        self.set_arena(workspace, workspace.size)
        return self.select_run_function()

    def parts(self) -> list[ProfileUnit]:
        return list(self.iterate_profile_units())


@operator("cpu_model", registry=DELEGATES)
class ModelProgram(ModelDelegate):
    """The program of a whole model."""

    program: Program

    def get_session_factory(self) -> SessionFactory:
        return ProgramSessionFactory(self.program)
