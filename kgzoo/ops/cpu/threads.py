"""Running a compiled loop on numba's threads, with no Python between them.

Threads that call back into Python take turns at its lock, which costs more than many a loop's work.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils

# Untyped, because a kernel calls an intrinsic without the first argument that it is written with.
intrinsic: Any = numba.extending.intrinsic
_WORD = ir.IntType(64)
_TASK = ir.FunctionType(_WORD, [_WORD, _WORD])
# Without OpenMP or TBB, numba aborts the process if two threads start parallel loops at once.
_POOL = threading.Lock()


def cached_jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use and keep the result on disk. Where no folder is writable, each process compiles anew."""
    compiled = numba.njit(nogil=True, **options)(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def on_threads(loop: Any, example: tuple) -> Callable[[int, tuple], None]:
    """A function of `threads` and of arguments with the types of `example`, which runs `loop` on each thread."""
    name, word, kinds = f"{loop.__module__}.{loop.__name__}", numba.int64, numba.typeof(example)
    addresses = _address(_start, (word,) * 3), _address(loop, (word, word, *kinds))
    # A copy with a cache of its own, since processes that add to one cache at once can mix up its entries.
    own = FunctionType(_enter.__code__, globals())
    own.__qualname__ = name
    enter = cached_jit(own).compile((word, word, word, kinds))

    def run(threads: int, arguments: tuple) -> None:
        with _POOL:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            failures = enter(*addresses, threads, arguments)
        if torch.get_num_threads() != threads:  # Starting numba's pool changes it.
            torch.set_num_threads(threads)
        if failures:  # The loops check nothing, so only an allocation can fail.
            raise MemoryError(f"{name} could not allocate its buffers.")

    return run


def _address(function: Any, kinds: tuple) -> int:
    function.compile(kinds)
    compiled = function.overloads[kinds]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _call(context: Any, builder: Any, address: Any, result: Any, kinds: tuple, values: list) -> Any:
    """IR that calls the function which numba has compiled at `address`. Gives its status and its result."""
    callee = builder.inttoptr(address, context.call_conv.get_function_type(result, kinds).as_pointer())
    return context.call_conv.call_function(builder, callee, result, kinds, values)


def _borrowed(builder: Any, kind: Any, value: Any) -> Any:
    """The value with arrays that count no references. The caller keeps them, and threads would fight over a count."""
    if isinstance(kind, numba.types.Array):
        return builder.insert_value(value, value.type.elements[0](None), 0)
    for index, part in enumerate(getattr(kind, "types", ())):  # Those of a tuple.
        value = builder.insert_value(value, _borrowed(builder, part, builder.extract_value(value, index)), index)
    return value


@intrinsic
def _fork(_context: Any, start: Any, loop: Any, threads: Any, arguments: Any) -> Any:
    """Hand `_start` a task that unpacks the arguments and calls the loop. So `_start` is compiled only once."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values[1:]))
        task = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
        task.linkage, inside = "internal", ir.IRBuilder(task.append_basic_block())
        address, count, packed = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(task.args[0], shared.type)))
        given = [
            task.args[1],
            count,
            *cgutils.unpack_tuple(inside, _borrowed(inside, arguments, packed), len(arguments)),
        ]
        status, _ = _call(context, inside, address, numba.none, (threads, threads, *arguments), given)
        inside.ret(inside.zext(status.is_error, _WORD))
        pointers = [builder.ptrtoint(pointer, _WORD) for pointer in (task, shared)]
        return _call(context, builder, values[0], numba.int64, (threads,) * 3, [*pointers, values[2]])[1]

    return numba.int64(start, loop, threads, arguments), generate


@intrinsic
def _run_task(_context: Any, task: Any, shared: Any, thread: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])

    return numba.int64(numba.int64, numba.int64, numba.int64), generate


def _enter(start: int, loop: int, threads: int, arguments: tuple) -> int:
    return _fork(start, loop, threads, arguments)


@functools.partial(cached_jit, parallel=True)
def _start(task: int, shared: int, threads: int) -> int:
    failures = 0
    for thread in numba.prange(threads):
        failures += _run_task(task, shared, thread)
    return failures
