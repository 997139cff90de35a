"""Running the rows' fits, and keeping their figures."""

import json
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from experiments.results.rows import Row, source_of
from experiments.results.tables import Measurement
from kgzoo.files import write_text


def path_of(out: Path, row: Row, seed: int) -> Path:
    return out / (re.sub(r"\W+", "-", f"{row.name} seed {seed}") + ".json")


def measure(row: Row, seed: int, path: Path) -> None:
    import kgzoo

    chosen = {"recipe": row.recipe} if row.recipe else {"model": row.model, "data": source_of(row.data)}
    with tempfile.TemporaryDirectory() as folder:
        run = kgzoo.fit(
            **chosen, out=folder, seed_everything=seed, refit=False, wandb="disabled", quiet=True, **row.settings
        )
        write_text(path, json.dumps(run.metrics | {"device": "CPU" if run.model.device.type == "cpu" else "GPU"}))


def measurements(out: Path, row: Row, seeds: int) -> list[Measurement]:
    paths = (path_of(out, row, seed) for seed in range(seeds))
    return [json.loads(path.read_text()) for path in paths if path.exists()]


def fit_missing(rows: list[Row], seeds: int, out: Path, jobs: int) -> int:
    """Returns how many fits failed. All rows get their first seed before any gets a second."""
    fits = [(row, seed, path_of(out, row, seed)) for seed in range(seeds) for row in rows if row.is_random or not seed]
    failures = 0
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        started = {pool.submit(measure, *fit): fit for fit in fits if not fit[2].exists()}
        for done in as_completed(started):
            row, seed, _ = started[done]
            failures += done.exception() is not None
            print(f"{row.name}, seed {seed}: {done.exception() or 'done'}", file=sys.stderr, flush=True)
    return failures
