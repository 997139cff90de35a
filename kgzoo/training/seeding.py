"""Repeatable randomness that leaves the program's own as it was."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from pytorch_lightning.utilities.seed import isolate_rng


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch, NumPy and `random` meanwhile, and CUDA if that is the `device`."""
    cuda = device is not None and device.type == "cuda"
    with isolate_rng(include_cuda=cuda):
        (torch.manual_seed if cuda else torch.default_generator.manual_seed)(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        yield
