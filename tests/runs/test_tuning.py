import pandas as pd
import pytest
import yaml

import kgzoo
from kgzoo import KgzooError, models
from kgzoo.cli.main import main
from kgzoo.data import loading
from kgzoo.runs.trials import Trials
from kgzoo.training.search_space import Range
from tests.graphs import clubs, given_splits, write_tables

TABLES = given_splits(clubs())
POOR = {"epochs": 6, "quiet": True, "trainer": {"accelerator": "cpu"}, "cutoffs": [5]}


@pytest.fixture(autouse=True)
def no_wandb(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")


def trials(folder):
    return pd.read_csv(folder / "trials.csv").drop(columns="seconds")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    out = tmp_path_factory.mktemp("search")
    return out, kgzoo.tune("MF", TABLES, out, trials=9, dim=8, wandb="disabled", **POOR)


def test_it_ends_with_the_best_trial_as_a_run_and_a_config_that_repeats_it(searched, fit):
    (out, run), table = searched, trials(searched[0])
    best = table.loc[table["val/ndcg@5"].idxmax()]
    assert len(table) == 9 and "dim" not in table and table["lr"].isna().tolist() == [True] + [False] * 8
    assert "pruned" in table["outcome"].tolist()
    assert run.metrics["val/ndcg@5"] == pytest.approx(best["val/ndcg@5"]) and best["trial"] > 0
    assert kgzoo.load(out).path == run.path and run.folder.name == f"{out.name}/trial-{best['trial']}"
    settings = yaml.safe_load((out / "config.yaml").read_text())["model"]["init_args"]
    assert (settings["lr"], settings["dim"]) == (pytest.approx(best["lr"]), 8)
    assert fit(None, TABLES, config=out / "config.yaml").metrics["test/ndcg@5"] == run.metrics["test/ndcg@5"]


def test_a_stopped_search_resumes_to_the_same_trials_whatever_the_test_rows_are(searched, tmp_path, monkeypatch):
    source, validated, reads = (
        write_tables(tmp_path / "in", TABLES | {"test": TABLES["test"][:9]}),
        Trials._validated,
        [],
    )

    def stopping(self, config, trial, number):
        if number == 4:
            raise KeyboardInterrupt
        return validated(self, config, trial, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trials, "_validated", stopping)
        kgzoo.tune("MF", source, tmp_path / "a ?%20", trials=9, dim=8, **POOR)
    with pytest.raises(KgzooError, match="tune --resume"):
        kgzoo.load(tmp_path / "a ?%20")
    index = loading._index
    monkeypatch.setattr(loading, "_index", lambda *arguments: reads.append(1) or index(*arguments))
    assert main(["tune", "--resume", str(tmp_path / "a ?%20")]) == 0
    pd.testing.assert_frame_equal(trials(tmp_path / "a ?%20"), trials(searched[0]))
    assert reads == [1] and (tmp_path / "a ?%20/study.db").exists()


def test_mistakes_are_named(searched, tmp_path):
    for arguments, options, message in (
        (("Popularity", TABLES, tmp_path / "a"), {}, "nothing to tune"),
        (("EASE", TABLES, tmp_path / "a"), {"penalty": 3.0}, "fixed by your flags"),
        (("MF", clubs(), tmp_path / "a"), {"data_options": {"valid_fraction": 0.0}}, "needs validation rows"),
        (("MF", TABLES, searched[0]), POOR | {"dim": 4, "wandb": "disabled"}, "cannot change --model"),
        (("MF", clubs(), searched[0]), POOR | {"dim": 8, "wandb": "disabled"}, "data has changed"),
    ):
        with pytest.raises(KgzooError, match=message):
            kgzoo.tune(*arguments, **options)
    assert not (tmp_path / "a").exists()


def test_trials_are_logged_on_request(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kgzoo.tune("EASE", TABLES, tmp_path / "s", trials=2, wandb="offline", quiet=True)
    assert len(list(tmp_path.glob("s/trials/*/wandb/offline-run-*"))) == 2


@pytest.mark.parametrize("name", sorted(set(models.MODELS) - {"Popularity"}))
def test_every_value_of_a_models_space_is_a_setting_that_it_takes(name):
    kind = getattr(models, name)
    assert kind.search_space
    for setting, values in kind.search_space.items():
        assert not isinstance(values, Range) or 0 < values.low < values.high
        assert [kind(**{setting: value}).hparams[setting] for value in values] == list(values)
