"""Telling the C library's allocator to keep freed memory, which the command line does while it trains."""

import ctypes
import gc
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The values that glibc's own tuning settles on once a program has freed a large block.
_USUAL = {_M_TRIM_THRESHOLD: 2**26, _M_MMAP_THRESHOLD: 2**25}
# Larger blocks still go back, so that the heap of a very large graph does not fragment.
_KEEPING = {_M_TRIM_THRESHOLD: 2**31 - 1, _M_MMAP_THRESHOLD: 2**28}
_lock, _depth = threading.Lock(), 0


@contextmanager
def keep_freed_memory() -> Iterator[None]:
    """Keep freed memory for reuse, in the whole process, and give it back at the end. Does nothing without glibc.

    glibc returns every freed block of over 32 MB to the system, so the next training step faults it in again page by
    page. On a large graph that costs more than the arithmetic.
    """
    _change_depth(1)
    try:
        yield
    finally:
        _change_depth(-1)


def return_freed_memory() -> None:
    """Give the system the gaps that a pass over a very large graph has left in the heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def collect_garbage() -> None:
    """A model refers to itself through its stages, so a large one that is done with waits for the collector."""
    gc.collect()
    return_freed_memory()


def _change_depth(change: int) -> None:
    """Uses may nest or overlap in threads, and the setting lasts until the last one ends."""
    global _depth
    if platform.libc_ver()[0] != "glibc":
        return
    with _lock:
        _depth += change
        libc = ctypes.CDLL(None)
        for option, value in (_KEEPING if _depth else _USUAL).items():
            libc.mallopt(option, value)
        if not _depth:
            return_freed_memory()
