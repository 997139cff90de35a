"""Attention paths, by name."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.dataset import InteractionData, TripleData
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.queries.paths import AttentionGraph, Path
from kgzoo.queries.query_paths import Layer, Step, strongest_paths

if TYPE_CHECKING:
    import pandas as pd

INTERACTION, SOMEONE = "interacted with", "another user"
Named = tuple[str, str]
"""An id and its display name."""
_SAMPLED_QUERIES = 64


class Explanations:
    """Reads a model's `attention`. In a recommender's graph the users come first, and relation 0 is interaction."""

    def __init__(self, data: Any, attention: dict[str, np.ndarray]) -> None:
        self.data, self.has_users = data, isinstance(data, InteractionData)
        edges = attention["sources"], attention["targets"], attention["relations"], attention["weights"]
        self.graph = AttentionGraph(*edges, len(data.relations) + self.has_users, int(attention["depth"][0]))
        self.entities = attention["entities"]

    def between(self, start: Any, end: Any, k: int) -> pd.DataFrame:
        if self.has_users:
            first, last = self.data.users.indices([start])[0], self.data.items.indices([end])[0] + len(self.data.users)
        else:
            first, last = self.data.entities.indices([start, end])
        return paths_table([(path.weight, self.steps(path, first)) for path in self.graph.strongest(first, last, k)])

    def by_relation(self) -> pd.DataFrame:
        graph = self.graph
        names = [self._relation(relation)[1] for relation in range(graph.inverse_from)]
        return by_relation(names, graph.relations, graph.weights, graph.degrees[graph.targets])

    def steps(self, path: Path, start: int) -> list[dict[str, Any]]:
        graph, steps = self.graph, []
        for position, edge in enumerate(path.edges):
            along = position >= path.meeting  # Whether the walk goes the way that this edge's message does.
            ends = (graph.sources[edge], graph.targets[edge])
            before, after = (self._node(node, start) for node in (ends if along else ends[::-1]))
            relation = self._relation(graph.relations[edge] % graph.inverse_from)
            forward = bool(graph.relations[edge] < graph.inverse_from) == along
            steps.append(step(before, relation, after, forward, graph.weights[edge]))
        return steps

    def _node(self, node: int, start: int) -> Named:
        """No user but the one who is asked about is named."""
        if not self.has_users:
            return named(self.data.entities, node)
        if node < len(self.data.users):
            return named(self.data.users, node) if node == start else (SOMEONE, SOMEONE)
        entity = self.entities[node - len(self.data.users)]
        if self.data.personal_entities is not None and entity in self.data.personal_entities:
            return SOMEONE, SOMEONE
        return named(self.data.items if entity < len(self.data.items) else self.data.entities, entity)

    def _relation(self, relation: int) -> Named:
        if self.has_users and relation == 0:
            return INTERACTION, INTERACTION
        return named(self.data.relations, relation - self.has_users)


class QueryExplanations:
    """Reads the `hops` of a predictor that walks out of each query."""

    def __init__(self, data: TripleData, predictor: Any) -> None:
        self.data, self.predictor = data, predictor

    def of_triple(self, triple: np.ndarray, missing: int, k: int) -> pd.DataFrame:
        """The paths of the query for the head or the tail. Either way they are written from the head to the tail."""
        kinds, anchor = len(self.data.relations), int(triple[2 - missing])
        hops = self.predictor.hops([anchor], [int(triple[1]) + kinds * (missing == 0)])
        paths = list(islice(strongest_paths(anchor, list(map(Layer.of, hops)), int(triple[missing])), k))
        if missing == 0:
            turned = lambda step: Step(step.target, (step.relation + kinds) % (2 * kinds), step.source, step.share)  # noqa: E731
            paths = [(weight, list(map(turned, reversed(steps)))) for weight, steps in paths]
        return paths_table([(weight, list(map(self._named_step, steps))) for weight, steps in paths])

    def by_relation(self) -> pd.DataFrame:
        """Over the edges that a sample of queries follows."""
        triples, kinds = self.data.of_targets(self.data.splits.train), len(self.data.relations)
        heads, relations, tails = np.random.default_rng(0).choice(triples, _SAMPLED_QUERIES // 2).T
        hops = self.predictor.hops(np.append(heads, tails), np.append(relations, relations + kinds))
        edges = [
            (layer.relations, layer.shares, np.bincount(layer.targets)[layer.targets]) for layer in map(Layer.of, hops)
        ]
        names = self.data.relations.labels_at(np.arange(kinds))
        return by_relation(names, *map(np.concatenate, zip(*edges, strict=True)))

    def _named_step(self, edge: Step) -> dict[str, Any]:
        is_inverse, relation = divmod(edge.relation, len(self.data.relations))
        before, after = (named(self.data.entities, node) for node in (edge.source, edge.target))
        return step(before, named(self.data.relations, relation), after, not is_inverse, edge.share)


def named(vocabulary: Vocabulary, index: int) -> Named:
    return vocabulary.ids_at(np.array([index]))[0], vocabulary.labels_at(np.array([index]))[0]


def step(before: Named, relation: Named, after: Named, forward: bool, weight: float) -> dict[str, Any]:
    ids = {"from": before[0], "relation": relation[0], "to": after[0]}
    names = {"from_name": before[1], "relation_name": relation[1], "to_name": after[1]}
    return ids | names | {"forward": forward, "weight": float(weight)}


def paths_table(paths: list[tuple[float, list[dict[str, Any]]]]) -> pd.DataFrame:
    import pandas as pd

    columns = {"rank": range(1, len(paths) + 1), "weight": [weight for weight, _ in paths]}
    return pd.DataFrame(columns | {"path": [_as_text(steps) for _, steps in paths], "steps": [s for _, s in paths]})


def by_relation(names: list[str], relations: np.ndarray, weights: np.ndarray, degrees: np.ndarray) -> pd.DataFrame:
    """`degrees` has, for each edge, the number of edges into its target."""
    import pandas as pd

    present, kinds, edges = np.unique(relations, return_inverse=True, return_counts=True)
    attention = np.bincount(kinds, weights)
    table = {
        "relation": [names[relation] for relation in present % len(names)],
        "direction": np.where(present < len(names), "forward", "inverse"),
        "edges": edges,
        "mean_attention": attention / edges,
        "lift": attention / np.bincount(kinds, 1 / degrees),
    }
    return pd.DataFrame(table).sort_values("edges", ascending=False, kind="stable", ignore_index=True)


def _as_text(steps: list[dict[str, Any]]) -> str:
    arrows = (
        (" -[{relation_name}]-> {to_name}" if step["forward"] else " <-[{relation_name}]- {to_name}").format(**step)
        for step in steps
    )
    return steps[0]["from_name"] + "".join(arrows)
