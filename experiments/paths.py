"""PathPredictor beyond the table of results.

python -m experiments.paths inductive FOLDER    # GraIL's splits: each NAME beside its NAME_ind
python -m experiments.paths explanations RUN    # whether the top path matters to the score
python -m experiments.paths growth RUN          # the time of a query on ten copies of the graph
"""

import argparse
import itertools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import kgzoo
from experiments.benchmark.measure import elapsed
from kgzoo.data.vocabulary import Vocabulary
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
            followed |= set(
                map(as_triple, nodes[layer.sources], layer.relations, layer.nodes[layer.targets], strict=True)
            )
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


def growth(path: Path) -> None:
    model = kgzoo.load(path).model
    with kgzoo.keep_freed_memory():
        own, larger = top_ten_seconds([model, enlarged(model)], seen_held_out(model.data, TIMED))
    print(f"On {COPIES} copies of the graph, a top-10 query takes {larger / own:.2f} times as long.")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (inductive, explanations, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    studies[options.study](options.folder)
