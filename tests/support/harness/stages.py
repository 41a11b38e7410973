"""Inspecting the kernels that the cpu target selects."""

from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.lowering import lower_program


def list_stages(graph, isa):
    """Return the stages that compute `graph` on `isa`, in order."""
    return [item for item in lower_program(graph, (), isa).items if isinstance(item, Stage)]
