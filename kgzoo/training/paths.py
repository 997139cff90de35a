"""The batches and losses of a network that scores paths."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from kgzoo.evaluation.base import ALONE, Processes
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.nn.networks.paths import ANY_RELATION, PathQuery, Reached
from kgzoo.ops.branches import BLOCK
from kgzoo.ops.frontier import positions
from kgzoo.ops.paths import sum_at
from kgzoo.training.stage import Losses, Network

_FEWEST_ROUNDS, _MOST_ROUNDS = 8, 32
_ONE_ROUND = 50
_SAMPLED = 128
_WALK_WEIGHT = 0.4
_RELATION_QUERIES = 0.1
"""The share of the queries that ask for their relation."""
_TARGET_QUERIES, _TARGET_ROUNDS = 4, 10
"""At least one query in so many is of a target relation, and a round hides at most one of its triples in so many."""


class PathBatch(NamedTuple):
    """(anchor, relation, answer) rows, and a function that gives the graph without them."""

    queries: Tensor
    graph: Callable[[], Graph]


@dataclass(frozen=True)
class PathRanking:
    """Trains in rounds. Each takes some triples out of the graph, builds it anew, and asks for their two ends.

    So a training query meets a graph that never had its edge, just as a held-out one does.

    Attributes:
        queries: An epoch's queries. Epochs go on through one order of the triples, until all have had their turn.
        position: Gives the fit's seed and the number of the epoch.
        hide_pairs: Gives the chance that a triple takes all others between its two entities out with it.
        targets: The relations that matter most, if any do.
        edge_dropout: Each round also takes out other triples, in a random share of at most this.
        share: Gives a round's graph the branches that the processes have in common.
    """

    queries: int
    batch_size: int
    position: Callable[[], tuple[int, int]]
    hide_pairs: Callable[[], float]
    targets: tuple[int, ...] = ()
    edge_dropout: float = 0.0
    epochs: int = 1
    share: Callable[[Graph], Graph] = lambda graph: graph

    def batches(self, graph: Graph, generator: torch.Generator) -> list[PathBatch]:
        triples = graph.triples
        random: dict[str, Any] = {"generator": generator, "device": graph.device}
        if self.is_one_round(graph):
            rest, rows = self.one_round(graph)
            rows = rows.tensor_split(self.epochs)[self.position()[1] % self.epochs]
            return self._in_batches(graph, rows, lambda: rest, random)
        wanted = torch.isin(triples[:, 1], triples.new_tensor(self.targets)).nonzero().flatten()
        is_boosted = 0 < len(wanted) * _TARGET_QUERIES < len(triples)
        size = max(len(triples) // _MOST_ROUNDS, min(self.batch_size // 2, len(triples) // _FEWEST_ROUNDS), 1)
        if is_boosted:
            size = min(size, max(1, len(wanted) // _TARGET_ROUNDS) * _TARGET_QUERIES)
        count = -(-self.queries // 2)
        without, batches = lru_cache(1)(lambda *hidden: self.share(_without(graph, *hidden))), []
        for rows in self._turns(graph, count).tensor_split(-(-count // size)):
            if is_boosted:
                extra = wanted[torch.randperm(len(wanted), **random)[: -(-len(rows) // _TARGET_QUERIES)]]
                rows = torch.cat([extra, rows[len(extra) :]]).unique()
            with_pairs = rows[torch.rand(len(rows), **random) < self.hide_pairs()]
            hidden = rows, with_pairs, self.edge_dropout, int(torch.randint(2**62, (), **random))
            batches += self._in_batches(graph, rows, partial(without, *hidden), random)
        return batches

    def is_one_round(self, graph: Graph) -> bool:
        """Whether all epochs' triples are so few among the graph's that they can be taken out together."""
        return not self.edge_dropout and len(graph.triples) > max(BLOCK, _ONE_ROUND * self.epochs * self.queries // 2)

    def one_round(self, graph: Graph) -> tuple[Graph, Tensor]:
        """The graph without all triples that will be asked for, and those rows."""
        return graph.once(
            _one_round, self.position()[0], self.epochs * self.queries // 2, self.targets, self.hide_pairs()
        )

    def _in_batches(self, graph: Graph, rows: Tensor, without: Callable[[], Graph], random: Any) -> list[PathBatch]:
        queries = with_inverses(graph.triples[rows], graph.num_relations)[torch.randperm(2 * len(rows), **random)]
        return [
            PathBatch(part, without) for part in queries.tensor_split(max(1, round(len(queries) / self.batch_size)))
        ]

    def loss(self, network: Network, graph: Graph, rows: PathBatch, processes: Processes = ALONE) -> Losses:
        queries = rows.queries[processes.rank % len(rows.queries) :: processes.size]
        (anchors, relations, answers), batch = queries.T.contiguous(), torch.arange(len(queries), device=graph.device)
        asks_relation = (torch.rand(len(batch), device=graph.device) < _RELATION_QUERIES) & (graph.num_relations > 1)
        asking, (sampled, weights) = batch[asks_relation], _sample(graph, len(batch))
        others, asked = torch.cat([answers[:, None], sampled], 1), relations.masked_fill(asks_relation, ANY_RELATION)
        reached = network(rows.graph(), PathQuery(anchors, asked, others, (asking, answers[asking])))

        found = positions(reached.keys, (batch[:, None] * graph.num_entities + others).flatten()).view_as(others)
        answer_rows, is_reached = found[:, 0].clamp(min=0), found[:, 0] >= 0
        answer_scores = torch.where(is_reached, reached.scores.gather(0, answer_rows), reached.others[:, 0])
        # The sample stands for the entities that were not reached. No true answer counts as a wrong one.
        is_wrong = (found[:, 1:] < 0) & ~_is_true(graph, queries.T[..., None], sampled)
        odds = (weights * is_wrong * _odds(reached.others[:, 1:], answer_scores[:, None])).sum(1)
        odds = odds + _reached_odds(graph, reached, queries, answer_scores)
        return {
            "entity": (odds.log1p() * ~asks_relation).mean(),
            # Attention learns to walk to the answers, so that the budget is spent on the way there.
            "walk": -_WALK_WEIGHT * (reached.flow.gather(0, answer_rows) * is_reached + 1e-7).log().mean(),
            "relation": _relation_loss(graph, reached.relations, queries[asking]) / len(batch),
        }

    def _turns(self, graph: Graph, count: int) -> Tensor:
        """The `count` triples whose turn it is."""
        (seed, epoch), total = self.position(), len(graph.triples)
        first, skipped = divmod(epoch * count, total)
        generators = (torch.Generator().manual_seed(seed + first + n) for n in range(-(-(skipped + count) // total)))
        order = torch.cat([torch.randperm(total, generator=generator) for generator in generators])
        return order[skipped : skipped + count].to(graph.device)


def pair_keys(triples: Tensor, num_entities: int) -> Tensor:
    """One number for each triple's two entities, whichever is the head."""
    return triples[:, ::2].amin(1) * num_entities + triples[:, ::2].amax(1)


def sharing_pairs(triples: Tensor, others: Tensor, num_entities: int) -> Tensor:
    """The rows of `triples` that join the same two entities as one of the `others`."""
    keys = pair_keys(others, num_entities).unique()
    return torch.cat([positions(keys, pair_keys(some, num_entities)) >= 0 for some in triples.split(BLOCK)]).nonzero()[
        :, 0
    ]


def _pairs(graph: Graph) -> Tensor:
    return pair_keys(graph.triples, graph.num_entities).unique(return_inverse=True)[1]


def _without(graph: Graph, rows: Tensor, with_pairs: Tensor, edge_dropout: float, seed: int) -> Graph:
    kept = torch.ones(len(graph.triples), dtype=torch.bool, device=graph.device)
    if len(with_pairs):
        pairs = graph.once(_pairs)
        kept = kept.index_fill_(0, pairs[with_pairs], False)[pairs]
    if edge_dropout:
        draws = torch.rand(
            len(kept) + 1, generator=torch.Generator(graph.device).manual_seed(seed), device=graph.device
        )
        kept &= draws[1:] >= edge_dropout * draws[0]
    return graph.with_triples(graph.triples[kept.index_fill_(0, rows, False)])


def _one_round(
    graph: Graph, seed: int, count: int, targets: tuple[int, ...], hide_pairs: float
) -> tuple[Graph, Tensor]:
    triples, random = graph.triples, np.random.default_rng(seed)
    wanted = torch.isin(triples[:, 1], triples.new_tensor(targets)).nonzero().flatten() if targets else triples[:0, 0]
    extra = wanted[
        random.choice(len(wanted), min(count // _TARGET_QUERIES, len(wanted) // _TARGET_ROUNDS), replace=False)
    ]
    rows = torch.cat(
        [extra, triples.new_tensor(random.choice(len(triples), count - len(extra), replace=False))]
    ).unique()
    rows = rows[random.permutation(len(rows))]
    twins = sharing_pairs(triples, triples[rows[random.random(len(rows)) < hide_pairs]], graph.num_entities)
    return replace(graph, left_out=torch.cat([rows, twins]).unique()), rows


def _odds(scores: Tensor, answer_scores: Tensor) -> Tensor:
    return (scores - answer_scores).clamp(-60, 60).exp()


def _is_true(graph: Graph, columns: Tensor, entities: Tensor) -> Tensor:
    anchors, relations, answers = columns
    return graph.branches.has_edges(anchors, relations, entities) | (entities == answers)


def _reached_odds(graph: Graph, reached: Reached, queries: Tensor, answer_scores: Tensor) -> Tensor:
    """For each query, Σ exp(score − the answer's) over the wrong entities that it reached."""
    true = _is_true(graph, queries.index_select(0, reached.batch).T, reached.nodes)
    return sum_at(_odds(reached.scores, answer_scores.gather(0, reached.batch)) * ~true, reached.batch, len(queries))


def _relation_loss(graph: Graph, logits: Tensor, triples: Tensor) -> Tensor:
    (heads, relations, tails), every = triples.T[..., None], torch.arange(logits.size(1), device=graph.device)
    also_true = graph.branches.has_edges(heads, every, tails) & (every != relations)
    return cross_entropy(logits.masked_fill(also_true, -math.inf), relations[:, 0], reduction="sum")


def _chances(graph: Graph) -> tuple[Tensor, Tensor]:
    """Each entity's chance of being drawn, which follows the root of its degree, and their running sum."""
    roots = (graph.branches.log_degrees.double() / 2).exp()
    return (roots / roots.sum()).float(), roots.cumsum(0) / roots.sum()


def _sample(graph: Graph, queries: int) -> tuple[Tensor, Tensor]:
    """Entities for each query, one from each slice of the distribution, with weights that make their sum unbiased."""
    chances, running = graph.once(_chances)
    draws = torch.rand(queries, _SAMPLED, dtype=torch.float64, device=graph.device)
    draws = (draws + torch.arange(_SAMPLED, device=graph.device)) / _SAMPLED
    sampled = torch.searchsorted(running, draws).clamp_(max=len(running) - 1)
    return sampled, 1 / (_SAMPLED * chances[sampled])
