"""The registration of architectures and instruction sets."""

import dataclasses

import pytest

from lite_targets.cpu.architectures import ARCHITECTURES
from lite_targets.cpu.compiler.isa import Isa, base, select_isa
from lite_targets.cpu.compiler.isa.arm import Neon64
from lite_targets.cpu.cpus import BOARDS, CPUS
from lite_targets.cpu.runtime.systems import linux


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_architecture_describes_its_cpus_consistently(architecture):
    assert len({cpu.pointer_bytes for cpu in architecture.cpus}) == 1
    assert architecture.boards.keys() <= {cpu.name for cpu in architecture.cpus}
    for cpu in architecture.cpus:
        assert CPUS[cpu.name] is cpu
        assert cpu.architecture == architecture.name
        assert not architecture.hwcap_bits or architecture.hwcap_bits.keys() >= set(cpu.features)


def test_board_names_differ_from_cpu_names():
    assert BOARDS.keys().isdisjoint(CPUS)


@pytest.mark.parametrize(
    ("kernel_architecture", "pointer_bytes", "expected"),
    [
        ("x86_64", 8, "x86_64"),
        ("x86_64", 4, "i386"),
        ("aarch64", 4, "arm"),
        ("armv8l", 8, "aarch64"),
        ("s390x", 8, "s390x"),
    ],
)
def test_process_architecture_follows_pointer_size(kernel_architecture, pointer_bytes, expected):
    assert linux._get_process_architecture(kernel_architecture, pointer_bytes) == expected


def test_select_isa_prefers_last_registered_feature(monkeypatch):
    monkeypatch.setattr(base, "_ISAS_BY_FEATURE", dict(base._ISAS_BY_FEATURE))

    @base.register_isa("sve")
    class Sve(Neon64):
        pass

    cpu = CPUS["neoverse-v1"]
    assert type(select_isa(dataclasses.replace(cpu, features=(*cpu.features, "sve")))) is Sve
    assert type(select_isa(cpu)) is Neon64
    assert type(select_isa(cpu.make_portable())) is Isa
