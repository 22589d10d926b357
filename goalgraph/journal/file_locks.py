"""Locks on byte ranges of a file.

A POSIX record lock belongs to the process, which loses it when it closes any descriptor of the file. A tool
that copies or searches the store's folder does just that. So where the system has them (Linux), these are
open file description locks, which belong to one descriptor. The two kinds exclude each other.
"""

from __future__ import annotations

import errno
import os
import struct
import sys
from typing import Literal

Mode = Literal["shared", "exclusive", "none"]

if sys.platform == "linux":
    import fcntl

    BY_DESCRIPTOR = True
    _FLOCK = struct.Struct("hhqqi4x")
    _TYPES = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}

    def _set(descriptor: int, mode: Mode, start: int, length: int) -> None:
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(_TYPES[mode], os.SEEK_SET, start, length, 0))

    def _test(descriptor: int, byte: int) -> None:
        found = fcntl.fcntl(
            descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
        )
        if _FLOCK.unpack(found)[0] != fcntl.F_UNLCK:
            raise BlockingIOError(errno.EAGAIN, "locked")

elif sys.platform == "win32":
    import msvcrt

    BY_DESCRIPTOR = True

    def _set(descriptor: int, mode: Mode, start: int, length: int) -> None:
        os.lseek(descriptor, start, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK if mode == "none" else msvcrt.LK_NBLCK, length)

    def _test(descriptor: int, byte: int) -> None:
        _set(descriptor, "exclusive", byte, 1)
        _set(descriptor, "none", byte, 1)

else:
    import fcntl

    BY_DESCRIPTOR = False
    _TYPES = {"shared": fcntl.LOCK_SH, "exclusive": fcntl.LOCK_EX, "none": fcntl.LOCK_UN}

    def _set(descriptor: int, mode: Mode, start: int, length: int) -> None:
        fcntl.lockf(descriptor, _TYPES[mode] | (0 if mode == "none" else fcntl.LOCK_NB), length, start)

    def _test(descriptor: int, byte: int) -> None:
        os.lseek(descriptor, byte, os.SEEK_SET)
        os.lockf(descriptor, os.F_TEST, 1)


_REFUSED = (errno.EACCES, errno.EAGAIN)


def lock(descriptor: int, mode: Mode, start: int, length: int = 1) -> bool:
    """Take or drop a lock, without waiting. Returns False if someone else's is in the way."""
    try:
        _set(descriptor, mode, start, length)
    except OSError as error:
        if error.errno not in _REFUSED:
            raise
        return False
    return True


def is_locked(descriptor: int, byte: int) -> bool:
    """Whether someone else has locked the byte. The descriptor may be read-only."""
    try:
        _test(descriptor, byte)
    except OSError as error:
        if error.errno not in _REFUSED:
            raise
        return True
    return False
