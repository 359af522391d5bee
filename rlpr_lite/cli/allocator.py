"""A change to the whole process that cannot be undone, so only the command line makes it."""

import ctypes
import platform


def reuse_freed_memory() -> None:
    """glibc hands large freed blocks back to the system, and each step then pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
