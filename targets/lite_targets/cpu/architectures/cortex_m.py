"""Arm's microcontrollers: ARMv6-M, ARMv7-M and ARMv8-M, which have no operating system."""

from lite_targets.cpu.architectures.base import Architecture, Cpu, LlvmTarget

_THUMB1 = ("thumb",)
_THUMB2 = (*_THUMB1, "thumb2")
_DSP = (*_THUMB2, "dsp", "fpu")
_HELIUM = (*_DSP, "mve")
# The features and the architecture version of each core.
_CORES = {
    "cortex-m0plus": (_THUMB1, "thumbv6m"),
    "cortex-m3": (_THUMB2, "thumbv7m"),
    "cortex-m4": (_DSP, "thumbv7em"),
    "cortex-m7": (_DSP, "thumbv7em"),
    "cortex-m33": (_DSP, "thumbv8m.main"),
    "cortex-m55": (_HELIUM, "thumbv8.1m.main"),
    "cortex-m85": (_HELIUM, "thumbv8.1m.main"),
}


class CortexM(Architecture):
    """Its code is only written to object files, which the firmware's linker relocates."""

    name = "cortex-m"
    cpus = tuple(
        Cpu(name, "cortex-m", features, name, is_in_order=True, pointer_bytes=4, has_threads=False)
        for name, (features, _) in _CORES.items()
    )
    is_bare_metal = True
    runtime_function_prefixes = ("__aeabi_", "memcpy")
    kernel_prefixes = ()
    has_llvmlite_wheels = False
    llvm_feature_names = {"thumb": "thumb-mode", "fpu": "fpregs", "mve": "mve.fp"}  # noqa: RUF012
    vector_register_constraint = "w"
    elf_machine = 40  # EM_ARM
    relocations = {}  # noqa: RUF012
    absolute_relocation = 2  # R_ARM_ABS32
    relative_relocation = 23  # R_ARM_RELATIVE
    has_explicit_addends = False

    def get_llvm_target(self, cpu: Cpu) -> LlvmTarget:
        """Double precision is optional in every core that can have it, so it is never used."""
        triple = f"{_CORES[cpu.tune_cpu][1]}-unknown-none-eabi"
        if "fpu" in cpu.features:
            triple += "" if cpu.has_soft_float_abi else "hf"
            return LlvmTarget(triple, cpu.tune_cpu, disabled_features=("fp64",))
        alignment = () if "thumb2" in cpu.features else ("strict-align",)
        return LlvmTarget(triple, cpu.tune_cpu, alignment, disabled_features=("fpregs",))
