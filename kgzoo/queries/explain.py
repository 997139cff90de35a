"""Attention paths, by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.queries.paths import AttentionGraph, Path

if TYPE_CHECKING:
    import pandas as pd

INTERACTION = "interacted with"


class Explanations:
    """Reads a model's `attention`. In a recommender's graph the users come first, and relation 0 is interaction."""

    def __init__(self, data: Any, attention: dict[str, np.ndarray]) -> None:
        self.data, self.has_users = data, isinstance(data, InteractionData)
        edges = attention["sources"], attention["targets"], attention["relations"], attention["weights"]
        self.graph = AttentionGraph(*edges, len(data.relations) + self.has_users, int(attention["depth"][0]))
        self.entities = attention["entities"]

    def between(self, start: Any, end: Any, k: int) -> pd.DataFrame:
        import pandas as pd

        if self.has_users:
            first, last = self.data.users.indices([start])[0], self.data.items.indices([end])[0] + len(self.data.users)
        else:
            first, last = self.data.entities.indices([start, end])
        paths = self.graph.strongest(first, last, k)
        steps = [self.steps(path) for path in paths]
        columns = {"rank": range(1, len(paths) + 1), "weight": [path.weight for path in paths]}
        return pd.DataFrame(columns | {"path": [_as_text(path) for path in steps], "steps": steps})

    def by_relation(self) -> pd.DataFrame:
        import pandas as pd

        graph = self.graph
        present, kinds, edges = np.unique(graph.relations, return_inverse=True, return_counts=True)
        attention = np.bincount(kinds, graph.weights)
        table = {
            "relation": [self._relation(relation)[1] for relation in present % graph.inverse_from],
            "direction": np.where(present < graph.inverse_from, "forward", "inverse"),
            "edges": edges,
            "mean_attention": attention / edges,
            "lift": attention / np.bincount(kinds, 1 / graph.degrees[graph.targets]),
        }
        return pd.DataFrame(table).sort_values("edges", ascending=False, kind="stable", ignore_index=True)

    def steps(self, path: Path) -> list[dict[str, Any]]:
        graph, steps = self.graph, []
        for position, edge in enumerate(path.edges):
            along = position >= path.meeting  # Whether the walk goes the way that this edge's message does.
            ends = (graph.sources[edge], graph.targets[edge])
            (before, before_name), (after, after_name) = map(self._node, ends if along else ends[::-1])
            relation, relation_name = self._relation(graph.relations[edge] % graph.inverse_from)
            steps.append(
                {"from": before, "relation": relation, "to": after}
                | {"from_name": before_name, "relation_name": relation_name, "to_name": after_name}
                | {"forward": bool(graph.relations[edge] < graph.inverse_from) == along}
                | {"weight": float(graph.weights[edge])}
            )
        return steps

    def _node(self, node: int) -> tuple[str, str]:
        if not self.has_users:
            return _named(self.data.entities, node)
        if node < len(self.data.users):
            return _named(self.data.users, node)
        entity = self.entities[node - len(self.data.users)]
        return _named(self.data.items if entity < len(self.data.items) else self.data.entities, entity)

    def _relation(self, relation: int) -> tuple[str, str]:
        if self.has_users and relation == 0:
            return INTERACTION, INTERACTION
        return _named(self.data.relations, relation - self.has_users)


def _named(vocabulary: Vocabulary, index: int) -> tuple[str, str]:
    return vocabulary.ids_at(np.array([index]))[0], vocabulary.labels_at(np.array([index]))[0]


def _as_text(steps: list[dict[str, Any]]) -> str:
    arrows = (
        (" -[{relation_name}]-> {to_name}" if step["forward"] else " <-[{relation_name}]- {to_name}").format(**step)
        for step in steps
    )
    return steps[0]["from_name"] + "".join(arrows)
