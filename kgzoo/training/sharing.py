"""What processes share apart from DDP: large graphs, and the gradients of a network that only early stages train."""

import socket
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kgzoo.evaluation.base import Processes

_SENT_ALONE = 2**16


def made_once[T](makers: Sequence[Callable[[], T]], processes: Processes) -> list[T]:
    """What each maker gives. A machine's processes divide that work, and then all map the same files into memory.

    All processes must call it together.
    """
    if processes.size == 1:
        return [make() for make in makers]
    with tempfile.TemporaryDirectory(prefix="kgzoo-", ignore_cleanup_errors=True) as own:
        folders: list[Any] = [None] * processes.size
        torch.distributed.all_gather_object(folders, (socket.gethostname(), own))
        near = [Path(folder) for host, folder in folders if host == socket.gethostname() and Path(folder).is_dir()]
        paths = [near[number % len(near)] / str(number) for number in range(len(makers))]
        for make, path in zip(makers, paths, strict=True):
            if path.parent == Path(own):
                torch.save(make(), path)
        torch.distributed.barrier()
        # These pickles come from the fit's own processes, in folders that only its user can open.
        made = [torch.load(path, mmap=True, weights_only=False) for path in paths]
        torch.distributed.barrier()
    return made


def keep_from_ddp(model: nn.Module, network: nn.Module) -> None:
    own = set(network.parameters())
    # DDP has no public name for this.
    vars(model)["_ddp_params_and_buffers_to_ignore"] = [name for name, each in model.named_parameters() if each in own]


@torch.no_grad()
def take_first_weights(network: nn.Module) -> None:
    for parameter in network.parameters():
        torch.distributed.broadcast(parameter, 0)


@torch.no_grad()
def average_gradients(network: nn.Module) -> None:
    """All processes must have gradients for the same parameters. The small ones travel together."""
    gradients, size = (
        [each.grad for each in network.parameters() if each.grad is not None],
        torch.distributed.get_world_size(),
    )
    small = [each for each in gradients if each.numel() < _SENT_ALONE]
    for each in (each for each in gradients if each.numel() >= _SENT_ALONE):
        torch.distributed.all_reduce(each.div_(size))
    if small:
        torch.distributed.all_reduce(joined := torch.cat([each.flatten() for each in small]) / size)
        for each, part in zip(small, joined.split([each.numel() for each in small]), strict=True):
            each.copy_(part.view_as(each))
