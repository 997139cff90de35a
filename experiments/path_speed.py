"""Time a path model's training and scoring beside their plain forms, on one device.

python -m experiments.path_speed RUN --device cuda
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import kgzoo
from experiments.benchmark.measure import seconds
from experiments.plain_paths import entity_scores, item_scores

_PLAIN_BATCHES = {"cpu": (1, 4), "cuda": (1, 8, 32)}
_QUERIES = {"cpu": 256, "cuda": 4096}


class Work(NamedTuple):
    """`own` answers `count` queries, and `plain` as many as it is asked for."""

    name: str
    own: Callable[[], object]
    count: int
    plain: Callable[[int], object]


def works(model: Any) -> Iterator[Work]:
    device, is_link = model.device, model.kind == "link"
    rows = np.random.default_rng(0).permutation(model.data.splits.train)[: _QUERIES[device.type]]
    asked, predictor = torch.tensor(rows.T, device=device), model.predictor

    def plain(count: int) -> torch.Tensor:
        if is_link:
            return entity_scores(model.network, model.graph, *asked[:2, :count])
        return item_scores(model.network, predictor.graph, asked[0, :count])

    model.on_train_epoch_start()
    batches = model.stage.objective.batches(model.graph, torch.Generator(device).manual_seed(0))[:32]
    turns = itertools.cycle(batches)
    for batch in batches:  # Builds the folds' graphs.
        model.loss(batch)
    yield Work(
        "Training",
        lambda: sum(model.loss(next(turns)).values()).backward(),
        len(batches[0][0 if is_link else 2]),
        lambda count: torch.nn.functional.cross_entropy(plain(count), asked[-1, :count]).backward(),
    )
    if is_link:
        score = lambda: predictor.score("tail", *asked[:2]).topk(10)  # noqa: E731
    else:
        score = lambda: [predictor.leaders(some) for some in asked[0].split(predictor.users_at_once)]  # noqa: E731
    yield Work("Scoring", score, len(rows), torch.no_grad()(lambda count: plain(count).topk(10)))


def host_waits(work: Callable[[], object]) -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        work()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


def main(path: Path, device: str) -> None:
    run = kgzoo.load(path)
    model, figure = run.model.to(device), f"test/{run.model.monitor}"
    print(f"{run.model_name}: {figure} {run.metrics[figure]:.4f} after {run.metrics['fit_seconds']:.0f} s of training")
    print("| Work | Batch | A query | Plain form | Ratio | Waits |\n|---|---|---|---|---|---|")
    with kgzoo.keep_freed_memory():
        for work in works(model):
            own = seconds(work.own) / work.count
            plain = min(seconds(lambda: work.plain(size), 0.3) / size for size in _PLAIN_BATCHES[model.device.type])  # noqa: B023
            waits = host_waits(work.own) if model.device.type == "cuda" else ""
            cells = work.name, work.count, f"{1000 * own:.3f} ms", f"{1000 * plain:.2f} ms", f"{plain / own:.1f}", waits
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    main(options.run, options.device)
