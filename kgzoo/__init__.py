"""A PyTorch Geometric model zoo for knowledge graphs."""

from typing import TYPE_CHECKING

from kgzoo.importing import lazy_attributes

if TYPE_CHECKING:
    from kgzoo.allocator import keep_freed_memory as keep_freed_memory
    from kgzoo.errors import KgzooError as KgzooError, SkippedWarning as SkippedWarning
    from kgzoo.runs.api import fit as fit, tune as tune
    from kgzoo.runs.comparing import compare as compare
    from kgzoo.runs.run import Run as Run, load as load
    from kgzoo.server.serving import serve as serve
    from kgzoo.training.datamodule import KGDataModule as KGDataModule
    from kgzoo.training.link_predictor import LinkPredictor as LinkPredictor
    from kgzoo.training.recommenders import PairRecommender as PairRecommender, VectorRecommender as VectorRecommender
    from kgzoo.training.schedule import UntrainedWarning as UntrainedWarning

# Imported on first use, so that `kgzoo.nn` loads no Lightning and a query loads no torch.
_HOMES = {
    "KGDataModule": "training.datamodule",
    "KgzooError": "errors",
    "LinkPredictor": "training.link_predictor",
    "PairRecommender": "training.recommenders",
    "Run": "runs.run",
    "SkippedWarning": "errors",
    "UntrainedWarning": "training.schedule",
    "VectorRecommender": "training.recommenders",
    "compare": "runs.comparing",
    "fit": "runs.api",
    "keep_freed_memory": "allocator",
    "load": "runs.run",
    "serve": "server.serving",
    "tune": "runs.api",
}
__all__ = list(_HOMES)
__getattr__ = lazy_attributes(__name__, _HOMES)
