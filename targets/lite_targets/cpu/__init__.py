"""The target that generates machine code. A compiled model imports only its `runtime` package."""

from typing import TYPE_CHECKING

__all__ = ["CpuTarget"]

if TYPE_CHECKING:
    from lite_targets.cpu.target import CpuTarget
else:

    def __getattr__(name: str) -> object:
        if name != "CpuTarget":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from lite_targets.cpu.target import CpuTarget

        return CpuTarget
