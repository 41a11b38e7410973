"""Lowering a graph to stages and instructions. Each submodule registers its rules on import."""

from lite.system.discovery import import_submodules
from lite_targets.cpu.compiler.lowering.program import LoweredProgram, lower_program
from lite_targets.cpu.compiler.lowering.rules import get_unsupported_reason

__all__ = ["LoweredProgram", "get_unsupported_reason", "lower_program"]

import_submodules(__name__)
