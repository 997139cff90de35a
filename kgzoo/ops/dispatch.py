"""The choice between an operation's torch form, which runs on every device, and its kernel in `kgzoo.ops.cpu`.

The switches here hold for the thread or task that sets them. On the CPU, autograd runs in the thread that calls
`backward`, so a switch also holds for a backward pass that starts inside it.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.errors import unknown_name

LANES = 16
"""The float32 numbers in one of the kernels' vectors."""

# Each kernel's name, which is also its module's, and the least work that repays loading numba in a whole fit.
KERNELS = {
    "adam": 0,
    "bi_interaction": 2**22,  # edges × width
    "branches": 2**12,  # nodes
    "complex": 2**16,  # rows × width
    "convkb_chosen": 0,
    "convkb_sample": 0,
    "convkb_walk": 24,  # queries × filters; below that `convkb_chosen` is faster
    "edge_dot": 2**20,  # edges × width
    "frontier": 0,
    "label_walk": 2**13,  # sampled paths
    "mixture": 2**16,  # pairs × width
    "node_update": 0,
    "path_messages": 0,
    "path_sums": 2**14,  # links
    "path_walk": 2**13,  # edges of the graph
    "row_products": 0,
    "softmax_loss": 2**20,  # scores
    "strongest": 2**14,  # links
    "top_k": 2**19,  # scores of a block
    "transr_attention": 2**19,  # nodes × width
    "transr_loss": 2**21,  # nodes × width
}


class _Switches(NamedTuple):
    portable: bool = False
    off: frozenset[str] = frozenset()
    forced: bool = False
    records: tuple[set[str], ...] = ()


_switches = ContextVar("kgzoo_kernels", default=_Switches())  # noqa: B039


def find_kernel(name: str, size: int, *tensors: Tensor) -> ModuleType | None:
    """The module of the named kernel if it may do this much work on these tensors, or `None` for the torch form."""
    if not fits_kernels(*tensors):
        return None
    switches = _switches.get()
    if name in switches.off or (size < KERNELS[name] and not switches.forced):
        return None
    return import_module(f"kgzoo.ops.cpu.{name}")


def on_cpu(*tensors: Tensor) -> bool:
    """Whether a path made for the CPU may be taken."""
    return not torch.compiler.is_compiling() and not _switches.get().portable and all(each.is_cpu for each in tensors)


def fits_kernels(*tensors: Tensor) -> bool:
    """What every kernel needs: float32 on the CPU."""
    return on_cpu(*tensors) and all(tensor.dtype == torch.float32 for tensor in tensors)


def fits_vectors(*tensors: Tensor) -> bool:
    """What the kernels that multiply matrices also need: rows of whole vectors, and no autocast."""
    return all(tensor.size(-1) % LANES == 0 for tensor in tensors) and not torch.is_autocast_enabled("cpu")


def uncompiled[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`torch.compiler.disable`, which would take half a second to import for a program that compiles nothing."""
    disabled_function: list[Callable[P, T]] = []

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if not disabled_function:
            disabled_function.append(torch.compiler.disable(function))
        return disabled_function[0](*arguments, **options)

    return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else call


def portable() -> AbstractContextManager[None]:
    """Run on the CPU just the code that a GPU runs."""
    return _switched(portable=True)


def disabled(*names: str) -> AbstractContextManager[None]:
    """Use the torch forms in place of the named kernels."""
    for name in names:
        if name not in KERNELS:
            raise unknown_name("kernel", name, list(KERNELS))
    return _switched(off=_switches.get().off | set(names))


def forced() -> AbstractContextManager[None]:
    """Use the kernels that are not switched off for work of any size."""
    return _switched(forced=True)


@contextmanager
def recording() -> Iterator[set[str]]:
    """Yields a set that collects the names of the kernels that run."""
    names: set[str] = set()
    with _switched(records=(*_switches.get().records, names)):
        yield names


def note_launch(name: str) -> None:
    for names in _switches.get().records:
        names.add(name)


@contextmanager
def _switched(**changes: object) -> Iterator[None]:
    token = _switches.set(_switches.get()._replace(**changes))  # type: ignore[arg-type]
    try:
        yield
    finally:
        _switches.reset(token)
