"""What a network is asked, and what it answers."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.nn.networks.graphs import InteractionGraph
from kgzoo.nn.triple_scorer import TripleScorer


class Query(NamedTuple):
    """Users and items, as indices.

    A network that answers with `Vectors` gets distinct users and distinct items, each in rising order. One that
    answers with `Scores` gets users [rows] and items [rows, n], or with `every_item` all the items as [1, items].
    """

    users: Tensor
    items: Tensor
    every_item: bool = False

    def rows_of(self, x: Tensor, graph: InteractionGraph) -> Vectors:
        """The query's rows of `x`, which has a row for each user and then for each item."""
        return self.split(x.index_select(0, self.nodes(graph)))

    def nodes(self, graph: InteractionGraph) -> Tensor:
        return torch.cat([self.users, self.items + graph.num_users])

    def split(self, rows: Tensor) -> Vectors:
        """Divide one row for each of `nodes` among the users and the items."""
        return Vectors(*rows.split([len(self.users), len(self.items)]))


class Vectors(NamedTuple):
    """A vector for each user and each item of a query. A pair's score is their dot product."""

    users: Tensor
    items: Tensor


class Scores(NamedTuple):
    """A score for each pair of a query, and optionally each row's sum of squares for the L2 penalty."""

    pairs: Tensor
    squares: Tensor | None = None


class TripleVectors(NamedTuple):
    """A link predictor's answer: vectors for the entities asked for and for all relations, and their scorer.

    Where relations have inverses, those follow the relations in the same order.
    """

    entities: Tensor
    relations: Tensor
    scorer: TripleScorer
