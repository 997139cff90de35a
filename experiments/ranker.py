"""PathRanker beyond the table of results.

python -m experiments.ranker speed RUN         # lists for all users beside RP3beta in SciPy, and one user's list
python -m experiments.ranker new_items DATA    # a tenth of the items withheld, beside TF-IDF on the same triples
"""

import argparse
import tempfile
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pytorch_lightning import Trainer
from scipy.sparse import csr_array, diags_array

import kgzoo
from experiments.benchmark.measure import elapsed, seconds
from kgzoo.data.dataset import Splits
from kgzoo.data.known import Known
from kgzoo.data.loading import load
from kgzoo.evaluation.lists import top_k_metrics
from kgzoo.models import PathRanker, RP3beta
from kgzoo.predictors.base import ItemPredictor
from kgzoo.queries.lists import for_users
from kgzoo.queries.rules import Rules
from kgzoo.training.seeding import seeded

K, USERS, NEIGHBOURS = 20, 3000, 100


def ones_at(pairs: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(pairs), np.float32), tuple(pairs.T)), shape)


def speed(path: str) -> None:
    run = kgzoo.load(path)
    data, links = run.data, (peer := RP3beta(0.6, 0.3, NEIGHBOURS).attach(run.data).predictor).links
    ptr = np.append(links.starts, links.stops[-1])
    weights = csr_array((peer.weights.numpy(), links.targets.numpy(), ptr.astype(np.int32)), (len(data.items),) * 2)
    histories = ones_at(data.splits.train, (len(data.users), len(data.items)))

    def in_scipy() -> None:
        for start in range(0, len(data.users), 256):
            scores = ((block := histories[start : start + 256]) @ weights).toarray()
            scores[block.nonzero()] = -1
            np.argpartition(-scores, K)[:, :K]

    with kgzoo.keep_freed_memory():
        ours, theirs = seconds(lambda: run.recommend(k=K), budget=5), seconds(in_scipy, budget=5)
        one = np.median([elapsed(lambda user=user: run.recommend(user)) for user in list(data.users)[:300]])
    print(f"All users: {ours:.2f} s, and RP3beta in SciPy {theirs:.2f} s. One user: {1000 * one:.1f} ms.")


class TfIdf(ItemPredictor):
    """The sum of an item's cosines with the user's items, over their neighbours in the graph."""

    def __init__(self, data: Any) -> None:
        super().__init__(len(data.items))
        pairs = np.unique(np.concatenate([data.triples[:, ::2], data.triples[:, ::-2]]), axis=0)
        held = ones_at(pairs[pairs[:, 0] < self.num_items], (self.num_items, len(data.entities)))
        held = held @ diags_array(1 + np.log((1 + self.num_items) / (1 + held.sum(0))))
        self.items = diags_array(1 / np.sqrt(held.power(2).sum(1)).clip(1e-9)) @ held
        self.users = ones_at(data.splits.train, (len(data.users), self.num_items)) @ self.items

    def score_items(self, users: np.ndarray) -> np.ndarray:
        return (self.users[users] @ self.items.T).toarray().astype(np.float32)


def new_items(source: str) -> None:
    whole = load(source, task="recommendation")
    is_new = (np.random.default_rng(2).random(len(whole.items)) < 0.1) & (whole.popularity > 0)
    train, valid, test = (rows[(rows < [len(whole.users), len(is_new)]).all(1)] for rows in whole.splits)
    events = whole.events.filter(pa.array(~is_new.take(whole.events["item"].chunk(0).indices, mode="clip")))
    splits = Splits(train[~is_new[train[:, 1]]], valid[~is_new[valid[:, 1]]], test[:0])
    data, wanted = replace(whole, splits=splits, events=events), np.concatenate([train, valid, test])
    wanted = wanted[is_new[wanted[:, 1]]]
    users, relevant = (part[:USERS] for part in np.unique(wanted[:, 0], return_counts=True))
    with seeded(0), tempfile.TemporaryDirectory() as folder, kgzoo.keep_freed_memory():
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        Trainer(default_root_dir=folder, devices=1, **quiet).fit(model := PathRanker(), kgzoo.KGDataModule(data))
    print("| Model | Among the new items | Among all items |\n|---|---|---|")
    for name, predictor in (("PathRanker", model.predictor), ("TF-IDF", TfIdf(data))):
        figures = []
        for allowed in (np.flatnonzero(is_new), None):
            ranked = for_users(predictor, data, users, K, Rules([Known(*splits.train.T)], allowed))
            hits = np.isin(users[ranked.queries] * len(is_new) + ranked.answers, wanted @ [len(is_new), 1])
            figures.append(top_k_metrics(hits.reshape(-1, K), relevant, K)[f"recall@{K}"].mean())
        print("| {} | {:.3f} | {:.3f} |".format(name, *figures))


if __name__ == "__main__":
    studies = {study.__name__: study for study in (speed, new_items)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("source", help="a run folder for speed, and else data")
    options = parser.parse_args()
    studies[options.study](options.source)
