"""A log of events, and what it says about each user's items and about each item."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from kgzoo.nn.networks.graphs import InteractionGraph
from kgzoo.ops.adjacency import Adjacency, offsets, sort_keys
from kgzoo.ops.frontier import positions
from kgzoo.ops.paths import sum_at

_HALF_LIVES = (0.07, 0.25, 0.7, 2.0)


@dataclass(kw_only=True, eq=False)
class EventGraph(InteractionGraph):
    """Also has every event, the words of the items and the attributes of the users.

    Attributes:
        events: (user, item) rows.
        times: Of each event, in periods. All are 0 in a log with no times.
        marks: [events, n]. The first column is 1 for a positive.
        words: (item, word) rows.
        user_facts: (user, relation, value) rows. Relations and values have numbers of their own.
        follows_calendar: The rows to predict come after all those known, so old rows say less.
    """

    events: Tensor
    times: Tensor
    marks: Tensor
    words: Tensor
    user_facts: Tensor
    is_dated: bool
    repeats: bool
    follows_calendar: bool = False
    num_user_relations: int = 0
    num_user_values: int = 0
    _shared: dict[Any, Any] = field(default_factory=dict, repr=False)

    def shared[T](self, derive: Callable[[Self], T]) -> T:
        """`once`, for what does not depend on the events. It is shared with the graphs of `with_events`."""
        if (key := (derive, self.device)) not in self._shared:
            self._shared[key] = derive(self)
        return self._shared[key]

    def with_events(self, kept: Tensor) -> Self:
        """The graph as it would be if the log had only these events."""
        events, marks = self.events[kept], self.marks[kept]
        pairs = distinct_pairs(events[marks[:, 0] > 0], self.num_items)
        is_warm = torch.zeros_like(self.is_warm).index_fill_(0, pairs[:, 1], True)
        return replace(self, events=events, times=self.times[kept], marks=marks, interactions=pairs, is_warm=is_warm)


class Histories(NamedTuple):
    """Each user's distinct items, in the order of their latest events.

    Attributes:
        ages: [entries, 2]: how many periods before the log's end the first and the latest event were.
        marks: The sums of the events' marks.
    """

    ptr: Tensor
    items: Tensor
    ages: Tensor
    marks: Tensor

    @classmethod
    def of(cls, graph: EventGraph) -> Histories:
        by_time = graph.times.argsort(stable=True)
        (users, items), times, count = graph.events[by_time].T, graph.times[by_time], len(by_time)
        keys, pairs = (users * graph.num_items + items).unique(return_inverse=True)
        steps = torch.arange(count, device=graph.device)
        ends = [keys.scatter_reduce(0, pairs, steps, end, include_self=False) for end in ("amin", "amax")]
        order = (keys // graph.num_items * count + ends[1]).argsort()
        marks = graph.marks.new_zeros(len(keys), graph.marks.size(1)).index_add_(0, pairs, graph.marks[by_time])
        ages = (times[-1:] - times[torch.stack(ends, 1)[order]]).float()
        ptr = offsets(torch.bincount(keys // graph.num_items, minlength=graph.num_users))
        return cls(ptr, keys[order] % graph.num_items, ages, marks[order])

    @property
    def users(self) -> Tensor:
        return torch.repeat_interleave(self.ptr.diff(), output_size=len(self.items))

    def rows(self, num_items: int) -> Adjacency:
        return Adjacency(self.ptr, self.items, num_items)

    def select(self, users: Tensor) -> Histories:
        ptr, entries = self.rows(0).edges_into(users)
        return Histories(ptr, *(part.index_select(0, entries) for part in self[1:]))

    def where(self, kept: Tensor) -> Histories:
        return self if kept.all() else Histories(offsets(kept)[self.ptr], *(part[kept] for part in self[1:]))

    @property
    def is_chosen(self) -> Tensor:
        return self.marks[:, 0] > 0

    def positives(self) -> Histories:
        return self.where(self.is_chosen)

    def adding(self, users: Tensor, items: Tensor, marks: Tensor) -> Histories:
        """With one more event, just now and with these `marks`, for each of these distinct pairs."""
        found = positions(users << 32 | items, self.users << 32 | self.items)
        ages, sums, again = self.ages.new_zeros(len(items), 2), marks.repeat(len(items), 1), found >= 0
        ages[found[again], 0] = self.ages[again, 0]
        sums[found[again]] += self.marks[again]
        rest = self.where(~again)
        order, ptr = sort_keys(torch.cat([rest.users, users]), len(self.ptr) - 1)
        return Histories(ptr, *(torch.cat(parts)[order] for parts in zip(rest[1:], (items, ages, sums), strict=True)))

    def later_entries(self) -> Tensor:
        """How many follow each entry in its history."""
        return self.ptr[1:].index_select(0, self.users) - torch.arange(1, len(self.items) + 1, device=self.ptr.device)

    def latest(self, count: int) -> Histories:
        return self.where(self.later_entries() < count)


def distinct_pairs(pairs: Tensor, num_items: int) -> Tensor:
    keys = (pairs[:, 0] * num_items + pairs[:, 1]).unique()
    return torch.stack([keys // num_items, keys % num_items], 1)


def signed_log(x: Tensor) -> Tensor:
    """Linear near 0, and logarithmic far from it."""
    return x.abs().log1p().copysign(x)


def item_statistics(histories: Histories, num_items: int, is_dated: bool) -> list[Tensor]:
    """One number an item in each. The first is log(1 + its users), and the second is 1 if it has none."""
    chosen = histories.positives()
    items, users, (first, last) = chosen.items, chosen.users, chosen.ages.T

    def total(values: Tensor) -> Tensor:
        return sum_at(values, items, num_items)

    counts, sizes = total(torch.ones_like(last)), chosen.ptr.diff().float()[users]
    shares = (sum_at(marks, histories.items, num_items) / (counts + 3) for marks in signed_log(histories.marks).T)
    found = [counts.log1p(), (counts == 0).float(), (total(sizes.rsqrt()) + 0.1).log(), *shares]
    if not is_dated:
        return found
    joined = first.new_zeros(len(chosen.ptr)).scatter_reduce_(0, users, first, "amax")[users]
    sales = [
        *((-last / half_life).exp2() for half_life in _HALF_LIVES),
        (-first / 0.1).exp2(),  # Users who chose it for the first time,
        (-first / 0.4).exp2(),
        (-first / 0.7).exp2() * (joined - first < 0.03),  # those who did so on their first visit,
        (-last / 0.5).exp2() * sizes.rsqrt() * 6,  # and those who choose little.
    ]
    seen = sum_at((-histories.ages[:, 1] / 0.25).exp2(), histories.items, num_items)
    age = counts.new_zeros(num_items).scatter_reduce_(0, items, first, "amax")
    idle = counts.new_zeros(num_items).scatter_reduce_(0, items, last, "amin", include_self=False)
    lateness = total(0.5 - chosen.later_entries() / sizes) / (counts + 5)
    recent = ((each + 0.3).log() for each in (*map(total, sales), seen))
    return [*found, *recent, (30 * age).log1p(), (30 * idle).log1p(), 5 * lateness]
