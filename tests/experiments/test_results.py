import json

from experiments.results import fitting, rows, tables
from kgzoo import models
from kgzoo.runs.config import FitConfig

EVERY_ROW = [row for task in rows.TASKS for row in rows.rows_of(task)]


def test_rows_have_names_of_their_own_and_cover_every_model():
    assert len({row.name for row in EVERY_ROW}) == len(EVERY_ROW)
    assert {row.model for row in EVERY_ROW} == set(models.MODELS)


def test_each_ablation_changes_its_model():
    for row in (row for row in EVERY_ROW if row.settings and row.task in ("music", "umls")):
        config = FitConfig([f"--recipe={row.recipe}" if row.recipe else f"--model={row.model}"])
        assert all(config.saved["model"]["init_args"][name] != value for name, value in row.settings.items())


def test_a_fit_is_measured_and_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setitem(rows.TASKS, "films", rows.Task("demo-films"))
    monkeypatch.setattr(fitting, "source_of", lambda _: "demo-films")
    wanted = [rows.Row("films", "Popularity"), rows.Row("films", "EASE", settings={"max_items": 1})]
    for _ in range(2):
        fitting.fit_missing(wanted, 3, path := tmp_path / "figures.jsonl")
    measured, refused = map(json.loads, path.read_text().splitlines())
    assert 0 < measured["test/ndcg@20"] < 1 and "limited to 1 items" in refused["refused"]


def test_a_table_gives_means_and_the_spread_and_leaves_out_what_was_not_measured(tmp_path):
    def run(ndcg):
        return {"test/ndcg@20": ndcg, "test/recall@20": 0.5, "seconds": 10 * ndcg}

    saved = {"PathRanker": [run(0.6), run(0.7), run(0.8)], "RP3beta": [run(0.4)], "Popularity": [run(0.1)]}
    saved |= {"KGAT": [run(0.5)], "EASE": [{"refused": "Too many items."}]}
    (page := tmp_path / "page.md").write_text("Before\n<!-- table: ranker -->\n| stale |\n\nAfter\n")
    tables.write_docs(page, {f"last-fm-part: {label}": runs for label, runs in saved.items()})
    lines = page.read_text().splitlines()
    assert lines[4:] == ["| last-fm-part | 0.700 ± 0.100 | 0.500 | 0.400, RP3beta | 3 | 7 |", "", "After"]
