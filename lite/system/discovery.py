"""Plug-in discovery: importing the modules that register operators, lowerings and targets.

This is the only module through which `lite` reaches a target. Third-party targets are entry
points. The built-in ones are listed in `BUILT_IN_TARGETS` of the package `lite_targets`, because
reading entry points takes longer than loading a small model.
"""

import importlib
import sys
from typing import Any

from lite.errors import UnsupportedError

ENTRY_POINT_GROUP = "edgelite.targets"
_BUILT_IN_PACKAGE = "lite_targets"


def import_submodules(package: str) -> None:
    """Import every module under `package`, so that their registration decorators run."""
    import pkgutil  # Imported lazily: it is slow, and a compiled model does not need it.

    for module in pkgutil.walk_packages(sys.modules[package].__path__, f"{package}."):
        importlib.import_module(module.name)


def list_target_names() -> list[str]:
    """Return the names of the built-in targets, followed by those of installed plug-ins."""
    from importlib.metadata import entry_points

    plugin_names = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
    return list(dict.fromkeys([*_get_built_in_targets(), *plugin_names]))


def import_built_in_target(name: str) -> None:
    """Import the built-in target `name`, if there is one, so that it registers its delegates."""
    if entry := _get_built_in_targets().get(name):
        importlib.import_module(entry.delegate_module_name or entry.module_name)


def create_target(name: str) -> Any:
    """Import only the target called `name`, which may be `NAME:DEVICE`, and instantiate it."""
    base_name, *device = name.split(":", 1)
    entry = _get_built_in_targets().get(base_name)
    if entry and (entry.has_devices or not device):
        return getattr(importlib.import_module(entry.module_name), entry.class_name)(*device)
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
        return entry_point.load()()
    known_names = ", ".join(list_target_names())
    raise UnsupportedError(f"there is no target {name!r}; choose from {known_names}")


def _get_built_in_targets() -> dict[str, Any]:
    return importlib.import_module(_BUILT_IN_PACKAGE).BUILT_IN_TARGETS
