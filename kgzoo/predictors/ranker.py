"""Recommendations by the paths from each user."""

import copy
import json
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgzoo.nn.ranker.graph import CATEGORIES, LEVELS, RankerGraph
from kgzoo.nn.ranker.histories import Histories
from kgzoo.nn.ranker.network import RankerNetwork, Walk
from kgzoo.nn.ranker.queries import Users
from kgzoo.ops.adjacency import Adjacency, offsets
from kgzoo.ops.chunks import chunk_size
from kgzoo.ops.frontier import positions
from kgzoo.ops.walks import paths_between
from kgzoo.predictors.base import Array, ItemPredictor, Visits, to_numpy
from kgzoo.predictors.reasons import Reason, reasons_for

_USERS_AT_ONCE = 512
_GRAPH = "graph."
_COSINE_WEIGHT = 0.01


class PathItemPredictor(ItemPredictor):
    """A score is the logarithm of an item's share among the user's candidates.

    The better half of the candidates are the *leaders*. Any other item keeps its order but is held below them all, so
    a short list needs only the candidates, and still agrees with a long one.
    """

    takes_histories = serves_everyone = True
    file = "ranker.safetensors"

    def __init__(self, network: RankerNetwork, graph: RankerGraph) -> None:
        super().__init__(graph.num_items)
        self.network, self.graph = network, graph
        self.users_at_once = _USERS_AT_ONCE * (1 if graph.device.type == "cpu" else 4)
        self.reads_attributes, self.num_relations = "user" in network.paths, len(network.link_relations.weight) // 2
        with torch.no_grad():
            self._fixed = network.fixed(graph)

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        about = json.loads(arrays.pop("about").tobytes())
        tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
        own = {name.removeprefix(_GRAPH): tensors.pop(name) for name in list(tensors) if name.startswith(_GRAPH)}
        relations, of_users = (len(tensors[f"{name}.weight"]) for name in ("link_relations", "user_relations"))
        sizes = SimpleNamespace(num_relations=relations // 2, num_user_relations=of_users)
        with torch.random.fork_rng(devices=[]):
            network = RankerNetwork(sizes, **about)
        network.load_state_dict(tensors)
        return cls(network.eval(), RankerGraph.from_tensors(own))

    def arrays(self) -> dict[str, Array]:
        text = json.dumps(self.network.settings)
        graph = {_GRAPH + name: part for name, part in self.graph.tensors().items()}
        return {"about": np.frombuffer(text.encode(), np.uint8), **self.network.state_dict(), **graph}

    def for_visits(self, visits: Visits) -> Self:
        graph, (owners, items) = self.graph, self._tensor(visits.added).T
        histories = graph.histories.select(self._rows(visits.users)).adding(owners, items, graph.typical_marks)
        return self._for_users(visits.users, histories, self._tensor(visits.facts))

    def without(self, users: Array, items: Array) -> Self:
        """A predictor whose user n is `users[n]` without `items[n]`, unless that may be chosen again."""
        histories = self.graph.histories.select(self._rows(users))
        if not self.graph.repeats:
            histories = histories.where(
                (histories.items != self._tensor(items)[histories.users]) | ~histories.is_chosen
            )
        return self._for_users(users, histories, self._tensor([]).view(0, 3))

    def _for_users(self, users: Array, histories: Histories, facts: Tensor) -> Self:
        twin = copy.copy(self)
        twin.graph = self.graph.for_users(self._rows(users), histories, facts)
        return twin

    def has_chosen(self, user: int, item: int) -> bool:
        return item in self.graph.histories.select(self._rows([user])).positives().items

    def knows(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, ptr, values = self._rows(users), self.graph.histories.ptr, self.graph.user_values
        has_values = (values.stops[rows] > values.starts[rows]) & self.reads_attributes
        return to_numpy(ptr[rows + 1] > ptr[rows]), to_numpy(has_values)

    def entity(self, number: int) -> int:
        """The data's index of an entity of the graph."""
        return int(self.graph.entities[number])

    def reasons(self, user: int, item: int) -> list[Reason]:
        return reasons_for(self.network, self.graph, self.walk([user]), item)

    @torch.no_grad()
    def attention(self, users: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """For each path through an attribute to a candidate: its relation, its share there, and the number of those."""
        walk = self.walk(users)
        held, _, ends = paths_between(walk.attributes, self.graph.attributes, walk.proposals, backwards=True)
        weights, count = walk.profile[held], walk.proposals.num_edges
        shares = weights / weights.new_zeros(count, weights.size(1)).index_add_(0, ends, weights)[ends]
        return self.graph.attribute_ids[walk.attributes.sources[held], 0], shares.mean(1), ends.bincount()[ends]

    @torch.no_grad()
    def walk(self, users: Array) -> Walk:
        asked = Users.of(self.graph, self._rows(users), self.network.is_dated)
        return self.network.walk(self.graph, asked, self._fixed)

    @torch.no_grad()
    def leaders(self, users: Array) -> tuple[Tensor, Tensor]:
        return self._leaders(self.walk(users))[:2]

    def score_items(self, users: Array) -> Tensor:
        return self.score_among(users, np.arange(self.num_items))

    def score_history(self, items: Array) -> Tensor:
        return self.for_visits(Visits.of_history(items)).score_items([0])

    @torch.no_grad()
    def score_similar(self, items: np.ndarray) -> Tensor:
        """The proposing head's weight on the links from each item. The vectors' cosine orders the other items."""
        graph, rows = self.graph, self._tensor(items)
        owners, targets, types = graph.links.out_of(rows)
        sums = graph.vectors.new_zeros(len(rows), self.num_items)
        weights = self._fixed.table[0][types, 0] * (types // LEVELS != CATEGORIES.index("against"))
        sums.index_put_((owners, targets), weights.to(sums.dtype), accumulate=True)
        return sums.log1p() + _COSINE_WEIGHT * (graph.vectors[rows] @ graph.vectors.T).clamp(min=0)

    def score_among(self, users: Array, items: np.ndarray) -> Tensor:
        chosen, blocks = self._tensor(items), []
        for some in self._tensor(users).split(max(1, chunk_size(128 * len(chosen), chosen.device))):
            ptr = torch.arange(len(some) + 1, device=chosen.device) * len(chosen)
            rows = Adjacency(ptr, chosen.repeat(len(some)), self.num_items)
            blocks.append(self._scores(some, rows).view(len(some), len(chosen)))
        return torch.cat(blocks)

    def score_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        keys, inverse = (self._tensor(users) * self.num_items + self._tensor(items)).unique(return_inverse=True)
        distinct, counts = (keys // self.num_items).unique_consecutive(return_counts=True)
        rows, step = Adjacency(offsets(counts), keys % self.num_items, self.num_items), self.users_at_once
        scores = [self._scores(distinct[n : n + step], rows.rows(n, n + step)) for n in range(0, len(distinct), step)]
        return to_numpy(torch.cat([self._fixed.appeal[:0], *scores])[inverse])

    def score_unseen_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        chosen, scores = self.graph.histories.select(self._rows(np.unique(users))), np.empty(len(users), np.float32)
        keys = np.unique(users)[to_numpy(chosen.users)] * self.num_items + to_numpy(chosen.items)
        is_own = np.isin(users * self.num_items + items, keys) & (not self.graph.repeats)
        scores[~is_own] = self.score_pairs(users[~is_own], items[~is_own])
        own, step = np.flatnonzero(is_own), self.users_at_once
        for rows in (own[start : start + step] for start in range(0, len(own), step)):
            scores[rows] = self.without(users[rows], items[rows]).score_pairs(np.arange(len(rows)), items[rows])
        return scores

    @torch.no_grad()
    def _scores(self, users: Tensor, items: Adjacency) -> Tensor:
        if not len(users):
            return self._fixed.appeal[:0]
        walk, size = self.walk(users), self.num_items
        (best, scores, totals), owners = self._leaders(walk), items.targets
        is_leader = scores > -torch.inf
        keys = (best + size * torch.arange(len(users), device=best.device)[:, None])[is_leader]
        found = positions(keys, owners * size + items.sources)
        ceilings = (scores.masked_fill(~is_leader, 0).amin(1) - 1e-3).gather(0, owners)
        others = ceilings - softplus(ceilings - self._logits(walk, items) + totals.gather(0, owners))
        return torch.where(found >= 0, torch.cat([scores[is_leader], totals[:1]])[found], others)

    def _leaders(self, walk: Walk) -> tuple[Tensor, Tensor, Tensor]:
        """[users, n] items and scores, padded with -inf, and the logarithm of each user's total."""
        rows, most = walk.proposals, min(self.network.candidates, self.num_items)
        logits = rows.padded(self._logits(walk, rows), most, -torch.inf)
        totals = logits.logsumexp(1).nan_to_num(nan=torch.nan, neginf=0)
        scores, best = logits.topk(min(most, -(-self.network.candidates // 2)), sorted=False)
        return rows.padded(rows.sources, most, 0).gather(1, best), scores - totals[:, None], totals

    def _logits(self, walk: Walk, items: Adjacency) -> Tensor:
        return self.network.score(self.graph, walk.users, items, self.network.evidence(self.graph, walk, items))

    def _rows(self, users: Array) -> Tensor:
        """The graph's last user stands for all those of whom nothing is known."""
        return self._tensor(users).clamp(max=len(self.graph.histories.ptr) - 2)

    def _tensor(self, indices: Array) -> Tensor:
        return torch.as_tensor(indices, dtype=torch.long, device=self.graph.device)
