"""Selecting the program that this machine can run, from the tables in `architectures`."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from lite_targets.cpu.architectures import ARCHITECTURES, x86_64
from lite_targets.cpu.architectures.base import Architecture, CpuidBit
from lite_targets.cpu.compiler.codegen.values import Pointer, Reg
from lite_targets.cpu.compiler.library.builder import LibraryEmitter, routine

_CPUID_SYMBOL, _XGETBV_SYMBOL = "lite.cpuid", "lite.xgetbv"
_CPUID_RESULT_BYTES = 16


@routine(result_type="int32_t")
def select_variant(emit: LibraryEmitter) -> None:
    """Return the index of the first variant whose features this machine has, or -1."""
    architecture = ARCHITECTURES[emit.library.cpu.architecture]
    cpus = [variant.cpu for variant in emit.model.variants]
    # This function's own code requires the features of the library's CPU.
    names = sorted({name for cpu in cpus for name in cpu.features} - set(emit.library.cpu.features))
    make_detector = _make_hwcap_detector if architecture.hwcap_bits else _make_cpuid_detector
    features = dict(zip(names, map(make_detector(emit, architecture), names), strict=True))
    for index, cpu in enumerate(cpus):
        conditions = (features[name] for name in cpu.features if name in features)
        emit.return_if(
            functools.reduce(operator.and_, conditions, emit.make_literal(1, bool)), index
        )
    emit.emit_return(-1)


def _has_bits(word: Reg, mask: int) -> Reg:
    return (word & mask).compare("==", mask)


def _make_hwcap_detector(emit: LibraryEmitter, architecture: Architecture) -> Callable[[str], Reg]:
    read_word = functools.cache(lambda key: emit.call_import("getauxval", key))

    def has_feature(name: str) -> Reg:
        key, bit = architecture.hwcap_bits[name]
        return _has_bits(read_word(key), 1 << bit)

    return has_feature


def _make_cpuid_detector(emit: LibraryEmitter, architecture: Architecture) -> Callable[[str], Reg]:
    """Each leaf is read once, because CPUID takes microseconds in a virtual machine."""

    def get_function(symbol: str, code: bytes) -> Pointer:
        emit.library.machine_code[symbol] = code
        return emit.get_symbol(symbol)

    @functools.cache
    def read_leaf(leaf: int, subleaf: int) -> Pointer:
        """Return the four registers, which are 0 if the CPU does not have the leaf."""
        registers = emit.allocate_stack(_CPUID_RESULT_BYTES)
        registers.store(emit.make_literal(0, np.uint32, 4))
        # EAX of leaf 0 is the highest leaf, and EAX of subleaf 0 is the highest subleaf.
        parent = read_leaf(leaf if subleaf else 0, 0) if leaf else registers
        with emit.emit_if(parent.load(np.uint32) >= (subleaf or leaf)):
            function = get_function(_CPUID_SYMBOL, x86_64.CPUID_CODE)
            parameter_types = ["uint32_t *", "size_t", "size_t"]
            emit.call_indirect(function, "void", parameter_types, registers, leaf, subleaf)
        return registers

    def has_bit(location: CpuidBit) -> Reg:
        registers = read_leaf(location.leaf, location.subleaf)
        return _has_bits((registers + 4 * location.register).load(np.uint32), 1 << location.bit)

    @functools.cache
    def read_saved_state() -> Reg:
        state = [emit.make_literal(0, np.int32)]
        with emit.emit_if(has_bit(x86_64.OSXSAVE_BIT), state):
            function = get_function(_XGETBV_SYMBOL, x86_64.XGETBV_CODE)
            state[0] = emit.call_indirect(function, "int32_t", [])
        return state[0]

    def has_feature(name: str) -> Reg:
        location = architecture.cpuid_bits[name]
        return has_bit(location) & _has_bits(read_saved_state(), location.state_mask)

    return has_feature
