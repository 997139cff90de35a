"""The kinds of predictor that a run folder can hold, so that a query needs no model."""

from importlib import import_module
from typing import Any

# Each kind's file and class. A class is imported when needed, since vectors do without torch.
KINDS = {
    "vectors.safetensors": ("vectors", "VectorPredictor"),
    "triples.safetensors": ("embeddings", "EmbeddingPredictor"),
    "paths.safetensors": ("paths", "PathTriplePredictor"),
    "ranker.safetensors": ("ranker", "PathItemPredictor"),
}


def load_predictor(file: str, arrays: dict[str, Any], data: Any) -> Any:
    module, name = KINDS[file]
    return getattr(import_module(f"kgzoo.predictors.{module}"), name).load(arrays, data)
