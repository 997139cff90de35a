"""Whole networks, and what they are made of. Each has `forward(graph, query)`, and holds weights but no data."""

from kgzoo.nn.networks.graphs import Graph, InteractionGraph
from kgzoo.nn.networks.queries import Query, Scores, TripleVectors, Vectors
from kgzoo.nn.networks.tables import Table, by_id

__all__ = ["Graph", "InteractionGraph", "Query", "Scores", "Table", "TripleVectors", "Vectors", "by_id"]
