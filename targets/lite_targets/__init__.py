"""The built-in targets. `lite.system.discovery` imports each one when it is first requested."""

from lite.records import FrozenRecord


class TargetEntry(FrozenRecord):
    """The location of a built-in target's class, and whether it accepts a device argument."""

    module_name: str
    class_name: str
    has_devices: bool = False
    delegate_module_name: str = ""
    """The module that registers the target's delegates, unless importing the target does."""


BUILT_IN_TARGETS = {
    "cpu": TargetEntry(
        "lite_targets.cpu", "CpuTarget", delegate_module_name="lite_targets.cpu.runtime.delegates"
    ),
    "fpga": TargetEntry("lite_targets.fpga", "FpgaTarget", has_devices=True),
    "numpy": TargetEntry("lite_targets.numpy", "NumpyTarget"),
    "opencl": TargetEntry("lite_targets.opencl", "OpenClTarget", has_devices=True),
}
