"""`update`, and `test` on another graph."""

import json

import pandas as pd
import pytest

import kgzoo
from kgzoo import KgzooError
from kgzoo.cli.main import main
from kgzoo.runs import updating
from tests.data.support import facts, table
from tests.graphs import families, family_splits, write_tables
from tests.models.test_pathpredictor import QUICK, TINY

TRIPLE = "head relation tail"
NEWBORN = table("baby child_of parent3a, baby knows elder9", TRIPLE)


@pytest.fixture(scope="module")
def run(fit):
    return fit(None, family_splits(), **QUICK)


@pytest.fixture(autouse=True)
def the_first_run_never_changes(run):
    def content():
        return {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}

    before, answer = content(), run.predict("parent3a", "knows")
    yield
    assert content() == before
    pd.testing.assert_frame_equal(run.predict("parent3a", "knows"), answer)


def test_a_new_entity_is_asked_about_and_is_an_answer_at_once(run, tmp_path):
    updated = run.update(NEWBORN, tmp_path / "new", quiet=True)
    for each in (updated, kgzoo.load(tmp_path / "new")):
        assert each.predict("baby", "grandchild_of", k=1)["tail"][0] == "elder3"
        assert each.predict(None, "grandchild_of", "elder3", k=1)["head"][0] == "baby"
        assert each.explain(head="baby", relation="grandchild_of", tail="elder3")["triple_rank"][0] == 1
        assert each.test()["test/mrr"] == pytest.approx(run.metrics["test/mrr"], abs=0.1)
    assert "Data was added" in (updated.path / "report.html").read_text()
    with pytest.raises(KgzooError, match="baby"):
        run.predict("baby", "knows")


def test_updates_chain_and_keep_the_depth_that_the_first_graph_chose(fit, tmp_path):
    first = fit(None, families(10), embeddings=False, epochs=1, queries=32)
    dense = pd.DataFrame([(f"x{a}", "knows", f"x{b}") for a in range(60) for b in range(60)], columns=TRIPLE.split())
    last = kgzoo.load(first.update(dense, tmp_path / "a", quiet=True).path).update(NEWBORN, tmp_path / "b", quiet=True)
    assert len(kgzoo.load(last.path).model.network.convs) == len(first.model.network.convs) > 3
    assert last.test() == first.test()  # It was refitted, so its figures stay those of the held-out fit.


def test_rows_are_counted_and_none_is_both_known_and_held_out(run, tmp_path, capsys):
    tables = family_splits()
    labelled = [tables["test"][:1].assign(label=1), tables["train"][:2].assign(label=[1, 0]), NEWBORN.assign(label=1)]
    held_out = table("baby grandchild_of elder3, elder4 knows elder5, stranger knows elder5", TRIPLE)
    data = run.update({"train": pd.concat(labelled), "test": held_out}, tmp_path / "new").data
    said = capsys.readouterr().err
    assert all(part in said for part in ("Added 3 triples", "entities: 1.", "already had 1 triple", "Removed 1 triple"))
    gained, lost = (tuple(rows.values[n]) for rows, n in ((tables["test"], 0), (tables["train"], 1)))
    assert facts(data, data.splits.train) == {*map(tuple, [*tables["train"].values, *NEWBORN.values]), gained} - {lost}
    assert facts(data, data.negatives.train) == {lost}
    assert facts(data, data.splits.test[:-1]) == set(map(tuple, [*tables["test"].values[1:], *held_out.values[:2]]))
    assert data.splits.test[-1, 0] >= len(data.entities)


def test_skipped_and_settled_rows_are_counted(run, tmp_path, capsys):
    tables = family_splits()
    more = {"train": tables["test"][:2].assign(label=0), "test": pd.concat([tables["train"][:3], tables["valid"][:1]])}
    assert len(run.update(more, tmp_path / "new").data.splits.test) == len(tables["test"]) - 2
    said = capsys.readouterr().err
    assert "settle 2 triples" in said and "Skipped 4 triples" in said and "Held out" not in said


def test_a_held_out_triple_can_be_answered_once_its_entity_has_come(fit, tmp_path):
    tables, asked = family_splits(), table("baby grandchild_of elder3, baby lives_in town0", TRIPLE)
    run = fit(None, tables | {"test": pd.concat([tables["test"], asked])}, **TINY)
    figures = kgzoo.load(run.path).update(pd.concat([NEWBORN, asked[1:]]), tmp_path / "new", quiet=True).test()
    assert (run.metrics["test/unseen_rows"], figures["test/unseen_rows"]) == (2, 0)
    assert figures["test/triples"] == run.metrics["test/triples"] - 1


def test_an_update_changes_nothing_about_what_was_trained_on(run, tmp_path):
    tables = family_splits()
    learned, rest = tables["train"][3::40], tables["train"].drop(tables["train"].index[3::40])
    more = pd.concat([learned.assign(label=0), tables["test"].assign(label=1)])
    updated = kgzoo.load(run.update(more, tmp_path / "new", quiet=True).path)
    other = {"train": rest, "test": pd.concat([learned, tables["test"][1:]])}
    assert updated.test(other, quiet=True) == run.test(other, quiet=True)
    assert run.test(other, quiet=True)["test/triples"] == len(tables["test"]) - 1


def test_types_and_names_come_along(fit, tmp_path):
    ids = pd.unique(families()[["head", "tail"]].values.ravel())
    nodes = pd.DataFrame({"id": ids, "type": ["Town" if "town" in each else "Person" for each in ids]})
    typed = fit(None, family_splits() | {"nodes": nodes}, **TINY)
    more = {
        "triples": table("baby lives_in newtown", TRIPLE),
        "nodes": table("newtown town Ely, baby person Bo", "id type name"),
    }
    towns = typed.update(more, tmp_path / "new", quiet=True).predict("elder1", "lives_in", k=99)
    assert set(towns["tail_name"]) == {*(f"town{n}" for n in range(8)), "Ely"}


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        (table("a likes b", TRIPLE), {}, "has not learned 1 relation of this data: 'likes'"),
        (NEWBORN, {"test_fraction": 0.2}, "an update splits nothing"),
    ],
)
def test_a_refused_update_writes_nothing(run, tmp_path, more, options, message):
    with pytest.raises(KgzooError, match=message):
        run.update(more, tmp_path / "new", **options)
    assert not list(tmp_path.iterdir())


def test_an_update_overwrites_nothing_and_a_failed_one_leaves_nothing(run, tmp_path, monkeypatch):
    for out, message in ((run.path, "never changes"), (run.path / "new", "never changes"), (run.path.parent, "exists")):
        with pytest.raises(KgzooError, match=message):
            run.update(NEWBORN, out)
    monkeypatch.setattr(updating.RunFolder, "seal", None)
    with pytest.raises(TypeError):
        run.update(NEWBORN, tmp_path / "new", quiet=True)
    assert not list(tmp_path.iterdir())


def test_a_model_of_embeddings_says_that_it_cannot_run_on_another_graph(fit):
    run = fit("ComplEx", family_splits(), epochs=1, width=8)
    with pytest.raises(KgzooError, match="PathPredictor can"):
        run.test(family_splits())


def test_the_rules_carry_over_to_a_graph_of_other_entities(run):
    other = family_splits(prefix="other ", seed=1)
    other["train"] = other["train"][other["train"]["relation"] != "knows"][::-1]
    figures = run.test(other, quiet=True)
    assert figures["test/mrr"] > 0.9 and figures["test/unseen_rows"] == 0
    both = run.test({"train": other["train"], "test": pd.concat([other["valid"], other["test"]])}, quiet=True)
    assert figures["test/pooled_mrr"] == pytest.approx(both["test/mrr"])


def test_its_own_data_gives_its_own_figures(run):
    assert run.test(family_splits(), quiet=True).items() >= run.test().items()


def test_embeddings_stay_out_where_equal_ids_mean_other_things(fit):
    run, other = fit(None, family_splits(), path_weight=0.0, **TINY), family_splits(prefix="other ")
    ids = list(run.data.entities)
    reused = dict(zip([f"other {each}" for each in ids], ids[100:] + ids[:100], strict=True))
    clashing = {name: rows.replace(reused) for name, rows in other.items()}
    assert run.test(clashing, quiet=True) == run.test(other, quiet=True)


def test_triples_that_the_run_has_trained_on_are_not_asked(run, capsys):
    tables = family_splits()
    learned = tables["train"][3::40]
    figures = run.test(
        tables | {"train": tables["train"].drop(learned.index), "test": pd.concat([tables["test"], learned])}
    )
    assert figures["test/triples"] == len(tables["test"])
    assert f"Left out {len(learned)} held-out triples" in capsys.readouterr().err


def test_the_commands_do_the_same(run, tmp_path, capsys):
    (tmp_path / "more.txt").write_text("parent3a;baby;child_of\n")
    columns = ["--data.head_column", "2", "--data.tail_column=1", "--data.relation_column", "3"]
    assert not main(
        ["update", str(run.path), "--data.source", str(tmp_path / "more.txt"), *columns, "--out", str(tmp_path / "new")]
    )
    assert kgzoo.load(tmp_path / "new").predict("baby", "grandchild_of", k=1)["tail"][0] == "elder3"
    other = write_tables(tmp_path / "other", family_splits(prefix="x"))
    capsys.readouterr()
    assert not main(["test", "--data.source", str(other), str(run.path), "--format", "json"])
    assert json.loads(capsys.readouterr().out) == run.test(other, quiet=True)
    assert main(["update", str(run.path)]) == 1
    assert "--data.source" in capsys.readouterr().err


def test_a_file_of_false_triples_alone_removes_them(run, tmp_path):
    updated = run.update(family_splits()["train"][:2].assign(label=0), tmp_path / "new", quiet=True)
    assert len(updated.data.splits.train) == len(run.data.splits.train) - 2
