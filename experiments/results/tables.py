"""Measurements as the Markdown tables of docs/results.md."""

import re
import statistics
from collections.abc import Iterable
from pathlib import Path

from experiments.results.fitting import Measurement
from experiments.results.rows import LINK, RECOMMENDATION, rows_of

Saved = dict[str, list[Measurement]]
_CLICKS = "music"


def _markdown(header: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def _mean(runs: list[Measurement], figure: str) -> float:
    return statistics.mean(run[figure] for run in runs)


def _cell(runs: list[Measurement], figure: str, spread: bool = False) -> str:
    if not runs or "refused" in runs[0]:
        return "too large" if runs else ""
    deviation = f" ± {statistics.stdev(run[figure] for run in runs):.3f}" if spread and len(runs) > 1 else ""
    return f"{_mean(runs, figure):.3f}{deviation}"


def _cells(runs: list[Measurement], first: str, *others: str) -> list[str]:
    return [_cell(runs, first, spread=True), *(_cell(runs, figure) for figure in others)]


def _effort(runs: list[Measurement]) -> list[str]:
    return [str(len(runs)), f"{_mean(runs, 'seconds'):,.0f}"]


def ranker(saved: Saved) -> str:
    lines = []
    for task in RECOMMENDATION:
        if task != _CLICKS and (runs := saved.get(f"{task}: PathRanker")):
            simple = {row.label: saved.get(row.name) for row in rows_of(task) if not row.is_random}
            figures = {
                label: own[0]["test/ndcg@20"] for label, own in simple.items() if own and "refused" not in own[0]
            }
            best = max(figures, key=figures.get, default=None)
            baseline = f"{figures[best]:.3f}, {best}" if best else ""
            lines.append([task, *_cells(runs, "test/ndcg@20", "test/recall@20"), baseline, *_effort(runs)])
    return _markdown(["Data", "NDCG@20", "Recall@20", "The best baseline's NDCG@20", "Seeds", "Seconds"], lines)


def predictor(saved: Saved) -> str:
    figures = "test/mrr", "test/hits@1", "test/hits@10", "test/relation_mrr", "paths/mrr", "embeddings/mrr"
    found = ((task, saved.get(f"{task}: PathPredictor")) for task in LINK)
    header = ["Data", "MRR", "Hits@1", "Hits@10", "Relation MRR", "Paths alone", "ComplEx alone", "Seeds", "Seconds"]
    return _markdown(header, ([task, *_cells(runs, *figures), *_effort(runs)] for task, runs in found if runs))


def all_models(saved: Saved, tasks: Iterable[str], figure: str) -> str:
    """A line for each model and a column for each task, without those that have no measurement."""
    rows = [row for task in tasks for row in rows_of(task) if row.name in saved]
    columns = list(dict.fromkeys(row.task for row in rows))
    models = list(dict.fromkeys(row.model for row in rows))
    labels = dict.fromkeys(row.label for row in sorted(rows, key=lambda row: models.index(row.model)))
    lines = ([label, *(_cell(saved.get(f"{task}: {label}", []), figure) for task in columns)] for label in labels)
    return _markdown(["Model", *columns], lines)


def clicks(saved: Saved) -> str:
    found = ((row.label, saved[row.name]) for row in rows_of(_CLICKS) if row.name in saved)
    lines = ([label, *_cells(runs, "test/auc", "test/f1", "test/ndcg@20")] for label, runs in found)
    return _markdown(["Model", "AUC", "F1", "NDCG@20"], lines)


def write_docs(page: Path, saved: Saved) -> None:
    """Replace the table under each line `<!-- table: NAME -->`."""
    tables = {
        "ranker": ranker(saved),
        "recommenders": all_models(saved, (task for task in RECOMMENDATION if task != _CLICKS), "test/ndcg@20"),
        "clicks": clicks(saved),
        "predictor": predictor(saved),
        "link models": all_models(saved, LINK, "test/mrr"),
    }
    marked = r"(<!-- table: ([\w ]+) -->\n)(?:\|.*\n)*"
    page.write_text(re.sub(marked, lambda found: f"{found[1]}{tables[found[2]]}\n", page.read_text()))
