"""Reading the owner and the access control list (ACL) of a directory on Windows."""

import ctypes
import functools
import os
import struct
from collections.abc import Iterator
from typing import TypeAlias

from lite.system.files import PathLike
from lite.system.windows_api import call_function, call_kernel32

_Sid: TypeAlias = tuple[int, ...]
"""A security identifier's authority and subauthorities: S-1-5-18 is (5, 18)."""

# The system, the administrators, a new file's creator and the owner, who is checked separately.
_TRUSTED_SIDS = {(5, 18), (5, 32, 544), (3, 0), (3, 4)}
_READ_AND_EXECUTE_RIGHTS = 0xA01200A9  # The generic ones, and those of a file.
_ACCESS_ALLOWED_TYPE, _ACCESS_DENIED_TYPE = 0, 1
_SE_FILE_OBJECT, _OWNER_AND_DACL_INFORMATION = 1, 0x05
_TOKEN_QUERY, _TOKEN_USER, _MAX_TOKEN_USER_BYTES = 0x08, 1, 128
_ACL_HEADER, _ACE_HEADER = struct.Struct("<4xH2x"), struct.Struct("<BxHI")

_call_advapi32 = functools.partial(call_function, "advapi32")


def is_private_directory(path: PathLike) -> bool:
    """Return whether only this user, the system and the administrators can write under `path`."""
    owner, acl, descriptor = (ctypes.c_void_p() for _ in range(3))
    _call_advapi32(
        "GetNamedSecurityInfoW", os.fspath(path), _SE_FILE_OBJECT, _OWNER_AND_DACL_INFORMATION,
        ctypes.byref(owner), 0, ctypes.byref(acl), 0, ctypes.byref(descriptor),
    )  # fmt: skip
    try:
        if not (owner.value and acl.value):  # Everyone has every right, as on a FAT volume.
            return False
        writers = {_read_sid(owner.value), *_iterate_writers(acl.value)}
        return writers <= {_read_user_sid(), *_TRUSTED_SIDS}
    finally:
        call_kernel32("LocalFree", descriptor)


def _iterate_writers(acl_address: int) -> Iterator[_Sid | None]:
    """Yield the trustee of each entry that grants more than reading, or None if it is unknown."""
    (entry_count,) = _ACL_HEADER.unpack(ctypes.string_at(acl_address, _ACL_HEADER.size))
    address = acl_address + _ACL_HEADER.size
    for _ in range(entry_count):
        entry_type, size, rights = _ACE_HEADER.unpack(ctypes.string_at(address, _ACE_HEADER.size))
        if entry_type != _ACCESS_DENIED_TYPE and rights & ~_READ_AND_EXECUTE_RIGHTS:
            is_known = entry_type == _ACCESS_ALLOWED_TYPE
            yield _read_sid(address + _ACE_HEADER.size) if is_known else None
        address += size


def _read_user_sid() -> _Sid:
    """Return the identifier of the user that this process runs as."""
    token, size = ctypes.c_void_p(), ctypes.c_uint32()
    process = call_kernel32("GetCurrentProcess")
    _call_advapi32("OpenProcessToken", process, _TOKEN_QUERY, ctypes.byref(token))
    try:
        user = ctypes.create_string_buffer(_MAX_TOKEN_USER_BYTES)
        _call_advapi32(
            "GetTokenInformation", token, _TOKEN_USER, user, len(user), ctypes.byref(size)
        )
    finally:
        call_kernel32("CloseHandle", token)
    return _read_sid(ctypes.c_size_t.from_buffer(user).value)


def _read_sid(address: int) -> _Sid:
    _, count, authority = struct.unpack("BB6s", ctypes.string_at(address, 8))
    return int.from_bytes(authority), *(ctypes.c_uint32 * count).from_address(address + 8)
