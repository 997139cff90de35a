"""A PyTorch Geometric model zoo for knowledge graphs."""

from typing import TYPE_CHECKING

from kgzoo.importing import lazy_attributes

if TYPE_CHECKING:
    from kgzoo.allocator import keep_freed_memory
    from kgzoo.errors import KgzooError
    from kgzoo.runs.api import fit
    from kgzoo.runs.run import Run, load
    from kgzoo.training.datamodule import KGDataModule
    from kgzoo.training.link_predictor import LinkPredictor
    from kgzoo.training.recommenders import PairRecommender, VectorRecommender
    from kgzoo.training.schedule import UntrainedWarning

__all__ = [
    "KGDataModule",
    "KgzooError",
    "LinkPredictor",
    "PairRecommender",
    "Run",
    "UntrainedWarning",
    "VectorRecommender",
    "fit",
    "keep_freed_memory",
    "load",
]

# Imported on first use, so that `kgzoo.nn` loads no Lightning and a query loads no torch.
_HOMES = {
    "KGDataModule": "training.datamodule",
    "KgzooError": "errors",
    "LinkPredictor": "training.link_predictor",
    "PairRecommender": "training.recommenders",
    "Run": "runs.run",
    "UntrainedWarning": "training.schedule",
    "VectorRecommender": "training.recommenders",
    "fit": "runs.api",
    "keep_freed_memory": "allocator",
    "load": "runs.run",
}
__getattr__ = lazy_attributes(__name__, _HOMES)
