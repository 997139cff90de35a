"""Running a numba loop on CPU tensors, with torch's number of threads.

A loop divides its own work among the threads. So it is compiled once for any number of them, and in a third of the
time that a loop over `numba.prange` takes.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

from kgzoo.ops.dispatch import note_launch

# Everything but the flags that assume finite values: a NaN must reach the loss, where it stops the run.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_IMPORTING_PROCESS = os.getpid()
# Without OpenMP or TBB, numba aborts the process if two threads start parallel loops at once.
_POOL = threading.Lock()
_Task = ctypes.CFUNCTYPE(None, ctypes.c_int64)
# For what a loop calls. Inlined by LLVM: numba's own inlining leaves the arrays' reference counts in the loop.
inlined: Any = numba.njit(forceinline=True, **_OPTIONS)


def _cached_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use and keep the result on disk. Where no folder is writable, each process compiles anew."""
    compiled = numba.njit(nogil=True, **options)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def parallel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile on first use, and call `function(thread, threads, ...)` on each thread. Tensors arrive as arrays."""
    loop: Any = _cached_jit(function, **_OPTIONS)
    kernel, compiled_for = function.__module__.rpartition(".")[2], set()

    @functools.wraps(function)
    def launch(*arguments: Any) -> None:
        note_launch(kernel)
        threads, arrays = torch.get_num_threads(), _as_arrays(arguments)
        # OpenMP aborts a forked process that starts a parallel loop.
        if threads == 1 or os.getpid() != _IMPORTING_PROCESS:
            loop(0, 1, *arrays)
            return
        # Here, because a worker thread's stack may be too small for LLVM.
        if (types := _types_of(arrays)) not in compiled_for:
            loop.compile(tuple(map(numba.typeof, (0, 1, *arrays))))
            compiled_for.add(types)
        _run_on_threads(lambda thread: loop(thread, threads, *arrays), threads)

    return launch


@inlined
def partition(thread: int, threads: int, count: int) -> tuple[int, int]:
    """The start and the stop of a thread's part of `count` rows of equal cost."""
    return count * thread // threads, count * (thread + 1) // threads


def _as_arrays(value: Any) -> Any:
    """Tensors, in tuples too, as arrays that share their memory."""
    if isinstance(value, tuple):
        return tuple(map(_as_arrays, value))
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else value


def _types_of(value: Any) -> Any:
    """What numba compiles apart, found without its slow `typeof`."""
    if isinstance(value, tuple):
        return tuple(map(_types_of, value))
    return (value.dtype, value.ndim, value.flags.c_contiguous) if isinstance(value, np.ndarray) else type(value)


def _run_on_threads(work: Callable[[int], None], threads: int) -> None:
    # An error cannot pass through numba's pool, so it is raised afterwards. Only Ctrl-C can leave no outcome.
    errors: list[BaseException | None] = [KeyboardInterrupt()] * threads

    def task(thread: int) -> None:
        try:
            work(thread)
            errors[thread] = None
        except BaseException as error:
            errors[thread] = error

    with _POOL:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        _start(_Task(task), threads)
    if torch.get_num_threads() != threads:  # Starting numba's pool changes it.
        torch.set_num_threads(threads)
    for error in filter(None, errors):
        raise error


@functools.partial(_cached_jit, parallel=True)
def _start(task: Any, threads: int) -> None:
    for thread in numba.prange(threads):
        task(np.int64(thread))
