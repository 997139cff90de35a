"""The link predictor that scores free embeddings."""

from torch import Tensor, nn

from kgzoo.nn.networks.graphs import Graph
from kgzoo.nn.networks.queries import TripleVectors
from kgzoo.nn.networks.tables import Table
from kgzoo.nn.triple_scorer import TripleScorer
from kgzoo.ops.unit_rows import unit_rows


class EmbeddingNetwork(nn.Module):
    """A vector for each entity and relation, and a scorer of triples.

    With a `length`, entity vectors are scaled to that length, and relation vectors by that factor.
    """

    def __init__(self, entities: Table, relations: Table, scorer: TripleScorer, length: float | None = None) -> None:
        super().__init__()
        self.entity_embeddings, self.relation_embeddings, self.scorer, self.length = entities, relations, scorer, length

    def forward(self, graph: Graph, query: Tensor | None = None) -> TripleVectors:
        """`query` holds the entities whose vectors are wanted. By default all are."""
        entities = self.entity_embeddings.weight if query is None else self.entity_embeddings(query)
        return self.scaled(entities if self.length is None else unit_rows(entities), self.relation_embeddings.weight)

    def scaled(self, entities: Tensor, relations: Tensor) -> TripleVectors:
        if self.length is None or self.length == 1:
            return TripleVectors(entities, relations, self.scorer)
        return TripleVectors(entities * self.length, relations * self.length, self.scorer)
