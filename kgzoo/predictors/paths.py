"""Link prediction from the paths out of each query, blended with embeddings where there are any."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kgzoo.nn.frontier import Budget, Hop
from kgzoo.nn.networks import Graph
from kgzoo.nn.networks.path_scores import PathScores, Scored
from kgzoo.nn.networks.paths import ANY_RELATION, PathNetwork, PathQuery
from kgzoo.ops.frontier import positions
from kgzoo.predictors.base import MANY_ENTITIES, Array, Part, RelationScores, Side, TriplePredictor, to_numpy
from kgzoo.predictors.blending import Blend, LogShares, log_shares
from kgzoo.predictors.embeddings import EmbeddingPredictor

SHORTLIST = 4096
_CPU_QUERIES, _GPU_QUERIES = 64, 256


class _Suited(NamedTuple):
    """A relation's priors: the entities with the highest, those priors, the lowest of them, and Σ exp over all."""

    shortlist: Tensor
    priors: Tensor
    ceiling: float
    total: Tensor


class PathTriplePredictor(TriplePredictor):
    """A score is a blend of two log-probabilities among the answers that the graph lacks. One that it holds gets 0.

    Args:
        has_vector: For each entity, whether `embedded` has learned a vector for it.
    """

    hides_own_edge = True

    def __init__(
        self,
        network: PathNetwork,
        graph: Graph,
        blend: Blend,
        embedded: EmbeddingPredictor | None = None,
        has_vector: Tensor | None = None,
    ) -> None:
        self.network, self.graph, self.blend, self.device = network, graph, blend, graph.device
        self.embedded, self.has_vector = embedded, has_vector
        self._paths = PathScores(network, graph)
        self.file = "paths.safetensors" if self._paths.is_plain else None
        self._is_large = graph.num_entities > MANY_ENTITIES
        self._queries_at_once = _CPU_QUERIES if self.device.type == "cpu" else _GPU_QUERIES
        self._suited: dict[int, _Suited] = {}

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], data: Any) -> Self:
        about = json.loads(arrays.pop("about").tobytes())
        graph = Graph.of(data.splits.train, len(data.entities), len(data.relations))
        embedded = has_vector = None
        if "entities" in arrays:
            embedded = EmbeddingPredictor.load({name: arrays.pop(name) for name in ("entities", "relations")}, data)
            has_vector = torch.from_numpy(arrays.pop("has_vector"))
        with torch.random.fork_rng(devices=[]):
            network = PathNetwork(graph, about["width"], about["layers"], Budget(*about["budget"]), about["attention"])
        network.load_state_dict({name: torch.from_numpy(values) for name, values in arrays.items()})
        return cls(network.eval(), graph, Blend(*about["blend"]), embedded, has_vector)

    def arrays(self) -> dict[str, Array]:
        network = self.network
        about = {"width": network.width, "layers": len(network.convs), "attention": network.attention}
        text = json.dumps(about | {"budget": network.budget, "blend": self.blend})
        vectors = self.embedded.arrays() | {"has_vector": self.has_vector} if self.embedded else {}
        return {"about": np.frombuffer(text.encode(), np.uint8), **network.state_dict(), **vectors}

    def embeddings(self) -> dict[str, Array]:
        """An entity without a vector has zeros."""
        if self.embedded is None or self.has_vector is None:
            return {}
        return self.embedded.embeddings() | {"entities": self.embedded.entities * self.has_vector[:, None]}

    def without(self, triples: Array) -> Self:
        """The same predictor on a graph that lacks these few triples."""
        graph = self.graph
        if not graph.branches.has_edges(*(triples := graph.triples.new_tensor(triples)).T).any():
            return self
        kept = (graph.triples[:, None] != triples).any(2).all(1)
        smaller = graph.with_triples(graph.triples[kept])
        return type(self)(self.network, smaller, self.blend, self.embedded, self.has_vector)

    def score(self, part: Part, first: Array, second: Array) -> Tensor:
        return next(self.score_blends(part, first, second, [self.blend]))

    def score_answers(self, side: Side, triples: np.ndarray) -> np.ndarray:
        """The embeddings have memorised a triple that the graph holds, so the paths score it alone."""
        rows, scores = torch.as_tensor(triples, device=self.device), np.empty(len(triples), np.float32)
        is_known = to_numpy(self.graph.branches.has_edges(*rows.T))
        step = self._queries_at_once
        if self._is_large and not self._blends:
            others = np.flatnonzero(~is_known)
            for some in (others[start : start + step] for start in range(0, len(others), step)):
                anchors, relations, answers = self._asked(side, rows[some])
                scores[some] = to_numpy(self._shares(anchors, relations, answers, self._paths(anchors, relations)))
        else:
            scores[~is_known] = super().score_answers(side, triples[~is_known])
        known = np.flatnonzero(is_known)
        is_loop = triples[known, 0] == triples[known, 2]
        parts = [*known[is_loop, None], *np.split(known[~is_loop], range(step, int((~is_loop).sum()), step))]
        for some in filter(len, parts):
            scores[some] = to_numpy(self._without_own_edges(side, rows[some]))
        return scores

    @torch.no_grad()
    def _without_own_edges(self, side: Side, triples: Tensor) -> Tensor:
        anchors, relations, answers = self._asked(side, triples)
        reached = None if anchors[0] == answers[0] else self._paths.without_own_edges(anchors, relations, answers)
        if reached is None:
            alone = type(self)(self.network, self.graph, Blend())
            each = [alone.without(row).score_answers(side, row) for row in to_numpy(triples)[:, None]]
            return torch.from_numpy(np.concatenate(each))
        return self._shares(anchors, relations, answers, reached)

    def _asked(self, side: Side, triples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        heads, relations, tails = triples.T.contiguous()
        return (heads, relations, tails) if side == "tail" else (*self._query(side, relations, tails), heads)

    @torch.no_grad()
    def _shares(self, anchors: Tensor, relations: Tensor, answers: Tensor, reached: Scored) -> Tensor:
        """The paths' log-probability of each answer, among itself and the answers that the graph lacks."""
        if self._is_large:
            totals = [self._suited_to(relation).total for relation in relations.tolist()]
            return self._paths.log_shares(
                anchors, relations, answers, reached, self.graph.triples.new_tensor(totals, dtype=torch.float64)
            )
        (scores, is_known), own = self._rows(anchors, relations, reached), (torch.arange(len(answers)), answers)
        is_known[own] = False
        return log_shares(scores, is_known)[own]

    def by_relation(self, side: Side) -> Callable[[int], RelationScores] | None:
        def scores(relation: int) -> RelationScores:
            asked = self.graph.triples.new_tensor([relation + self.graph.num_relations * (side == "head")])

            def own(anchors: Array) -> tuple[Tensor, Tensor, Tensor]:
                reached = self._paths(torch.as_tensor(anchors, device=self.device), asked.repeat(len(anchors)))
                return reached.batch, reached.nodes, reached.scores

            return RelationScores(self._paths.priors(asked)[0], own)

        return None if self._blends else scores

    def training_answers(self, part: Part, first: Array, second: Array) -> tuple[Tensor, ...]:  # type: ignore[override]
        branches, (first, second) = self.graph.branches, self._query(part, first, second)
        if part != "relation":
            return branches.targets_of(first, second)
        every = torch.arange(self.graph.num_relations, device=self.device)
        return branches.has_edges(first[:, None], every, second[:, None]).nonzero(as_tuple=True)

    @property
    def _blends(self) -> bool:
        return self.embedded is not None and self.blend.entities < 1

    def score_blends(self, part: Part, first: Array, second: Array, blends: list[Blend]) -> Iterator[Tensor]:
        """`score` under each of these blends, from one pass over the paths."""
        first, second = self._query(part, first, second)
        describe = self._relations if part == "relation" else partial(self._entities, blends)
        blocks = zip(first.split(self._queries_at_once), second.split(self._queries_at_once), strict=True)
        found = [describe(*block) for block in blocks]
        for blend in blends:
            weight, shortlists = (blend.relations, False) if part == "relation" else (blend.entities, blend.shortlists)
            yield torch.cat([shares.blended(weight, shortlists) for shares in found])

    @torch.no_grad()
    def leaders(self, part: Part, first: Array, second: Array) -> tuple[Tensor, Tensor] | None:
        """Those that the query reaches, or that suit its relation best. Their number does not grow with the graph."""
        if (
            part == "relation"
            or (self._blends and not self.blend.shortlists)
            or self.graph.num_entities <= 2 * SHORTLIST
        ):
            return None
        anchors, relations = self._query(part, first, second)
        suited, known = self._suited_to(int(relations)), self.graph.branches.targets_of(anchors, relations)[1]
        _, columns, priors, scores = self._paths(anchors, relations, known)
        is_known, others = positions(known, columns) >= 0, (positions(columns, suited.shortlist) < 0).nonzero()[:, 0]
        columns, suiting = torch.cat([columns, suited.shortlist.gather(0, others)]), suited.priors.gather(0, others)
        scores, is_known = torch.cat([scores, suiting])[None], pad(is_known, (0, len(others)))[None]
        log_rest = (suited.total - torch.cat([priors, suiting]).double().exp().sum()).clamp(min=0).log()
        # One more column stands for all other entities: with their mass, and then with the best score among them.
        paths = log_shares(torch.cat([scores, log_rest.view(1, 1).to(scores.dtype)], 1), _with_false(is_known))
        ceiling = suited.ceiling + (paths[0, :-1] - scores[0]).masked_fill(is_known[0], -torch.inf).max()
        paths[0, -1] = ceiling
        is_listed = _with_false(~is_known)
        shares = LogShares(paths, _with_false(is_known), is_listed)
        if self.embedded is not None and self.has_vector is not None and self.blend.entities < 1:
            columns_and_rest = torch.cat([columns, columns[:1]])
            has_vector = self.has_vector[columns_and_rest] & self.has_vector[anchors, None]
            has_vector[0, -1] = self.has_vector[anchors[0]]
            shares = shares.with_embeddings(self.embedded.score_tails(anchors, relations, columns_and_rest), has_vector)
        scores = shares.blended(self.blend.entities, True)
        ahead = scores[0, :-1] > scores[0, -1]
        return columns[ahead], scores[:, :-1][:, ahead]

    @torch.no_grad()
    def hops(self, anchors: Array, relations: Array) -> list[Hop]:
        """The edges that these queries follow, layer by layer. An inverse relation asks for a head."""
        return self.network(self.graph, PathQuery(*self._query("tail", anchors, relations))).hops

    def _query(self, part: Part, first: Array, second: Array) -> tuple[Tensor, Tensor]:
        """A head is the tail of the inverse relation."""
        first, second = (torch.as_tensor(indices, device=self.device) for indices in (first, second))
        return (second, first + self.graph.num_relations) if part == "head" else (first, second)

    @torch.no_grad()
    def _entities(self, blends: list[Blend], anchors: Tensor, relations: Tensor) -> LogShares:
        scores, is_known = self._rows(anchors, relations, reached := self._paths(anchors, relations))
        is_listed = torch.zeros_like(is_known)
        shares = LogShares(log_shares(scores, is_known), is_known, is_listed)
        if self.embedded is None or self.has_vector is None or all(blend.entities == 1 for blend in blends):
            return shares
        if any(blend.shortlists for blend in blends):
            is_listed.scatter_(1, torch.stack([self._suited_to(each).shortlist for each in relations.tolist()]), True)
            is_listed[reached.batch, reached.nodes] = True
        has_vector = None if self.has_vector.all() else self.has_vector & self.has_vector[anchors, None]
        return shares.with_embeddings(self.embedded.score_tails(anchors, relations), has_vector)

    def _rows(self, anchors: Tensor, relations: Tensor, reached: Scored) -> tuple[Tensor, Tensor]:
        """The paths' scores of all entities, and whether the graph holds each as an answer."""
        distinct, rows = relations.unique(return_inverse=True)
        scores = self._paths.priors(distinct).index_select(0, rows)
        scores[reached.batch, reached.nodes] = reached.scores
        is_known = torch.zeros_like(scores, dtype=torch.bool)
        is_known[self.graph.branches.targets_of(anchors, relations)] = True
        return scores, is_known

    @torch.no_grad()
    def _relations(self, heads: Tensor, tails: Tensor) -> LogShares:
        graph, (anchors, batch) = self.graph, heads.unique(return_inverse=True)
        query = PathQuery(anchors, torch.full_like(anchors, ANY_RELATION), pairs=(batch, tails))
        scores = self.network(graph, query).relations[:, : graph.num_relations]
        every = torch.arange(graph.num_relations, device=self.device)
        is_known = graph.branches.has_edges(heads[:, None], every, tails[:, None])
        shares = LogShares(log_shares(scores, is_known), is_known, ~is_known)
        if self.embedded is None or self.has_vector is None:
            return shares
        has_vector = (self.has_vector[heads] & self.has_vector[tails])[:, None].expand_as(scores)
        return shares.with_embeddings(self.embedded.score("relation", heads, tails), has_vector)

    def _suited_to(self, relation: int) -> _Suited:
        """One pass over the entities, when a relation is first asked about."""
        if relation not in self._suited:
            priors = self._paths.priors(self.graph.triples.new_tensor([relation]))[0]
            best = priors.topk(min(SHORTLIST, len(priors)), sorted=False).indices.sort().values
            self._suited[relation] = _Suited(
                best, priors[best], float(priors[best].min()), priors.double().exp_().sum()
            )
        return self._suited[relation]


def _with_false(mask: Tensor) -> Tensor:
    return pad(mask, (0, 1))
