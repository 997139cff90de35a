"""Running a numba loop on CPU tensors, with torch's number of threads.

A loop divides its own work among the threads. So it is compiled once for any number of them, and in a third of the
time that a loop over `numba.prange` takes.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

from kgzoo.ops.cpu.threads import cached_jit, on_threads
from kgzoo.ops.dispatch import note_launch

# Everything but the flags that assume finite values: a NaN must reach the loss, where it stops the run.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}
_IMPORTING_PROCESS = os.getpid()
# For what a loop calls. Inlined by LLVM: numba's own inlining leaves the arrays' reference counts in the loop.
inlined: Any = numba.njit(forceinline=True, **_OPTIONS)


def parallel(function: Callable[..., None]) -> Any:
    """Compile on first use, and call `function(thread, threads, ...)` on each thread. Tensors arrive as arrays.

    Another kernel may call the result's `loop`.
    """
    loop = cached_jit(function, **_OPTIONS)
    kernel, runners = function.__module__.rpartition(".")[2], {}

    @functools.wraps(function)
    def launch(*arguments: Any) -> None:
        note_launch(kernel)
        threads, arrays = torch.get_num_threads(), _as_arrays(arguments)
        # OpenMP aborts a forked process that starts a parallel loop.
        if threads == 1 or os.getpid() != _IMPORTING_PROCESS:
            loop(0, 1, *arrays)
            return
        if (types := _types_of(arrays)) not in runners:
            runners[types] = on_threads(loop, arrays)
        runners[types](threads, arrays)

    vars(launch)["loop"] = loop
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
    if not isinstance(value, np.ndarray):
        return type(value)
    return (value.dtype, value.ndim, value.flags.c_contiguous, value.flags.f_contiguous)
