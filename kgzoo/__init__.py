"""A PyTorch Geometric model zoo for knowledge graphs."""

from typing import TYPE_CHECKING

from kgzoo.importing import lazy_attributes

if TYPE_CHECKING:
    from kgzoo.allocator import keep_freed_memory
    from kgzoo.errors import KgzooError
    from kgzoo.runs.api import fit
    from kgzoo.runs.run import Run, load
    from kgzoo.tasks.datamodule import KGDataModule

__all__ = ["KGDataModule", "KgzooError", "Run", "fit", "keep_freed_memory", "load"]

# Imported on first use, so that `kgzoo.nn` loads no Lightning and a query loads no torch.
_HOMES = {
    "KGDataModule": "tasks.datamodule",
    "KgzooError": "errors",
    "Run": "runs.run",
    "fit": "runs.api",
    "keep_freed_memory": "allocator",
    "load": "runs.run",
}
__getattr__ = lazy_attributes(__name__, _HOMES)
