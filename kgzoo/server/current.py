"""The run that answers, and the switch to another."""

import threading
from contextlib import suppress
from os import PathLike
from pathlib import Path

import numpy as np

from kgzoo.errors import KgzooError
from kgzoo.runs.run import Run


class Current:
    """A request takes `run` once and keeps it, so a switch disturbs none."""

    def __init__(self, run: Run | str | PathLike) -> None:
        self.path = run.folder.outer if isinstance(run, Run) else Path(run).expanduser().absolute()
        self.run, self._switching = _warmed(run if isinstance(run, Run) else Run(self.path.resolve())), threading.Lock()

    def switch(self, name: str | None) -> None:
        """If the other run cannot be loaded, this one goes on answering."""
        path, home = self.path if name is None else self.path.parent / name, self.path.parent.resolve()
        if name is not None and ("\0" in name or not path.resolve().is_relative_to(home)):
            raise KgzooError("The server switches only to a run in the folder that holds its first one.")
        with self._switching:
            try:
                if (other := Run(path.resolve())).task != self.run.task:
                    raise KgzooError(f"That run's model, {other.model_name}, answers other queries than this server's.")
                self.run = _warmed(other)
            except OSError as error:
                raise KgzooError(f"That run cannot be read: {error.strerror}.") from error


def _warmed(run: Run) -> Run:
    """Ask it once in each way. Its files are then all read and its kernels loaded, and no client waits for that."""
    data, first = run.data, run.data.splits.train[0]
    vocabularies = [data.entities, data.relations, data.entities] if run.task == "link" else [data.users, data.items]
    ids = [vocabulary.ids_at(np.array([index]))[0] for vocabulary, index in zip(vocabularies, first, strict=True)]
    run.answers("score", [ids]).table()
    if run.task == "link":
        run.answers("predict", *ids[:2]).table()
        optional = [lambda: run.similar(entity=ids[0]), lambda: run.explain(head=ids[0], relation=ids[1], tail=ids[2])]
    else:
        run.answers("recommend", ids[0]).table()
        optional = [lambda: run.recommend(history=ids[1]), lambda: run.similar(ids[1]), lambda: run.explain(*ids)]
    for ask in optional:
        with suppress(KgzooError):  # Not every model answers these.
            ask()
    return run
