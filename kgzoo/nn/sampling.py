"""Drawing negatives for a whole batch at once."""

import torch
from torch import Tensor

from kgzoo.ops.adjacency import offsets, sorted_set


class NegativeSampler:
    """Draws, for each key, uniformly from the candidates that it is not paired with. There is no rejection loop.

    The r-th free candidate is r plus the number of taken ones below it, and that count is one binary search.
    """

    def __init__(self, keys: Tensor, taken: Tensor, num_keys: int, num_candidates: int) -> None:
        pairs = sorted_set(keys * num_candidates + taken)
        owners = pairs // num_candidates
        self.num_candidates = num_candidates
        self.ptr = offsets(torch.bincount(owners, minlength=num_keys))
        # Each taken candidate becomes the number of free ones below it. The stride keeps the keys apart.
        self.free_below = pairs + owners - (torch.arange(len(pairs), device=pairs.device) - self.ptr[owners])

    def __call__(self, keys: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor]:
        """One candidate a key, and whether the key has any free candidate. If it has none, the draw means nothing."""
        starts = self.ptr[keys]
        free = self.num_candidates - (self.ptr[keys + 1] - starts)
        nth = torch.randint(2**62, keys.shape, generator=generator, device=keys.device) % free.clamp(min=1)
        below = torch.searchsorted(self.free_below, keys * (self.num_candidates + 1) + nth, right=True) - starts
        return (nth + below).clamp(max=self.num_candidates - 1), free > 0
