"""The facts about each architecture, one module each. Nothing here needs LLVM."""

import functools
import importlib
from collections.abc import Iterator, Mapping

from lite_targets.cpu.architectures.base import Architecture

_CLASS_NAMES = {"x86_64": "X86_64", "arm": "Arm", "aarch64": "AArch64", "cortex-m": "CortexM"}


@functools.cache
def _load_architecture(name: str) -> Architecture:
    class_name = _CLASS_NAMES[name]
    return getattr(importlib.import_module(f"{__name__}.{name.replace('-', '_')}"), class_name)()


class _Architectures(Mapping[str, Architecture]):
    """Imports an architecture at its first lookup, since a compiled model needs only one."""

    def __getitem__(self, name: str) -> Architecture:
        return _load_architecture(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_CLASS_NAMES)

    def __len__(self) -> int:
        return len(_CLASS_NAMES)


ARCHITECTURES = _Architectures()
