"""The commands tell glibc how much freed memory to keep. Other C libraries are left alone."""

import ctypes
import mmap
import platform
from functools import cache
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**30
_LARGEST_KEPT_BYTES = 2**27

_ceiling_bytes = 0


@cache
def keep_freed_memory() -> None:
    """glibc returns every large tensor to the system, and the next step faults it in again."""
    if glibc := _glibc():
        glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        glibc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES)


def release_stranded_memory() -> None:
    """Loops over a cohort call this. It costs little until the process has grown by 1 GB.

    A small result that outlives a large tensor keeps glibc from using that tensor's place again,
    so a loop that keeps one for each scan would grow by megabytes a scan.
    """
    global _ceiling_bytes
    if (glibc := _glibc()) and _resident_bytes() > _ceiling_bytes:
        glibc.malloc_trim(0)
        _ceiling_bytes = _resident_bytes() + _KEPT_BYTES


def is_out_of_memory(error: RuntimeError) -> bool:
    """Tells whether a GPU is full. An Apple GPU says so in a plain RuntimeError."""
    return type(error).__name__ == "OutOfMemoryError" or "MPS backend out of memory" in str(error)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
