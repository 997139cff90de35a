"""PathPredictor beyond the table of results.

python -m experiments.paths inductive FOLDER    # GraIL's splits: each NAME beside its NAME_ind
python -m experiments.paths parts RUN           # the paths and the embeddings of a run, each alone
python -m experiments.paths explanations RUN    # whether the top path matters to the score
python -m experiments.paths speed RUN           # beside the same layers over the whole graph, and on a larger one
"""

import argparse
import itertools
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kgzoo
from experiments.benchmark.measure import elapsed, seconds
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.evaluation.links import LinkEvaluator
from kgzoo.evaluation.ranks import rank_metrics
from kgzoo.nn import PreparedGraph
from kgzoo.nn.networks.graphs import with_inverses
from kgzoo.nn.networks.path_scores import PathScores
from kgzoo.predictors.base import SIDES
from kgzoo.predictors.blending import Blend
from kgzoo.queries.predict import Predictions
from kgzoo.queries.query_paths import Layer, strongest_paths

EXPLAINED, TIMED, COPIES = 300, 200, 10


def inductive(folder: Path) -> None:
    figures = []
    print("| Split | MRR | Hits@10 | Seconds |\n|---|---|---|---|")
    for other in sorted(folder.glob("*_ind")):
        with tempfile.TemporaryDirectory() as out, kgzoo.keep_freed_memory():
            source = other.with_name(other.name.removesuffix("_ind"))
            run = kgzoo.fit(None, source, out, embeddings=False, wandb="disabled", quiet=True)
            found = run.test(other, quiet=True)
            figures.append((found["test/pooled_mrr"], found["test/pooled_hits@10"], run.metrics["fit_seconds"]))
        print("| {} | {:.3f} | {:.3f} | {:.0f} |".format(source.name, *figures[-1]), flush=True)
    print("| Mean | {:.3f} | {:.3f} | {:.0f} |".format(*np.mean(figures, 0)))


def parts(path: Path) -> None:
    """The two train apart, so each is what it would be without the other."""
    run = kgzoo.load(path)
    evaluator, triples = LinkEvaluator(run.data), run.data.of_targets(run.data.splits.test)
    blends = {"Both": run.predictor.blend, "Paths alone": Blend(), "Embeddings alone": Blend(0, 0)}
    score = partial(run.predictor.score_blends, blends=list(blends.values()))
    ranks = np.concatenate([evaluator.ranks_under(score, len(blends), "test", side, triples) for side in SIDES])
    print("| Score | MRR | Hits@1 | Hits@10 |\n|---|---|---|---|")
    for name, own in zip(blends, ranks.T, strict=True):
        print("| {} | {mrr:.3f} | {hits@1:.3f} | {hits@10:.3f} |".format(name, **rank_metrics(own, 0)))


def seen_held_out(data: Any, count: int) -> np.ndarray:
    rows = next(rows for rows in data.splits[::-1] if len(rows))
    return np.random.default_rng(0).permutation(rows[(rows[:, ::2] < len(data.entities)).all(1)])[:count]


def explanations(path: Path) -> None:
    run, random, drops = kgzoo.load(path), np.random.default_rng(0), []
    predictor, kinds = run.predictor, len(run.data.relations)

    def as_triple(source: int, relation: int, target: int) -> tuple[int, ...]:
        return (source, relation, target) if relation < kinds else (target, relation - kinds, source)

    for head, relation, tail in seen_held_out(run.data, EXPLAINED).tolist():
        layers = list(map(Layer.of, predictor.hops([head], [relation])))
        if (best := next(strongest_paths(head, layers, tail), None)) is None:
            continue
        top, followed, nodes = {as_triple(*step[:3]) for step in best[1]}, set(), np.array([head])
        for layer in layers:
            followed |= set(map(as_triple, nodes[layer.sources], layer.relations, layer.nodes[layer.targets]))
            nodes = layer.nodes
        if len(followed - top) < len(top):
            continue
        others = random.permutation(sorted(followed - top))[: len(top)]
        sides = predictor, predictor.without(list(top)), predictor.without(others)
        whole, *reduced = (float(each.score("tail", [head], [relation])[0, tail]) for each in sides)
        drops.append([whole - score for score in reduced])
    (top, other), (top_error, other_error) = np.mean(drops, 0), np.std(drops, 0) / len(drops) ** 0.5
    print(
        f"{len(drops)} of {EXPLAINED} answers have a path. Without its edges the score falls by {top:.3f} ± "
        f"{top_error:.3f}, and without as many others that the query followed by {other:.3f} ± {other_error:.3f}."
    )


def edge_wise(model: Any) -> Any:
    """A function that runs the model's layers for one query, with a message on every edge of the graph."""
    graph, network = model.graph, model.snapshot(model.network)
    triples = with_inverses(graph.triples, graph.num_relations)
    edges = PreparedGraph(triples[:, ::2].T, triples[:, 1], graph.num_entities, 2 * graph.num_relations)
    for conv in network.convs:
        conv.fuse = False

    def scores(head: int, relation: int) -> torch.Tensor:
        query = network.queries.weight[relation]
        x = query.new_zeros(graph.num_entities, len(query)).index_put((torch.tensor(head),), query)
        for conv in network.convs:
            x = x + conv(x, edges, query=query)
        return network.lin_score(x)[:, 0]

    return scores


def enlarged(model: Any) -> Any:
    """The model on so many copies of its graph. Each entity counts as having a vector."""
    data, size = model.data, len(model.data.entities)
    train = np.concatenate([data.splits.train + np.array([size, 0, size]) * copy for copy in range(COPIES)])
    ids = Vocabulary("entity", [id_ + "′" * copy for copy in range(COPIES) for id_ in data.entities])
    splits = data.splits._replace(train=train, valid=train[:0], test=train[:0])
    larger = model.for_data(replace(data, entities=ids, splits=splits, types=None, entity_types=None)).eval()
    if larger.embedded is not None:
        larger.embedded.entity_embeddings.is_trained.fill_(True)
    return larger


def top_ten_seconds(models: list[Any], rows: np.ndarray) -> np.ndarray:
    """The median of a query by name on each model, taken in turns."""
    data = models[0].data
    queries = list(zip(data.entities.ids_at(rows[:, 0]), data.relations.ids_at(rows[:, 1]), itertools.repeat(None)))
    asks = [Predictions(model.data, lambda model=model: model.predictor).answer for model in models]
    times = [[elapsed(lambda: ask(query).table()) for ask in asks] for query in queries * 2]  # noqa: B023
    return np.median(times[len(queries) :], 0)


def speed(path: Path) -> None:
    model = kgzoo.load(path).model
    rows, plain = seen_held_out(model.data, TIMED), edge_wise(model)
    head, relation, tail = rows[0].tolist()
    objective = replace(model.stage.objective, edge_dropout=0.0)
    batches = itertools.cycle(objective.batches(model.graph, torch.Generator())[:50])

    def step() -> None:
        sum(objective.loss(model, model.graph, next(batches)).values()).backward()

    with kgzoo.keep_freed_memory():
        own, larger = top_ten_seconds([model, enlarged(model)], rows)
        paths, queries = PathScores(model.network, model.graph), torch.from_numpy(rows[:, :2, None].copy())
        lone = seconds(lambda: [paths(*query) for query in queries]) / len(rows)
        batched = seconds(lambda: model.predictor.score("tail", *rows[:, :2].T.copy())) / len(rows)
        whole = seconds(torch.no_grad()(lambda: plain(head, relation)), budget=3)
        training = seconds(step, budget=3) / objective.batch_size
        whole_training = seconds(lambda: plain(head, relation).log_softmax(0)[tail].backward(), budget=3)
    print("| Work | PathPredictor | Edge-wise | Ratio |\n|---|---|---|---|")
    for work, ours, theirs in (
        ("The layers, for one query", lone, whole),
        ("One top-10 query by name", own, whole),
        ("Scoring all entities, for each query of a batch", batched, whole),
        ("Training, for each query of a batch", training, whole_training),
    ):
        print(f"| {work} | {1000 * ours:.1f} ms | {1000 * theirs:,.0f} ms | {theirs / ours:,.0f} |")
    print(f"On {COPIES} copies of the graph, a top-10 query takes {larger / own:.2f} times as long.")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (inductive, parts, explanations, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    studies[options.study](options.folder)
