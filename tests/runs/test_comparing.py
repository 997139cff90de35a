import json
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from scipy import stats

import kgzoo
from kgzoo import KgzooError
from kgzoo.cli.main import main
from kgzoo.evaluation.intervals import half_width
from tests.graphs import clubs, family_splits, given_splits, shop


@pytest.fixture(scope="module")
def runs(fit, tmp_path_factory):
    home = tmp_path_factory.mktemp("runs")
    return [
        fit("Popularity", shop(), home / "<b>popular"),
        *(fit("MF", shop(), home / f"mf{seed}", epochs=10, seed_everything=seed) for seed in range(3)),
        fit("MF", shop(), home / "narrow", epochs=10, dim=1),
    ]


def test_seeds_share_a_row_whose_figure_is_that_of_the_held_out_fits(runs, tmp_path):
    table = kgzoo.compare(runs, picture=tmp_path / "chart.svg").set_index("runs")
    assert table.loc["mf0 mf1 mf2", ["model", "seeds", "verdict"]].tolist() == ["MF dim=64", 3, "best"]
    assert table["ndcg@20"].iloc[0] == pytest.approx(np.mean([run.metrics["test/ndcg@20"] for run in runs[1:4]]))
    row = table.loc["<b>popular"]
    assert row["low"] < row["difference"] < row["high"] < 0 and row["verdict"] == "worse"
    assert row["ci95"] == pytest.approx(runs[0].metrics["test/ci95_ndcg@20"], rel=0.02)
    assert "<b>popular" in "".join(ET.parse(tmp_path / "chart.svg").getroot().itertext())


def test_the_command_prints_the_same_table_and_a_chart(runs, capsys):
    paths = [str(run.path) for run in runs]
    assert main(["compare", *paths, "--figure", "recall@20", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == kgzoo.compare(*paths, figure="recall@20").to_dict("records")
    assert main(["compare", *paths]) == 0
    assert "-o-" in capsys.readouterr().out


def test_queries_are_paired_by_id_whatever_the_order_of_the_rows(fit):
    tables = given_splits(clubs())
    shuffled = {name: rows.sample(frac=1, random_state=0) for name, rows in tables.items()}
    table = kgzoo.compare([fit("EASE", each, penalty=5.0, cutoffs=[3]) for each in (tables, shuffled)])
    assert table["ci95"][0] > 0.05 and abs(table["low"][1]) < 0.01


def test_other_splits_are_refused(fit):
    first, other = (fit("Popularity", clubs(), data_options={"split_seed": seed}) for seed in (0, 1))
    graph = fit("ComplEx", family_splits(), epochs=1)
    for run in (other, graph):
        with pytest.raises(KgzooError, match="different splits"):
            kgzoo.compare(first, run)


def test_an_updated_run_is_measured_again(fit, tmp_path):
    run = fit("ComplEx", family_splits(), epochs=5)
    again = run.update(family_splits()["train"][:3], tmp_path / "again", quiet=True)
    figures = kgzoo.compare(run, again).set_index("runs")["mrr"]
    assert figures.to_dict() == pytest.approx({each.path.name: each.test()["test/mrr"] for each in (run, again)})


def test_with_one_seed_the_interval_is_the_paired_t_tests():
    first, second = np.random.default_rng(0).random((2, 1, 30))
    low, high = stats.ttest_rel(first[0], second[0]).confidence_interval()
    assert half_width(first, second) == pytest.approx((high - low) / 2)


def test_an_interval_covers_no_difference_even_where_seeds_vary_more_than_queries():
    random = np.random.default_rng(0)
    trials = random.normal(size=(400, 2, 3, 200)) * 0.1 + random.normal(size=(400, 2, 3, 1)) * 0.1
    covered = [abs(first.mean() - second.mean()) < half_width(first, second) for first, second in trials]
    assert 0.92 < np.mean(covered) < 0.99
