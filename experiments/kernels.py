"""Time each CPU kernel against its torch form on a real job, and print the table of docs/kernels.md.

    python experiments/kernels.py [KERNEL ...]

The data sets must be in $KGZOO_DATA, with a graph of 5 million triples from `experiments.large` in its folder `large`.
A job takes turns with all kernels on and with one off, and the least time of each
counts. With OMP_NUM_THREADS=1 the times are processor times, which other programs disturb less.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback

import kgzoo
from kgzoo.ops import dispatch

ROUNDS = 3
clock = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter


@dataclass
class Job:
    """Epochs of a model's defaults or of a recipe, cut to `steps` each if given. With `test`, `kgzoo test` instead."""

    kernels: list[str]
    model: str
    data: str
    settings: dict[str, Any] = field(default_factory=dict)
    steps: int | None = None
    test: bool = False
    note: str = ""

    def __str__(self) -> str:
        work = "`kgzoo test`" if self.test else f"{self.steps} steps" if self.steps else "an epoch"
        model = f"recipe `{self.model}`" if "/" in self.model else self.model
        return f"{model} on `{self.data}`: {work}{self.note}"

    def fit(self, **trainer: Any) -> Any:
        model = {"recipe" if "/" in self.model else "model": self.model}
        length = {"epochs": 1} if self.test else {"epochs": 1000, "patience": 1000}
        if self.steps:
            # A validation would count for too much beside a few steps.
            trainer["limit_train_batches"], length["check_every"] = self.steps, 1000
        return kgzoo.fit(
            data=str(Path(os.environ["KGZOO_DATA"], self.data).expanduser()),
            out=Path(tempfile.mkdtemp(), "run"),
            trainer=trainer | {"accelerator": "cpu"},
            **{"wandb": "disabled", "quiet": True, "refit": False} | model | length | self.settings,
        )


_SAMPLED = {"loss": "soft-margin", "negatives": 1, "batch_size": 512, "width": 400, "relation_loss": 0.0}
_PATH_KERNELS = ["frontier", "node_update", "path_messages", "row_products"]
JOBS = [
    Job(["adam"], "ComplEx", "fb15k-237", _SAMPLED, steps=100, note=" of 512 queries with one negative each"),
    Job(["bi_interaction", "transr_loss"], "kgat/ml-100k-paper", "ml-100k", {"warm_start_epochs": 0}),
    Job(["branches"], "PathPredictor", "large/triples.csv", {"embeddings": False}, steps=10),
    Job(["complex"], "ComplEx", "wn18rr", steps=100),
    Job(["convkb_chosen", "convkb_sample"], "kbgat/umls", "umls"),
    Job(["convkb_walk"], "KBGAT", "wn18rr", steps=1, test=True),
    Job(["edge_dot"], "KGAT", "ml-1m-dbpedia", {"attention": "end-to-end"}, note=" with end-to-end attention"),
    Job(_PATH_KERNELS, "PathPredictor", "wn18rr", {"embeddings": False}, steps=30),
    Job(["path_walk"], "PathPredictor", "wn18rr", {"embeddings": False}, steps=30, test=True),
    Job(["path_sums", "strongest"], "PathRanker", "ml-100k", {"vector_epochs": 0}, steps=5),
    Job(["label_walk", "mixture"], "KGNNLS", "ml-100k"),
    Job(["softmax_loss"], "KGAT", "last-fm-part"),
    Job(["top_k"], "MF", "last-fm-part", test=True),
    Job(["transr_attention"], "KGAT", "ml-100k", test=True),
]


class Stopwatch:
    """Holds the times of each side: a kernel's name while it is off, or `None` with all of them on."""

    def __init__(self, kernels: list[str]) -> None:
        self.sides = [None, *kernels] * ROUNDS + [None]  # The first turn also loads the kernels.
        self.times: dict[str | None, list[float]] = defaultdict(list)
        self.ran: set[str] = set()

    @contextmanager
    def turn(self) -> Iterator[None]:
        side = self.sides.pop()
        with dispatch.disabled(*filter(None, [side])), dispatch.recording() as ran:
            start = clock()
            yield
            self.times[side].append(clock() - start)
        self.ran |= ran


class Finished(Exception):
    """Ends a fit without its test and its report."""


class EachEpoch(Callback):
    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch = stopwatch

    def on_train_epoch_start(self, *_: Any) -> None:
        self.turn = self.stopwatch.turn()
        self.turn.__enter__()

    def on_train_epoch_end(self, *_: Any) -> None:
        self.turn.__exit__(None, None, None)
        if not self.stopwatch.sides:
            raise Finished


def measure(job: Job, kernels: list[str]) -> Stopwatch:
    stopwatch = Stopwatch(kernels)
    if job.test:
        path = job.fit().path
        while stopwatch.sides:
            with stopwatch.turn():
                kgzoo.load(path).test()
    else:
        with suppress(Finished):
            job.fit(callbacks=[EachEpoch(stopwatch)])
    return stopwatch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", default=list(dispatch.KERNELS))
    wanted = parser.parse_args().kernels
    if missing := set(wanted) - {name for job in JOBS for name in job.kernels}:
        parser.error(f"No job times {', '.join(sorted(missing))}.")
    print("| Kernel | Job | On | Off | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as tempfile.tempdir, kgzoo.keep_freed_memory():
        for job in JOBS:
            if kernels := [name for name in job.kernels if name in wanted]:
                stopwatch = measure(job, kernels)
                on = min(stopwatch.times[None][1:])
                for name in kernels:
                    off = min(stopwatch.times[name])
                    ratio = f"{off / on:.2f}" if name in stopwatch.ran else "did not run"
                    print(f"| `{name}` | {job} | {on:.3g} s | {off:.3g} s | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
