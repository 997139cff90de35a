"""A batch of users, as the ranker is asked about them."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.nn.ranker.graph import RankerGraph
from kgzoo.nn.ranker.histories import signed_log
from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.paths import sum_at

LONGEST_HISTORY = 256


class Users(NamedTuple):
    """
    Attributes:
        nodes: What each holds: the node of the bestsellers, their latest items, and their own attributes.
        entry_features: What is known of each of these entries, mostly as logarithms.
        relations: That of each entry which is an attribute of the user, and -1 for the others.
        items: Only the items. `item_entries` are their positions among the nodes.
        features: Of each user. The first is the logarithm of their number of items, less a typical one.
        excluded: What they have chosen, unless it may be chosen again.
    """

    nodes: Adjacency
    entry_features: Tensor
    relations: Tensor
    items: Adjacency
    item_entries: Tensor
    features: Tensor
    excluded: Adjacency | None

    @classmethod
    def of(cls, graph: RankerGraph, users: Tensor, is_dated: bool) -> Users:
        whole, facts = graph.histories.select(users), torch.stack(graph.user_values.out_of(users), 1)
        histories, count, size = whole.latest(LONGEST_HISTORY), len(whole.ptr) - 1, graph.num_items
        owners, lengths = histories.users, whole.ptr.diff().float()
        degrees, marks = graph.item_features[:, 0].index_select(0, histories.items) - 3, signed_log(histories.marks)

        def mean(values: Tensor) -> Tensor:
            return sum_at(values, owners, count) / lengths.clamp(1, LONGEST_HISTORY)

        has_vectors = graph.has_vectors.expand(count)
        of_users = [lengths.log1p() - 3, (lengths == 0).float(), mean(degrees), mean(marks[:, 0]), has_vectors]
        of_entries = [degrees, marks[:, 0] - 0.7, *marks.T[1:]]
        if is_dated:
            first, last = histories.ages.T
            idle = last.new_zeros(count).scatter_reduce_(0, owners, last, "amin", include_self=False)
            joined = last.new_zeros(count).scatter_reduce_(0, owners, first, "amax")
            of_users += [(10 * idle).log1p(), (10 * joined).log1p()]
            before_latest = (last - idle.index_select(0, owners)).mul(1000).log1p() / 3
            later = histories.later_entries().float()
            of_entries += [later.log1p() - 2, later / 50, before_latest, (10 * last).log1p() - 2]
            of_entries += [last.clamp(max=12) / 4, (10 * (first - last)).log1p()]
        features, every = torch.stack(of_users, 1), torch.arange(count, device=graph.device)

        nodes = torch.cat([histories.items, torch.full_like(every, size), size + 1 + facts[:, 1]])
        owners = torch.cat([owners, every, facts[:, 0]])
        rows, order = Adjacency.sort(nodes, owners, len(graph.links.starts), count)
        entries = features.new_zeros(len(nodes), len(of_entries) + 1)
        entries[: len(degrees), 1:] = torch.stack(of_entries, 1)
        entries[: len(degrees), 0] = features[:, 0].index_select(0, owners[: len(degrees)])
        relations = torch.cat([nodes.new_full((len(nodes) - len(facts),), -1), facts[:, 2]]).index_select(0, order)
        item_entries = (rows.sources < size).nonzero().flatten()
        excluded = None if graph.repeats else whole.positives().rows(size)
        return cls(
            rows, entries.index_select(0, order), relations, histories.rows(size), item_entries, features, excluded
        )


def feature_counts(marks: int, is_dated: bool) -> tuple[int, int, int]:
    """Of an entry, of a user and of an item."""
    return 2 + marks + 6 * is_dated, 5 + 2 * is_dated, 7 + marks + 12 * is_dated
