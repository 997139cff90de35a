"""How well a default KGAT serves new users and new items, and whether its explanations matter to the score.

    python experiments/serving.py {users,items,explanations} SOURCE [--attributes COLUMN...]

users         withholds a fifth of the users, and serves them from their training rows as a history.
items         withholds a seventh of the items, and ranks those items for every user.
explanations  removes the edges of the top explanation, or as many random edges that the score reads.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from pytorch_lightning import Trainer
from torch import Tensor

from kgzoo import KGDataModule
from kgzoo.data.dataset import InteractionData, Splits
from kgzoo.data.loading import load
from kgzoo.models.kgat import KGAT
from kgzoo.nn.networks import Query
from kgzoo.predictors.vectors import VectorPredictor
from kgzoo.queries.explain import Explanations

K = 20


def fitted(data: InteractionData) -> KGAT:
    torch.manual_seed(0)
    model = KGAT()
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    Trainer(accelerator="cpu", max_epochs=-1, **dict.fromkeys(quiet, False)).fit(model, KGDataModule(data))
    return model.eval().requires_grad_(False)


def rows_where(data: InteractionData, column: int, ids: np.ndarray, invert: bool = False) -> Splits:
    return Splits(*(rows[np.isin(rows[:, column], ids, invert=invert)] for rows in data.splits))


def new_users(data: InteractionData) -> None:
    withheld = np.random.default_rng(0).permutation(len(data.users))[: len(data.users) // 5]
    theirs = replace(data, splits=rows_where(data, 0, withheld))
    knows, never_met = fitted(data), fitted(replace(data, splits=rows_where(data, 0, withheld, invert=True)))
    train, predictor = theirs.splits.train, never_met.predictor
    users = predictor.users.clone()
    for user in np.unique(train[:, 0]):
        users[user] = predictor.new_user(train[train[:, 0] == user, 1])[0]
    evaluator, predictors = knows.make_evaluator(theirs), (knows.predictor, VectorPredictor(users, predictor.items))
    trained, served = (evaluator.evaluate(each, "test").figures[f"ndcg@{K}"] for each in predictors)
    print(f"Test NDCG@{K}: trained on {trained:.4f}, from a history {served:.4f} ({served / trained:.0%})")


def new_items(data: InteractionData) -> None:
    withheld = np.random.default_rng(0).permutation(len(data.items))[: len(data.items) // 7]
    model = fitted(replace(data, splits=rows_where(data, 1, withheld, invert=True)))
    rows = np.concatenate(rows_where(data, 1, withheld))
    liked = torch.zeros(len(data.users), len(data.items))
    liked[tuple(rows[rows[:, 0] < len(data.users)].T)] = 1
    liked = liked[:, withheld]
    best = model.score_items(torch.arange(len(data.users)))[:, withheld].topk(K).indices
    recall = (liked.gather(1, best).sum(1) / liked.sum(1)).nanmean()
    print(f"Recall@{K} among the {len(withheld)} withheld items: {recall:.3f}. Random gets {K / len(withheld):.3f}.")
    beside = model.evaluate("test")[f"ndcg@{K}"]
    # One more coordinate sends the new items to the end of each list.
    users, items, penalty = model.predictor.users, model.predictor.items, -1e4 * ~model.graph.is_warm[:, None]
    without = VectorPredictor(torch.cat([users, torch.ones(len(users), 1)], 1), torch.cat([items, penalty], 1))
    alone = model.evaluator.evaluate(without, "test").figures[f"ndcg@{K}"]
    print(f"Test NDCG@{K} on known items: {beside:.4f} beside new items, {alone:.4f} alone")


def score_without(model: KGAT, user: int, item: int, edges: np.ndarray) -> float:
    """The score with the same weights, on a graph that lacks these edges and their inverses."""
    graph = model.graph
    kept = torch.ones(len(graph.interactions) + len(graph.triples), dtype=torch.bool)
    kept[edges % len(kept)] = False
    interactions, triples = kept.split([len(graph.interactions), len(graph.triples)])
    graph = replace(graph, interactions=graph.interactions[interactions], triples=graph.triples[triples])
    users, items = model.objective.scaled(model(graph, Query(torch.tensor([user]), torch.tensor([item]))))
    return float(users @ items.T)


@torch.no_grad()
def explanations(data: InteractionData, cases: int = 200) -> tuple[Tensor, Tensor]:
    """For each case, how far the score of a user's top recommendation falls without each set of edges."""
    model, random, drops = fitted(data), np.random.default_rng(0), []
    graph = Explanations(data, model.attention()).graph
    for user in random.permutation(len(data.users)).tolist():
        scores = model.score_items(torch.tensor([user]))[0].masked_fill(~model.graph.is_warm, -torch.inf)
        item = int(
            scores.index_fill(0, model.graph.histories.select(torch.tensor([user])).sources, -torch.inf).argmax()
        )
        for path in graph.strongest(user, model.graph.num_users + item, 1):
            # Like for like: each edge of the path gives way to a random edge into the same node.
            nearby = np.array(
                [random.choice(np.flatnonzero(graph.targets == graph.targets[edge])) for edge in path.edges]
            )
            drops.append(
                [
                    float(scores[item]) - score_without(model, user, item, edges)
                    for edges in (np.array(path.edges), nearby)
                ]
            )
        if len(drops) == cases:
            break
    top, chance = torch.tensor(drops).T
    error = (top - chance).std() / len(top) ** 0.5
    print(f"Mean fall over {len(top)} cases: top explanation {top.mean():.4f}, random edges {chance.mean():.4f}")
    print(f"The difference has a standard error of {error:.4f}, and is positive in {(top > chance).float().mean():.0%}")
    return top, chance


def main() -> None:
    studies = {"users": new_users, "items": new_items, "explanations": explanations}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("source")
    parser.add_argument("--attributes", nargs="+", help="columns of the items table to add to the graph")
    options = parser.parse_args()
    studies[options.study](load(options.source, task="recommendation", attributes=options.attributes))


if __name__ == "__main__":
    main()
