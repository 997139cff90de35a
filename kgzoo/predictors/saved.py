"""The kinds of predictor that a run folder can hold, so that a query needs no model."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

# Each kind's file and class. A class is imported when needed, since vectors do without torch.
KINDS = {
    "vectors.safetensors": ("vectors", "VectorPredictor"),
    "triples.safetensors": ("embeddings", "EmbeddingPredictor"),
    "paths.safetensors": ("paths", "PathTriplePredictor"),
    "ranker.safetensors": ("ranker", "PathItemPredictor"),
    "pairs.safetensors": ("pairs", "PairPredictor"),
    "matrix.safetensors": ("matrix", "MatrixPredictor"),
    "neighbours.safetensors": ("neighbours", "NeighbourPredictor"),
    "counts.safetensors": ("counts", "PopularityPredictor"),
}
NEW_USERS = "new_users.safetensors"
"""It lies beside the vectors, and only a history needs it."""


def load_predictor(file: str, read: Callable[[str], dict[str, Any]], weights: str, data: Any) -> Any:
    """`read` gives the arrays of a file, and `weights` is that of the model's."""
    module, name = ("new_users", "NewUsers") if file == NEW_USERS else KINDS[file]
    kind = getattr(import_module(f"kgzoo.predictors.{module}"), name)
    return kind.load((read(weights) if kind.shares_weights else {}) | read(file), data)
