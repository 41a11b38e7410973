"""The cache of compiled models on Windows, and the checks of its directory's ACL."""

import ctypes
import struct

import pytest

import lite
from lite.system import windows_security
from lite.system.files import open_atomic_write
from lite.system.windows_api import call_function
from lite_targets.cpu import CpuTarget
from support.models.onnx_models import (
    assert_identical,
    convert_to_bytes,
    make_random_array,
    make_small_cnn,
)

INPUT = make_random_array((1, 3, 8, 8))
DACL_INFORMATION = 4
EVERYONE, USERS = (1, 0), (5, 32, 545)


def parse_descriptor(text):
    """Return the address of the security descriptor that the SDDL `text` describes."""
    descriptor, name = ctypes.c_void_p(), "ConvertStringSecurityDescriptorToSecurityDescriptorW"
    call_function("advapi32", name, text, 1, ctypes.byref(descriptor), 0)
    return descriptor.value


def test_second_load_uses_cache_in_local_app_data(tmp_path, monkeypatch):
    monkeypatch.delenv("EDGELITE_CACHE")
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "Äpfel und Birnen"))
    contents = convert_to_bytes(make_small_cnn())
    expected = lite.load(contents, "cpu").run(INPUT)
    assert len(list(tmp_path.glob("*/edgelite/*.litex"))) == 1
    monkeypatch.setattr(CpuTarget, "compile", lambda *_: pytest.fail("the model was compiled"))
    assert_identical(lite.load(contents, "cpu").run(INPUT), expected)


def test_cache_is_bypassed_if_everyone_can_write(tmp_path, monkeypatch):
    descriptor = parse_descriptor("D:P(A;OICI;FA;;;WD)")
    call_function("advapi32", "SetFileSecurityW", str(tmp_path), DACL_INFORMATION, descriptor)
    monkeypatch.setenv("EDGELITE_CACHE", str(tmp_path))
    assert lite.load(convert_to_bytes(make_small_cnn())).target == "cpu"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("entries", "expected_writers"),
    [
        ("(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)", [(5, 18), (5, 32, 544)]),
        ("(A;OICI;0x1200a9;;;BU)(A;OICIIO;GRGX;;;BU)", []),
        ("(A;CI;0x2;;;BU)", [USERS]),
        ("(A;OIIO;GW;;;WD)", [EVERYONE]),
        ("(A;;WD;;;WD)", [EVERYONE]),
        ("(D;;FA;;;WD)", []),
    ],
    ids=["system", "read", "add file", "inherited write", "change ACL", "deny"],
)
def test_acl_lists_trustees_with_write_access(entries, expected_writers):
    descriptor = parse_descriptor(f"D:{entries}")
    (acl_offset,) = struct.unpack("<16xI", ctypes.string_at(descriptor, 20))
    assert list(windows_security._iterate_writers(descriptor + acl_offset)) == expected_writers


def test_atomic_write_keeps_file_that_another_handle_has_open(tmp_path):
    path = tmp_path / "model.litex"
    path.write_bytes(b"old")
    with (
        path.open("rb"),
        pytest.raises(lite.FileError, match="cannot write"),
        open_atomic_write(path) as stream,
    ):
        stream.write(b"new")
    assert {x: x.read_bytes() for x in tmp_path.iterdir()} == {path: b"old"}
    with open_atomic_write(path) as stream:
        stream.write(b"\n\x1a\r\n")
    assert path.read_bytes() == b"\n\x1a\r\n"
