"""The instruction sets. Each module registers its subclasses of the portable `Isa`."""

from lite.system.discovery import import_submodules
from lite_targets.cpu.compiler.isa.base import Isa, select_isa
from lite_targets.cpu.compiler.isa.dot import Dot

__all__ = ["Dot", "Isa", "select_isa"]

import_submodules(__name__)
