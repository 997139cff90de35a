"""Edges grouped by their target: a CSR matrix that remembers its transpose."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kgzoo.ops.dispatch import on_cpu


class Movable:
    """An object made of tensors that follows a model to its device, without being one of its buffers."""

    def to(self, device: torch.device | str) -> Self:
        moved = copy.copy(self)
        vars(moved).update({name: move(value, device) for name, value in vars(self).items()})
        return moved


def move(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, Tensor | Movable):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(move(part, device) for part in value)
    return value


def sort_keys(keys: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The stable order of keys in [0, size), and where each key's run starts in it."""
    if not on_cpu(keys):  # `bincount` would wait for the device.
        rising, order = keys.sort(stable=True)
        return order, starts_in(rising, size)
    if size <= 2**16 and len(keys) < 2**15:
        # NumPy sorts 16-bit keys by radix, which torch does only for longer inputs.
        order = torch.from_numpy(keys.numpy().astype("uint16").argsort(kind="stable"))
    else:
        order = (keys.int() if size < 2**31 else keys).argsort(stable=True)
    return order, offsets(torch.bincount(keys, minlength=size))


def starts_in(rising: Tensor, size: int) -> Tensor:
    """Where the run of each number up to `size` starts."""
    return torch.searchsorted(rising, torch.arange(size + 1, device=rising.device))


def distinct(values: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """`values.unique(return_inverse=True)` for values in [0, size), without a sort where they are many."""
    if 16 * len(values) < size:
        return values.unique(return_inverse=True)
    present = torch.zeros(size, dtype=torch.bool, device=values.device).index_fill_(0, values, True)
    return present.nonzero().flatten(), (present.cumsum(0) - 1).index_select(0, values)


def sorted_set(values: Tensor) -> Tensor:
    """`values.unique()`. NumPy's sort takes a tenth of the time."""
    return torch.from_numpy(np.sort(values.numpy())).unique_consecutive() if on_cpu(values) else values.unique()


def inverse_permutation(order: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    positions = torch.arange(len(order), dtype=dtype, device=order.device)
    return torch.empty_like(positions).index_copy_(0, order, positions)


def offsets(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


class Adjacency(Movable):
    """The edges into target t are `ptr[t]:ptr[t + 1]`, and `sources` holds where each comes from.

    Indices are trusted here. `kgzoo.nn.PreparedGraph` is what checks them.
    """

    def __init__(self, ptr: Tensor, sources: Tensor, num_sources: int) -> None:
        self.ptr = ptr
        self.sources = sources
        self.num_sources = num_sources
        self.weight: Tensor | None = None
        self._unweighted: Adjacency | None = None

    @classmethod
    def sort(cls, sources: Tensor, targets: Tensor, num_sources: int, num_targets: int) -> tuple[Adjacency, Tensor]:
        """Group edges by target. Also returns each sorted edge's position in the input."""
        order, ptr = sort_keys(targets, num_targets)
        return cls(ptr, sources.index_select(0, order), num_sources), order

    @classmethod
    def identity(cls, count: int, device: torch.device) -> Adjacency:
        steps = torch.arange(count + 1, device=device)
        return cls(steps, steps[:-1], count)

    @property
    def num_targets(self) -> int:
        return len(self.ptr) - 1

    @property
    def num_edges(self) -> int:
        return len(self.sources)

    @property
    def degrees(self) -> Tensor:
        return self.ptr.diff()

    @cached_property
    @torch.inference_mode(False)  # Kept, so it may serve training later.
    def targets(self) -> Tensor:
        if self._unweighted is not None:
            return self._unweighted.targets
        return torch.repeat_interleave(self.degrees, output_size=self.num_edges)

    @cached_property
    @torch.inference_mode(False)  # Kept, so it may serve training later.
    def transposed(self) -> tuple[Adjacency, Tensor]:
        """The reversed edges, and the position of each in this adjacency."""
        if self._unweighted is None or self.weight is None:
            return Adjacency.sort(self.targets, self.sources, self.num_targets, self.num_sources)
        reverse, order = self._unweighted.transposed
        return reverse.weighted(self.weight.detach().index_select(0, order)), order

    def weighted(self, weight: Tensor) -> Adjacency:
        """The same edges with weights that are used more than once, so that they are transposed only once."""
        twin = Adjacency(self.ptr, self.sources, self.num_sources)
        twin.weight, twin._unweighted = weight, self._unweighted or self
        return twin

    def rows(self, start: int, stop: int) -> Adjacency:
        """The edges into a range of targets, without their weights."""
        if start == 0 and stop >= self.num_targets:
            return self
        ptr = self.ptr[start : stop + 1]
        return Adjacency(ptr - ptr[0], self.sources[ptr[0] : ptr[-1]], self.num_sources)

    def where(self, kept: Tensor) -> Adjacency:
        """Only the edges that are marked, with their weights."""
        edges = kept.nonzero().flatten()
        rows = Adjacency(torch.searchsorted(edges, self.ptr), self.sources.index_select(0, edges), self.num_sources)
        return rows if self.weight is None else rows.weighted(self.weight.index_select(0, edges))

    def first(self, count: int) -> Adjacency:
        """Only so many edges into each target."""
        return self.where(torch.arange(self.num_edges, device=self.ptr.device) - self.ptr[self.targets] < count)

    def padded(self, values: Any, width: int, fill: float) -> Tensor:
        """The edges' values as [targets, width]. No target may have more edges."""
        is_used = torch.arange(width, device=self.ptr.device) < self.degrees[:, None]
        return values.new_full(is_used.shape, fill).masked_scatter_(is_used, values)

    def select(self, targets: Tensor) -> Adjacency:
        """The edges into `targets`, which may repeat, without their weights."""
        ptr, edges = self.edges_into(targets)
        return Adjacency(ptr, self.sources.index_select(0, edges), self.num_sources)

    def select_weighted(self, targets: Tensor) -> Adjacency:
        """`select`, with the weights."""
        assert self.weight is not None
        ptr, edges = self.edges_into(targets)
        return Adjacency(ptr, self.sources[edges], self.num_sources).weighted(self.weight[edges])

    def edges_into(self, targets: Tensor, limit: int | None = None, repeat: bool = True) -> tuple[Tensor, Tensor]:
        """The `ptr` and the positions of the edges into `targets`.

        With a `limit`, each target that has edges gets exactly that many at random: distinct ones where it has
        enough, and drawn with replacement where it has fewer. Without `repeat` such a target just keeps its edges.
        """
        starts = self.ptr.index_select(0, targets)
        degrees = self.ptr.index_select(0, targets + 1) - starts
        if limit is not None:
            drawn, columns = _draw(degrees, limit), torch.arange(limit, device=starts.device)
            counts = (degrees > 0) * limit if repeat else degrees.clamp(max=limit)
            drawn = drawn if repeat else torch.where(degrees[:, None] < limit, columns, drawn)
            ptr, edges = offsets(counts), starts[:, None] + drawn
            return ptr, edges.flatten() if ptr[-1] == edges.numel() else edges[columns < counts[:, None]]
        return ranges(starts, degrees)


def ranges(starts: Tensor, sizes: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Where each range lies among all their numbers, and those. A known `total` spares a wait for the device."""
    ptr = offsets(sizes)
    shifts = torch.repeat_interleave(starts - ptr[:-1], sizes, output_size=total)
    return ptr, shifts + torch.arange(len(shifts), device=ptr.device)


def _draw(degrees: Tensor, count: int) -> Tensor:
    """`count` uniform positions below each degree, by Floyd's algorithm where they can be distinct."""
    enough, steps = degrees >= count, torch.arange(1 - count, 1, device=degrees.device)
    ceilings = torch.addcmul(degrees.clamp(min=1), steps[:, None], enough.long())
    drawn = torch.rand(ceilings.shape, dtype=torch.float64, device=degrees.device).mul_(ceilings).long()
    for step in range(1, count):
        taken = enough & (drawn[:step] == drawn[step]).any(0)
        drawn[step] = torch.where(taken, ceilings[step] - 1, drawn[step])
    return drawn.T
