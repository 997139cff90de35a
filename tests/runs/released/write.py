"""Writes small runs of every model, with their answers, into an archive that later releases must still open.

Run it with the released commit's kgzoo on the path: python write.py format-N.tar.xz
"""

import json
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning.callbacks import LambdaCallback

import kgzoo
from kgzoo.runs import checkpoints

RECOMMENDER, LINK = {"dim": 4, "epochs": 3}, {"width": 8, "epochs": 3}
FREE = {"history_users": False, "attribute_items": False}
PAPER_STAGES = {"layers": 2, "heads": 2, "two_hop": 2, "transe_epochs": 2, "encoder_epochs": 2, "loss": "soft-margin"}
RUNS = {
    "kgat": ("KGAT", RECOMMENDER | {"layers": [4, 2], "warm_start_epochs": 1}),
    "kgat-kg": ("KGAT", RECOMMENDER | FREE | {"layers": [4], "graph": "kg", "attention": "gat", "loss": "bpr"}),
    "kgcn": ("KGCN", RECOMMENDER),
    "kgnnls": ("KGNNLS", RECOMMENDER | FREE | {"hops": 2, "loss": "bce"}),
    "mf": ("MF", RECOMMENDER),
    "lightgcn": ("LightGCN", RECOMMENDER),
    "cke": ("CKE", RECOMMENDER),
    "ease": ("EASE", {}),
    "popularity": ("Popularity", {}),
    "kbgat": ("KBGAT", LINK | {"warm_start_epochs": 1}),
    "kbgat-paper": ("KBGAT", LINK | PAPER_STAGES | {"inverse_relations": False}),
    "transe": ("TransE", LINK),
    "complex": ("ComplEx", LINK),
}
STOPPED = ("kgat", "kbgat-paper")


def tables(model):
    """Twelve users in three clubs, with one item that nobody has chosen, or a ring of twelve towns."""
    if model in ("KBGAT", "TransE", "ComplEx"):
        rows = [(f"t{n}", f"r{step}", f"t{(n + step) % 12}") for n in range(12) for step in (1, 2, 5)]
        rows = pd.DataFrame(rows, columns=["head", "relation", "tail"])
        return {"train": rows.drop([*range(0, 36, 7), *range(1, 36, 8)]), "valid": rows[::7], "test": rows[1::8]}
    random = np.random.default_rng(0)
    liked = [(f"u{u}", f"i{i}") for u in range(12) for i in random.choice(range(u % 3, 18, 3), 5, replace=False)]
    liked, items = pd.DataFrame(liked, columns=["user", "item"]), [f"i{i}" for i in range(19)]
    triples = pd.DataFrame({"head": items, "relation": "genre", "tail": [f"g{i % 3}" for i in range(19)]})
    triples = pd.concat([triples, triples[::2].assign(relation="era", tail="old")])
    splits = {"train": liked[liked.index % 5 > 1], "valid": liked[1::5], "test": liked[::5]}
    return splits | {"triples": triples, "items": pd.DataFrame({"id": items})}


def fit(name, out, **options):
    model, settings = RUNS[name]
    return kgzoo.fit(model, tables(model), out, wandb="disabled", quiet=True, **settings, **options)


def answers(run):
    """Each query's scores by id, or the paths of an explanation. What the model refuses is left out."""
    options, found = {"k": 99, "exclude_known": False}, {}
    towns = [f"t{n}" for n in range(1, 12)]
    queries = {
        "recommendation": {
            "user": lambda: run.recommend("u1", **options).set_index("item")["score"],
            "history": lambda: run.recommend(history=["i1", "i4"], **options).set_index("item")["score"],
            "paths": lambda: run.explain("u1", "i7", k=2).set_index("path")["weight"],
        },
        "link": {
            "tail": lambda: run.predict("t0", "r2", candidates=towns, **options).set_index("tail")["score"],
            "head": lambda: run.predict(None, "r2", "t0", candidates=towns, **options).set_index("head")["score"],
            "relation": lambda: run.predict("t0", None, "t2", **options).set_index("relation")["score"],
            "paths": lambda: run.explain(head="t0", relation="r2", tail="t3", k=2).set_index("path")["weight"],
        },
    }
    for name, ask in queries[run.task].items():
        with suppress(kgzoo.KgzooError):
            found[name] = ask().astype(float).to_dict()
    monitor = "test/mrr" if run.task == "link" else "test/ndcg@20"
    return found | {"figures": {monitor: run.test()[monitor]}}


def stop_in_last_epoch(_, model):
    if model.schedule.index == len(model.schedule.stages) - 1 and model.schedule.epoch == 2:
        raise InterruptedError


def main(archive):
    checkpoints._TRAINING_PER_SAVING = 0
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive, "w:xz") as packed:
        root = Path(scratch)
        for name in RUNS:
            (root / f"{name}.json").write_text(json.dumps(answers(kgzoo.load(fit(name, root / name).path))))
            for unneeded in ("last.ckpt", "report.html"):
                (root / name / unneeded).unlink()
        for name in STOPPED:
            with suppress(InterruptedError):
                stop = LambdaCallback(on_train_epoch_start=stop_in_last_epoch)
                fit(name, root / f"{name}-stopped", trainer={"callbacks": [stop]})
        for path in sorted(root.iterdir()):
            packed.add(path, path.name, filter=lambda entry: entry.replace(mtime=0, deep=False))


if __name__ == "__main__":
    main(sys.argv[1])
