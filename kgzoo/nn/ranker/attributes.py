"""What items can share: an entity under a relation, or a word."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.nn.ranker.histories import EventGraph
from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.paths import sum_at
from kgzoo.ops.ridge import ridge_predictions

_MOST_OF_AN_ITEM = 96
_PENALTY = 1.0
_NARROW = 2
_MOST_ONWARD = 8


class Attributes(NamedTuple):
    """Those that two items or more have.

    Attributes:
        of_items: Each item's rarest.
        relations: With R relations: r if the item is a head, R + r if it is a tail, 2R more if one entity lies between
            the item and the triple, and 4R for a word.
        values: The entity or the word.
    """

    of_items: Adjacency
    relations: Tensor
    values: Tensor

    @classmethod
    def of(cls, graph: EventGraph) -> Attributes:
        count, kinds = graph.num_items, 2 * graph.num_relations
        triples = with_inverses(graph.triples, graph.num_relations)
        own, between = triples[triples[:, 0] < count], triples[(triples[:, ::2] >= count).all(1)]
        words = torch.stack([graph.words[:, 0], torch.full_like(graph.words[:, 0], 2 * kinds), graph.words[:, 1]], 1)
        items, relations, values = torch.cat([own, _onward(own, between, graph), words]).T
        size = int(values.max()) + 1 if len(values) else 1
        keys, attributes = (relations * size + values).unique(return_inverse=True)
        pairs = (attributes * count + items).unique()
        attributes, items = pairs // count, pairs % count
        degrees = torch.bincount(attributes, minlength=len(keys))
        is_shared = degrees > 1
        order = degrees[attributes].argsort(stable=True)[int((~is_shared).sum()) :]
        numbers, keys = is_shared.cumsum(0) - 1, keys[is_shared]
        # Words have a limit of their own, so that a long description crowds out no triple.
        halves = 2 * items[order] + (keys[numbers[attributes[order]]] // size == 2 * kinds)
        rows = Adjacency.sort(numbers[attributes[order]], halves, len(keys), 2 * count)[0].first(_MOST_OF_AN_ITEM)
        return cls(Adjacency(rows.ptr[::2].contiguous(), rows.sources, len(keys)), keys // size, keys % size)

    def totals(self, of_items: Tensor) -> Tensor:
        """Each attribute's sum over its items."""
        return sum_at(of_items[self.of_items.targets], self.of_items.sources, len(self.values))

    def guess(self, values: Tensor, known: Tensor) -> Tensor:
        """Each item's row of `values`, from a regression on the attributes of the `known` items. Zeros with none."""
        own = self.of_items
        if not own.num_edges or known.all() or not known.any():
            return torch.zeros_like(values)
        features = own.weighted(own.degrees[own.targets].to(values.dtype).rsqrt())
        return ridge_predictions(features, values, known, _PENALTY)


def _onward(own: Tensor, between: Tensor, graph: EventGraph) -> Tensor:
    """An item also has what its entities lead to narrowly, such as a category's parent or an album's artist."""
    kinds = 2 * graph.num_relations
    _, branches, sizes = (between[:, 0] * kinds + between[:, 1]).unique(return_inverse=True, return_counts=True)
    between = between[sizes[branches] <= _NARROW]
    rows = Adjacency.sort(torch.arange(len(between), device=graph.device), between[:, 0], 0, graph.num_entities)[0]
    reached = rows.first(_MOST_ONWARD).select(own[:, 2].contiguous())
    return torch.stack([own[reached.targets, 0], between[reached.sources, 1] + kinds, between[reached.sources, 2]], 1)
