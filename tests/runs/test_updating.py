"""An update of each model that is not PathPredictor."""

import signal
import subprocess
import sys

import pandas as pd
import pytest

import kgzoo
from kgzoo import KgzooError
from kgzoo.cli.main import main
from kgzoo.models import MODELS
from tests.graphs import BRIEF_RANKER, families, numbers, shop, write_tables

CLOSED = ["EASE", "RP3beta", "Popularity", "Bestsellers", "Favourites"]
IMPERSONAL = ["Popularity", "Bestsellers", "Favourites"]
TABLES = shop()
# The run has never met every third customer, nor the last eight products.
IS_OLD = (numbers(TABLES["interactions"]["customer"]) % 3 > 0) & (numbers(TABLES["interactions"]["sku"]) < 72)
OLD = {"interactions": TABLES["interactions"][IS_OLD], "items": TABLES["items"][:72]}
MORE = {"interactions": TABLES["interactions"][~IS_OLD], "items": TABLES["items"][72:]}


@pytest.mark.parametrize("model", [name for name, (_, task, _) in MODELS.items() if task == "recommendation"])
def test_a_recommender_serves_new_users_and_items(fit, model, tmp_path):
    settings = BRIEF_RANKER if model == "PathRanker" else {} if model in CLOSED else {"epochs": 12}
    run = fit(model, OLD, data_options={"valid_fraction": 0.0, "test_fraction": 0.0}, **settings)
    trains = {} if run.model.updates_without_training else {"epochs": 12}
    updated = kgzoo.load(run.update(MORE, tmp_path / "new", quiet=True, **trains).path)
    lists = updated.recommend([f"c{n}" for n in range(0, 120, 3)], k=8)
    assert (
        len(updated.events()) == len(IS_OLD) and "could not be made" not in (updated.path / "report.html").read_text()
    )
    if model not in IMPERSONAL:
        assert (numbers(lists["user"]) % 4 == numbers(lists["item"]) % 4).mean() > 0.8
        assert (numbers(lists["item"]) >= 72).any()
    bought = set(map(tuple, TABLES["interactions"][["customer", "sku"]].values))
    assert bought.isdisjoint(map(tuple, lists[["user", "item"]].values))


@pytest.fixture(scope="module")
def run(fit):
    return fit(None, OLD, **BRIEF_RANKER)


def test_rows_that_the_run_has_change_no_list(run, tmp_path, capsys):
    assert (
        main(
            [
                "update",
                str(run.path),
                "--data.source",
                str(write_tables(tmp_path / "in", OLD)),
                "--out",
                str(tmp_path / "new"),
            ]
        )
        == 0
    )
    assert f"Added 0 rows. The run had {IS_OLD.sum()} more already." in capsys.readouterr().err
    pd.testing.assert_frame_equal(kgzoo.load(tmp_path / "new").recommend(), run.recommend(), atol=1e-4)


def test_a_path_model_trains_only_on_request_and_a_closed_form_never(run, fit, tmp_path):
    weights = [each.model.network.lin_in.weight for each in (run, run.update(MORE, tmp_path / "a", quiet=True))]
    assert weights[0].equal(weights[1])
    assert not weights[0].equal(run.update(MORE, tmp_path / "b", epochs=1, quiet=True).model.network.lin_in.weight)
    with pytest.raises(KgzooError, match="leave out epochs"):
        fit("EASE", OLD).update(MORE, tmp_path / "c", epochs=2)


def test_a_killed_update_leaves_the_old_run_whole_and_no_new_one(run, tmp_path):
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    script = (
        "import os, sys, kgzoo; from kgzoo.runs.folder import RunFolder;"
        "RunFolder.seal = lambda *_: os.kill(os.getpid(), 9); kgzoo.load(sys.argv[1]).update(*sys.argv[2:])"
    )
    arguments = run.path, write_tables(tmp_path / "in", MORE), tmp_path / "new"
    assert subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True).returncode == -signal.SIGKILL
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    assert not (tmp_path / "new").exists()
    assert len(run.update(*arguments[1:], quiet=True).data.users) == 120


@pytest.mark.parametrize(
    ("model", "settings"), [("ComplEx", {}), ("KBGAT", {"width": 64}), ("KBGAT", {"width": 64, "encoder_epochs": 2})]
)
def test_a_link_model_goes_on_from_its_weights_and_learns_new_entities_and_relations(fit, tmp_path, model, settings):
    run = fit(model, families(10), data_options={"valid_fraction": 0.0, "test_fraction": 0.0}, **settings)
    more = pd.DataFrame([(f"pet{n}", "owned_by", f"elder{n}") for n in range(10)], columns=["head", "relation", "tail"])
    brief = run.update(more, tmp_path / "brief", epochs=1, quiet=True)
    old = families(10).sample(40, random_state=0)
    assert brief.score(old)["score"].corr(run.score(old)["score"]) > 0.7
    updated = kgzoo.load(run.update(more, tmp_path / "long", epochs=30, quiet=True).path)
    found = updated.predict(queries=more[["head", "relation"]], k=1, exclude_known=False)
    assert (found["tail"] == more["tail"]).mean() >= 0.8
