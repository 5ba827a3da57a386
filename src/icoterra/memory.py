"""Configuration of the C memory allocator."""

import ctypes
import platform

# The numbers of these `mallopt` parameters in malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def configure_malloc(max_bytes: int = 2**30) -> None:
    """Make glibc reuse freed blocks of up to `max_bytes`. By default it unmaps them, which costs page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, max_bytes)
        mallopt(_M_TRIM_THRESHOLD, min(8 * max_bytes, 2**30))
