import json

from experiments.results import fitting, rows, tables
from kgzoo import models
from kgzoo.runs.config import FitConfig

EVERY_ROW = [row for data in (*rows.RECOMMENDATION, *rows.LINK) for row in rows.rows_of(data)]


def test_rows_have_files_of_their_own_and_every_published_figure_has_a_row(tmp_path):
    assert len({fitting.path_of(tmp_path, row, 0) for row in EVERY_ROW}) == len(EVERY_ROW)
    assert rows.PUBLISHED.keys() <= {(row.data, row.label) for row in EVERY_ROW}
    assert {row.model for row in EVERY_ROW} == set(models.MODELS)


def test_each_ablation_changes_its_model():
    for row in (row for row in EVERY_ROW if row.ablation and row.data in ("music", "wn18rr")):
        plain = FitConfig([f"--recipe={row.recipe}" if row.recipe else f"--model={row.model}"]).saved["model"][
            "init_args"
        ]
        assert all(plain[name] != value for name, value in row.settings.items())


def test_a_fit_is_measured_and_not_repeated(tmp_path):
    row = rows.Row("demo-films", "Popularity")
    path = fitting.path_of(tmp_path, row, 0)
    fitting.measure(row, 0, path)
    figures = json.loads(path.read_text())
    assert 0 < figures["test/ndcg@20"] < 1
    path.write_text(json.dumps(figures | {"kept": True}))
    assert fitting.fit_missing([row], seeds=3, out=tmp_path, jobs=1) == 0
    assert fitting.measurements(tmp_path, row, 3) == [figures | {"kept": True}]


def test_a_table_gives_means_and_the_spread_and_leaves_out_what_was_not_measured():
    def run(mrr):
        figures = dict.fromkeys(("test/hits@1", "test/hits@10", "test/relation_mrr", "val/mrr"), 0.5)
        return figures | {"test/mrr": mrr, "fit_seconds": 10 * mrr, "device": "CPU"}

    measured = [(rows.Row("umls", "KBGAT", "kbgat/umls"), [run(0.6), run(0.7), run(0.8)]), (EVERY_ROW[0], [])]
    assert tables.table("umls", measured).splitlines()[2:] == [
        "| kbgat/umls | 0.700 ± 0.100 | 0.500 | 0.500 | 0.500 | 0.500 | 3 | 7 CPU | 0.94 (ConvE) |"
    ]
