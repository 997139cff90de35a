"""The sparse primitives and kernels that every layer is built on. Only this package knows about devices."""

from kgzoo.ops.adjacency import Adjacency, Movable
from kgzoo.ops.dense import dropout, in_row_blocks
from kgzoo.ops.sparse import aggregate, edge_dot, edge_softmax, edge_sum

__all__ = [
    "Adjacency",
    "Movable",
    "aggregate",
    "dropout",
    "edge_dot",
    "edge_softmax",
    "edge_sum",
    "in_row_blocks",
]
