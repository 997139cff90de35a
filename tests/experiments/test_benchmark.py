import json
from pathlib import Path

import pytest
import torch

from experiments.benchmark import curves, measure, report
from experiments.benchmark.__main__ import main
from experiments.benchmark.rows import ACCURACY, EDGE_WISE, OURS, RECBOLE, ROWS, Row
from experiments.benchmark.sides.agreement import settle
from experiments.benchmark.verdicts import outcome
from experiments.benchmark.worker import Job


@pytest.fixture
def ticks(monkeypatch):
    """A clock that moves only when a test appends to this list."""
    passed = []
    monkeypatch.setattr(measure, "clock", lambda: sum(passed))
    monkeypatch.setattr(curves, "clock", lambda: sum(passed))
    return passed


def test_a_run_checks_the_layers_survives_absent_data_and_keeps_earlier_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KGZOO_DATA", str(tmp_path / "empty"))
    results, earlier = tmp_path / "results.json", {"api/KGCN/step/generated-shop": {"peer": {"seconds": 1.0}}}
    results.write_text(json.dumps(earlier))
    absent = "api/KGAT/step/ml-100k-fixed"
    status = main(
        ["layer/*/small", absent, "--seconds=0", "--threads=1", f"--results={results}", f"--cache={tmp_path}"]
    )

    saved = json.loads(results.read_text())
    layers = [row for row in ROWS if row.peer == EDGE_WISE and row.input == "small"]
    assert saved.keys() == {absent, *earlier, *(row.name for row in layers)}
    for row in layers:
        for side in ("peer", "ours"):
            assert saved[row.name][side].keys() >= {"seconds", "megabytes"}, saved[row.name]
    assert status == 1
    assert "**failed**: There is no folder ml-100k-fixed" in capsys.readouterr().out


def test_sides_that_differ_in_value_fail_the_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settle(Job(ROWS[0], EDGE_WISE, Path(), "cpu", 0), "step", [torch.ones(3)])
    with pytest.raises(ValueError, match="differ"):
        settle(Job(ROWS[0], OURS, Path(), "cpu", 0), "step", [torch.ones(3) * 1.01])


@pytest.mark.parametrize(
    ("bar", "ours", "verdict"),
    [
        (5, {"seconds": 2.0}, "met"),
        (5, {"seconds": 3.0, "floor": 1.4}, "**miss**: under 5×"),
        (5, {"seconds": 3.0, "floor": 1.5}, "met by floor"),
        (15, {"seconds": 3.0, "floor": 1.5}, "**miss**: under 15×"),
        (5, {"seconds": 11.0, "floor": 10.0}, "**miss**: slower"),
        (1, {"seconds": 9.0, "megabytes": 101}, "**miss**: more memory"),
    ],
)
def test_verdicts(bar, ours, verdict):
    result = {"peer": {"seconds": 10.0, "megabytes": 100}, "ours": {"megabytes": 100} | ours}
    assert outcome(Row("api", "KGAT", "step", "x", RECBOLE, bar), result).verdict == verdict


def test_time_to_accuracy_is_when_the_peers_best_is_first_reached():
    row, peer = Row(ACCURACY, "KGAT", "training", "x", RECBOLE), {"curve": [[10, 0.1], [90, 0.3]], "megabytes": 1}
    ours = [[1, 0.2], [2, 0.3], [3, 0.4]]
    assert outcome(row, {"peer": peer, "ours": {"curve": ours, "megabytes": 1}}) == (90, 2, "met")
    assert "not reached" in report.line(row, {"peer": peer, "ours": {"curve": ours[:1], "megabytes": 1}})


def test_a_peers_curve_leaves_out_validation_and_stops_when_stale(ticks):
    figures = iter([0.1, 0.3, 0.2, 0.2, 0.9])
    found = curves.peer_curve(lambda: ticks.append(4), lambda: ticks.append(1) or next(figures), None, patience=1)
    assert found == {"curve": [(4, 0.1), (8, 0.3)], "capped": False}


def test_loops_that_are_cut_short_are_scaled_each_by_its_own_step(ticks):
    class Loader(list):
        pass

    def epoch(pace):
        for loader in (Loader([2] * 100), Loader([1] * 50)):
            ticks.extend(pace.cut(loader))
        ticks.append(7)

    assert measure.scaled_seconds(epoch, 10) == {"seconds": 257, "scaled": True, "step": 2}
    assert sum(ticks) == 27


def test_the_docs_change_only_between_their_markers(tmp_path):
    page, figures = tmp_path / "page.md", {"seconds": 1.0, "megabytes": 1}
    page.write_text(f"Before\n{report.START}\nstale\n{report.END}\nAfter\n")
    report.write_docs(
        page,
        {
            f"api/KGAT/query/{data}": {"peer": figures | {"seconds": seconds}, "ours": figures}
            for data, seconds in (("ml-100k-fixed", 12.0), ("ml-1m-dbpedia", 0.5), ("generated-shop", 3.0))
        },
    )
    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n")
    assert "stale" not in text and "| KGAT, beside RecBole |  |  | 0.5 to 12 |" in text
