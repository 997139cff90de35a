"""The defaults of PathPredictor and KBGAT beside a tuned ComplEx, on a graph that no default was chosen on.

    python experiments/unseen_graph.py

The graph is the densest core of NELL-995's training triples that has at least 3,000 entities, split at random.
ComplEx's settings are chosen on its validation data.
"""

import itertools
import tempfile
from typing import Any

import numpy as np
import pandas as pd

import kgzoo
from kgzoo.data.loading import load

ENTITIES = 3000
# ComplEx's N3 weight and epochs.
GRID = [(0.2, 8), (0.1, 8), (0.03, 8), (0.02, 20)]


def densest_core(triples: np.ndarray) -> np.ndarray:
    for degree in itertools.count(2):
        core = triples
        while not (kept := (np.bincount(core[:, ::2].ravel())[core[:, ::2]] >= degree).all(1)).all():
            core = core[kept]
        if len(np.unique(core[:, ::2])) < ENTITIES:
            break
        triples = core
    return triples


def fitted(model: str, triples: pd.DataFrame, **settings: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        figures = kgzoo.fit(
            model, {"triples": triples}, folder, refit=False, wandb="disabled", quiet=True, **settings
        ).metrics
    print(f"{model} {settings}: validation MRR {figures['val/mrr']:.4f} in {figures['fit_seconds']:.0f} s", flush=True)
    return figures


if __name__ == "__main__":
    core = densest_core(load("nell-995", task="link").splits.train)
    print(f"{len(np.unique(core[:, ::2])):,} entities, {len(core):,} triples", flush=True)
    table = pd.DataFrame(core.astype(str), columns=["head", "relation", "tail"])
    ours = {model: fitted(model, table)["test/mrr"] for model in ("PathPredictor", "KBGAT")}
    grid = [fitted("ComplEx", table, n3=n3, epochs=epochs, check_every=2) for n3, epochs in GRID]
    theirs = max(grid, key=lambda figures: figures["val/mrr"])
    for model, figure in (ours | {"The best ComplEx": theirs["test/mrr"]}).items():
        print(f"{model}: test MRR {figure:.4f}")
