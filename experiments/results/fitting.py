"""Running the rows' fits, and keeping their figures in a file with one line a fit."""

import json
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from experiments.results.rows import TASKS, Row, source_of
from kgzoo.errors import KgzooError

Measurement = dict[str, Any]
_KEPT = re.compile(r"(test|val)/(ndcg@20|recall@20|auc|f1|mrr|hits@1|hits@10|relation_mrr)")
_REPEATED_SECONDS = 200
"""A fit that takes longer gets one seed."""


def saved(path: Path) -> dict[str, list[Measurement]]:
    """Each row's measurements, by its name."""
    found: dict[str, list[Measurement]] = {}
    for each in map(json.loads, path.read_text().splitlines() if path.exists() else ()):
        found.setdefault(each["row"], []).append(each)
    return found


def measure(row: Row, seed: int, folder: Path) -> Measurement:
    """The seconds are the processor's, for the whole call, so that other programs hardly change them."""
    import torch

    import kgzoo

    chosen = {"recipe": row.recipe} if row.recipe else {"model": row.model, "data": source_of(row.task)}
    chosen |= {"data_options": TASKS[row.task].options, "trainer": {"accelerator": "cpu"}} | row.settings
    start = time.process_time()
    try:
        # The baselines that a report would fit have rows of their own.
        with kgzoo.keep_freed_memory(), patch("kgzoo.runs.report.baseline_results", return_value=None):
            run = kgzoo.fit(**chosen, out=folder, seed_everything=seed, refit=False, wandb="disabled", quiet=True)
    except KgzooError as error:
        return {"row": row.name, "seed": seed, "refused": str(error)}
    figures = {name: round(value, 5) for name, value in run.metrics.items() if _KEPT.fullmatch(name)}
    figures |= {"seconds": round(time.process_time() - start, 1), "cpu": torch.backends.cpu.get_cpu_capability()}
    return {"row": row.name, "seed": seed} | figures | (_parts(run) if row.label == "PathPredictor" else {})


def _parts(run: Any) -> dict[str, float]:
    """The test MRR of the paths and of the embeddings. The two train apart, so each is what it would be alone."""
    from kgzoo.predictors.base import SIDES
    from kgzoo.predictors.blending import Blend

    score = partial(run.predictor.score_blends, blends=[Blend(), Blend(0, 0)])
    triples, evaluator = run.data.of_targets(run.data.splits.test), run.model.evaluator
    ranks = np.concatenate([evaluator.ranks_under(score, 2, "test", side, triples) for side in SIDES])
    return dict(zip(("paths/mrr", "embeddings/mrr"), (1 / ranks).mean(0).round(5).tolist(), strict=True))


def fit_missing(rows: list[Row], seeds: int, path: Path, runs: Path | None = None) -> None:
    """All rows get their first seed before any gets a second. With `runs`, the first seeds' folders are kept there."""
    for seed, row in ((seed, row) for seed in range(seeds) for row in rows if row.is_random or not seed):
        earlier = saved(path).get(row.name, [])
        if any(each["seed"] == seed or each.get("seconds", np.inf) > _REPEATED_SECONDS for each in earlier):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = runs / re.sub(r"\W+", "-", row.name) if runs and not seed else Path(scratch)
            line = json.dumps(measure(row, seed, folder))
        with path.open("a") as file:
            print(line, file=file)
        print(line, file=sys.stderr, flush=True)
