"""Train and evaluate on a generated graph ten times Amazon-book's size, and report the peak memory.

    python experiments/bench_large_graph.py [--model KGAT] [--scale 10] [--steps 3] [--neighbours 16]

Every step of an epoch needs the same memory, so a few of them show the peak.
"""

import argparse
import time

import torch
from benchmark.generated import amazon_sized
from benchmark.measure import peak_megabytes
from benchmark.sides.kgzoo import quiet_trainer

from kgzoo import KGDataModule, models
from kgzoo.data.dataset import Splits, TripleData


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="KGAT", choices=["KGAT", "KBGAT"])
    parser.add_argument("--scale", type=int, default=10)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--neighbours", type=int)
    options, start = parser.parse_args(), time.perf_counter()

    def report(what: str) -> None:
        peak = peak_megabytes() * 2**20 / 1e9
        print(
            f"{what} after {time.perf_counter() - start:.0f} s, peak {peak:.1f} GB",
            flush=True,
        )

    data = amazon_sized(options.scale)
    if options.model == "KBGAT":
        splits = Splits(data.triples[200:], data.triples[:100], data.triples[100:200])
        data = TripleData(entities=data.entities, relations=data.relations, splits=splits)
    report("Generated")
    torch.manual_seed(0)
    model = getattr(models, options.model)(epochs=1, neighbours=options.neighbours).attach(data)
    report(f"Built on {len(model.graph.triples):,} triples")
    trainer = quiet_trainer(max_epochs=1, limit_train_batches=options.steps)
    trainer.fit(model, KGDataModule(data))
    report(f"Trained {options.steps} steps and validated")
    (figures,) = trainer.test(model, KGDataModule(data), verbose=False)
    report(f"Tested ({model.monitor} {figures[f'test/{model.monitor}']:.4f})")


if __name__ == "__main__":
    main()
