import re

import pandas as pd
import pytest

import kgzoo
from kgzoo.models import MODELS
from kgzoo.runs import report
from kgzoo.runs.folder import RunFolder
from tests.graphs import clubs, given_splits, write_tables
from tests.tracking.support import page_of, rows_of, section, text_of

BRIEF = {"trainer": {"max_epochs": 2}}
TRIPLE = ["head", "relation", "tail"]


def ring(relations=3, size=30):
    """Relation r leads r + 1 places round a ring."""
    rows = [(f"e{e}", f"r{r}", f"e{(e + r + 1) % size}") for e in range(size) for r in range(relations)]
    return pd.DataFrame(rows, columns=TRIPLE)


def tables_for(model):
    if MODELS[model][1] == "recommendation":
        return given_splits(clubs())
    rows = ring()
    return {"train": rows[rows.index % 7 > 1], "valid": rows[rows.index % 7 == 1], "test": rows[rows.index % 7 == 0]}


def sections_of(run):
    page = page_of(run.path)
    assert not page.findall(".//p[@class='notice fault']")
    return {part.get("id") for part in page.iter("section")}


@pytest.fixture(scope="module")
def run(fit):
    return fit("KGAT", tables_for("KGAT"), warm_start_epochs=2, epochs=4)


@pytest.fixture(scope="module")
def page(run):
    return page_of(run.path)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_has_a_whole_report(fit, model):
    run = fit(model, tables_for(model), **BRIEF)
    found = sections_of(run)
    assert found >= {"results", "groups", "samples", "data"}
    assert ("attention" in found) == run.can_explain
    assert ("training" in found) == any("/" in key for key in run.details["history"][-1])
    monitor = run.details["monitor"]
    assert f"test {monitor} {run.metrics[f'test/{monitor}']:.4f}" in text_of(section(page_of(run.path), "results"))


@pytest.mark.parametrize("model", ["KGAT", "KBGAT"])
@pytest.mark.parametrize(
    ("absent", "words"),
    [(["test"], "no test split"), (["valid"], "last weights were kept"), (["valid", "test"], "nothing was measured")],
)
def test_a_missing_split_is_named(fit, model, absent, words):
    tables = {name: table for name, table in tables_for(model).items() if name not in absent}
    run = fit(model, tables, data_options={f"{split}_fraction": 0.0 for split in absent}, **BRIEF)
    assert ("groups" in sections_of(run)) == (len(absent) == 1)
    assert "samples" in sections_of(run)
    assert words in text_of(page_of(run.path))


def test_without_a_graph_attention_is_on_the_interactions(fit):
    run = fit("KGAT", {"interactions": clubs()["interactions"]}, **BRIEF)
    assert "samples" in sections_of(run)
    relations = {row[0] for row in rows_of(section(page_of(run.path), "attention"))}
    assert relations == {"interacted with", "interacted with inverse"}


def test_a_user_who_has_every_item_is_no_fault(fit):
    rows = pd.DataFrame([(user, item) for user in "ab" for item in "xy"], columns=["user", "item"])
    run = fit("KGAT", {"train": rows}, data_options={"valid_fraction": 0.0, "test_fraction": 0.0}, **BRIEF)
    assert "samples" in sections_of(run)
    assert "Nothing is left to rank" in text_of(page_of(run.path))


def test_the_page_needs_nothing_from_elsewhere(run, page):
    assert not {element.tag for element in page.iter()} & {"script", "link", "img", "iframe", "object", "a", "use"}
    source = (run.path / "report.html").read_text(encoding="utf-8").replace('xmlns="http://www.w3.org/2000/svg"', "")
    assert not re.search(r"https?:|url\(|@import|src=|href=", source)


def test_the_page_holds_the_notes_and_every_stage(run, page):
    assert [text_of(note) for note in section(page, "data").iter("li")] == run.details["notes"]
    assert {title.text for title in section(page, "training").iter("title")} == {"warm start", "train"}


def test_the_baseline_is_what_fitting_the_best_simple_model_gives(fit, run, page):
    baseline, simple = (
        run.details["baseline"],
        [fit(name, tables_for("KGAT")) for name in ("Popularity", "RP3beta", "EASE")],
    )
    best = max(simple, key=lambda each: each.metrics["test/ndcg@20"])
    values = (run.metrics["val/ndcg@20"], run.metrics["test/ndcg@20"], best.metrics["test/ndcg@20"])
    assert ["ndcg@20", *(f"{value:.4f}" for value in values)] in rows_of(section(page, "results"))
    assert (baseline["name"], baseline["groups"]) == (best.model_name, best.details["breakdown"]["groups"])
    assert baseline["lead"]["mean"] == pytest.approx(values[1] - values[2])
    assert best.model_name not in best.details["baseline"]["tried"]


def test_the_frequency_baseline_by_hand(fit):
    train = [("a", "r", "x"), ("b", "r", "x"), ("a", "r", "y"), ("c", "s", "a")]
    tables = {"train": pd.DataFrame(train, columns=TRIPLE), "test": pd.DataFrame([("c", "r", "y")], columns=TRIPLE)}
    figures = fit("TransE", tables, data_options={"valid_fraction": 0.0}, **BRIEF).details["baseline"]["figures"]
    # The tail y follows x. Of the heads, a is filtered out, b leads, and c ties with x and y.
    assert (figures["tail_mean_rank"], figures["head_mean_rank"], figures["relation_mean_rank"]) == (2, 3, 1)


def test_a_sample_is_the_evaluated_list_with_its_hits_and_paths(run, page):
    tables, samples = tables_for("KGAT"), section(page, "samples").findall("article")
    assert len(samples) == 4
    for sample in samples:
        user = text_of(sample.find("h3")).removeprefix("User ")
        had = {split: set(rows[rows["user"] == user]["item"]) for split, rows in tables.items() if "user" in rows}
        items = run.recommend(
            user, k=5, candidates=set(run.data.items) - had["train"] - had["valid"], exclude_known=False
        )
        expected = [f"{rank}{item}" + " held out" * (item in had["test"]) for rank, item in enumerate(items["item"], 1)]
        assert [row[0] for row in rows_of(sample)] == expected
        paths = run.explain(user=user, item=items["item"][0])["path"]
        assert [line.text.strip() for line in sample.iter("li")] == list(paths)
        assert sample.find(".//svg") is not None
    assert "held out" in text_of(section(page, "samples"))


def test_a_refitted_run_keeps_the_held_out_figures_and_says_so(fit, run, page):
    refitted = page_of(fit("KGAT", tables_for("KGAT"), warm_start_epochs=2, epochs=4, refit=True).path)
    for name in ("results", "training", "groups"):
        assert text_of(section(refitted, name)) == text_of(section(page, name))
    assert "refitted with the held-out rows" in text_of(refitted)
    assert "refitted" not in text_of(page)
    assert "held out" not in text_of(section(refitted, "samples")).lower()


@pytest.mark.parametrize("model", ["KGAT", "KBGAT"])
def test_names_stay_text(fit, tmp_path, model):
    tables = {name: "<b>" + table + "</b>" for name, table in tables_for(model).items()}
    run = fit(model, write_tables(tmp_path / "<b>data", tables), out=tmp_path / "<b>run", **BRIEF)
    page = page_of(run.path)
    assert all(bold.text.startswith(("val/", "train/")) for bold in page.iter("b"))
    assert "<b>run" in text_of(page.find("head/title"))
    assert text_of(page.find(".//h1")).endswith("<b>data")
    assert "<b>" in text_of(section(page, "samples").find(".//h3"))


def test_many_relations_are_folded_away_but_all_there(fit):
    run = fit("TransE", ring(relations=20), **BRIEF)
    groups = section(page_of(run.path), "groups")
    assert len(rows_of(groups.find(".//table"))) == 12
    assert [row[0] for row in rows_of(groups)] == [group["group"] for group in run.details["breakdown"]["groups"]]


@pytest.mark.parametrize("part", ["baseline_results", "samples_of", "report_page"])
def test_a_fault_in_the_report_costs_neither_the_model_nor_the_figures(fit, monkeypatch, capsys, part):
    def broken(*_arguments):
        raise RuntimeError("<b>bug")

    monkeypatch.setattr(report, part, broken)
    run = kgzoo.load(fit("KGAT", clubs(), quiet=False, **BRIEF).path)
    assert len(run.recommend("u0", k=3)) == 3
    assert capsys.readouterr().err.count("could not be made") == 1
    source = (run.path / "report.html").read_text(encoding="utf-8")
    assert "RuntimeError: &lt;b&gt;bug" in source
    assert "ndcg@20" in source


def test_a_run_has_its_report_from_the_moment_it_is_sealed(fit, monkeypatch, tmp_path):
    seal = RunFolder.seal

    def seal_and_die(folder, about):
        seal(folder, about)
        raise KeyboardInterrupt

    monkeypatch.setattr(RunFolder, "seal", seal_and_die)
    with pytest.raises(KeyboardInterrupt):
        fit("KGAT", clubs(), out=tmp_path, **BRIEF)
    assert sections_of(kgzoo.load(tmp_path)) == {"results", "training", "groups", "data"}
    assert "was stopped" in text_of(page_of(tmp_path))
