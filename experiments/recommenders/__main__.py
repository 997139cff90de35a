"""Accuracy against time: kgzoo's recommenders beside implicit's and SciPy's. It needs `pip install implicit`.

python -m experiments.recommenders ml-100k-fixed generated-shop    # measures these again
python -m experiments.recommenders                                 # prints the saved table, and draws the picture
"""

import argparse
import json
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from scipy.sparse import csr_matrix

import kgzoo
from experiments.benchmark import generated
from experiments.benchmark.measure import clock
from experiments.benchmark.sides.kgzoo import quiet_trainer
from experiments.recommenders.peers import K, peers_for
from experiments.recommenders.report import picture, table
from kgzoo import models
from kgzoo.data.known import Known
from kgzoo.data.loading import load
from kgzoo.evaluation.lists import top_k_metrics
from kgzoo.queries.lists import for_users
from kgzoo.queries.rules import Rules
from kgzoo.runs.trainers import without_lightning_chatter
from kgzoo.training.seeding import seeded

RESULTS = Path(__file__).with_name("results.json")
_PICTURED, _REPEATED_SECONDS = "last-fm-part", 4


class Task:
    """Lists for the users of a held-out split who have a history, without the items of the earlier splits."""

    def __init__(self, data: Any, split: int) -> None:
        shape = len(data.users), len(data.items)
        seen = [rows[(rows < shape).all(1)] for rows in data.splits]
        self.data, self.earlier = data, np.concatenate(seen[:split])
        self.train, self.masked, self.wanted = (
            csr_matrix((np.ones(len(rows), np.float32), tuple(rows.T)), shape)
            for rows in (seen[0], self.earlier, seen[split])
        )
        self.users = np.flatnonzero((self.wanted.getnnz(1) > 0) & data.has_history)

    def ndcg(self, lists: np.ndarray) -> float:
        hits = np.asarray(self.wanted[self.users.repeat(K), lists.ravel()]).reshape(-1, K) > 0
        return float(top_k_metrics(hits, self.wanted.getnnz(1)[self.users], K)[f"ndcg@{K}"].mean())

    def by_peer(self, fit: Callable[..., Any], settings: dict[str, Any]) -> np.ndarray:
        return fit(self.train, **settings)(self.users, self.masked)

    def by_kgzoo(self, make: Callable[[], Any]) -> np.ndarray:
        with seeded(0):
            quiet_trainer(accelerator="cpu", max_epochs=-1).fit(model := make(), kgzoo.KGDataModule(self.data))
        return for_users(model.predictor, self.data, self.users, K, Rules([Known(*self.earlier.T)])).answers.reshape(
            -1, K
        )

    def point(self, name: str, lists: Callable[[], np.ndarray]) -> dict[str, Any]:
        """A short job runs twice, since the first time also loads libraries and kernels."""
        for _ in range(2):
            start, found = clock(), lists()
            if (seconds := clock() - start) > _REPEATED_SECONDS:
                break
        point = {"name": name, "seconds": round(seconds, 3), "ndcg": round(self.ndcg(found), 4)}
        print(point, flush=True)
        return point


def points(data: Any) -> Iterator[dict[str, Any]]:
    valid, test, chosen = Task(data, 1), Task(data, 2), {}
    for name, (fit, grid) in peers_for(len(data.items)).items():
        chosen[name] = max(grid, key=lambda settings, fit=fit: valid.ndcg(valid.by_peer(fit, settings)))
        yield test.point(name, partial(test.by_peer, fit, chosen[name])) | {"peer": True, "settings": chosen[name]}
    own = {
        name: partial(getattr(models, name), **chosen[f"SciPy {name}"])
        for name in ("RP3beta", "EASE")
        if f"SciPy {name}" in chosen
    }
    own |= {"PathRanker, no vectors": partial(models.PathRanker, vector_epochs=0), "PathRanker": models.PathRanker}
    yield from (test.point(name, partial(test.by_kgzoo, make)) for name, make in own.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="*", help="generated-shop, or folders in $KGZOO_DATA")
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for name in parser.parse_args().data:
        data = generated.shop() if name == "generated-shop" else load(Path(os.environ["KGZOO_DATA"], name))
        with kgzoo.keep_freed_memory(), without_lightning_chatter(), warnings.catch_warnings(action="ignore"):
            results[name] = list(points(data))
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    print(table(results))
    if _PICTURED in results:
        (RESULTS.parents[2] / "docs" / "accuracy-against-time.svg").write_text(picture(_PICTURED, results[_PICTURED]))


if __name__ == "__main__":
    main()
