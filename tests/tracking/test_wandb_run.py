import os
import shutil
from unittest import mock

import pytest
import wandb
import yaml

import kgzoo
from kgzoo import KgzooError
from kgzoo.runs import checkpoints
from tests.graphs import clubs, write_tables
from tests.tracking.support import OfflineRun

pytestmark = pytest.mark.usefixtures("own_wandb")
STAGED = {"warm_start_epochs": 2, "epochs": 3}


@pytest.fixture(scope="module")
def run(fit, own_wandb):
    return fit("KGAT", clubs(), wandb=None, wandb_artifact=True, **STAGED)


@pytest.fixture(scope="module")
def logged(run):
    return OfflineRun(run.path)


@pytest.fixture
def server(monkeypatch):
    """Stands in for all of W&B that would reach a host."""
    fake = mock.Mock(**{"init.return_value.step": 0, "login.return_value": True})
    for name in ("init", "login"):
        monkeypatch.setattr(wandb, name, getattr(fake, name))
    return fake


def epochs_of(logged):
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in logged.history if "epoch" in row]


def test_by_default_one_offline_run_holds_every_stage(run, logged):
    assert len(list(run.path.glob("wandb/*run-*"))) == 1
    assert epochs_of(logged) == run.details["history"]
    assert [row["stage"] for row in epochs_of(logged)] == ["warm start"] * 2 + ["train"] * 3
    assert [record.exit_code for record in logged.of_kind("exit")] == [0]


def test_the_config_is_whole(run, logged):
    saved = yaml.safe_load((run.path / "config.yaml").read_text())
    assert (logged.config["model"], logged.config["hyperparameters"]) == ("KGAT", saved.pop("model")["init_args"])
    assert {name: logged.config[name] for name in saved} == saved


def test_the_summary_holds_the_final_figures_and_the_baseline(run, logged):
    assert {name: logged.summary[name] for name in run.metrics} == run.metrics
    assert logged.summary["baseline/ndcg@20"] == run.details["baseline"]["figures"]["ndcg@20"]


def test_the_tables_agree_with_the_run(run, logged):
    assert logged.table("tables/groups") == run.details["breakdown"]["groups"]
    assert sorted(row["lift"] for row in logged.table("tables/attention")) == sorted(
        run.attention_by_relation()["lift"]
    )
    first, path = logged.table("tables/predictions")[0], logged.table("tables/explanations")[0]
    ranked = run.recommend(first["query"], candidates=[first["id"]], exclude_known=False)
    assert first["score"] == pytest.approx(ranked["score"][0])
    assert path["path"] == run.explain(user=first["query"], item=first["id"])["path"][0]


def test_the_artifact_is_a_run_that_loads(run, logged, tmp_path):
    (artifact,) = [artifact for artifact in logged.of_kind("artifact") if artifact.type == "model"]
    for entry in artifact.manifest.contents:
        (tmp_path / entry.path).parent.mkdir(exist_ok=True)
        shutil.copy(entry.local_path, tmp_path / entry.path)
    assert kgzoo.load(tmp_path).recommend("u0").equals(run.recommend("u0"))


def test_no_artifact_unless_asked_and_a_refit_stays_one_run(fit):
    run = fit("KGAT", clubs(), wandb="offline", refit=True, epochs=2)
    logged = OfflineRun(run.path)
    assert "model" not in [artifact.type for artifact in logged.of_kind("artifact")]
    assert epochs_of(logged) == run.details["history"]


def test_a_resumed_fit_keeps_its_id_and_logs_each_epoch_once(fit, tmp_path, monkeypatch):
    def stop(callback, trainer, task):
        if trainer.current_epoch == 3:
            raise MemoryError

    source, out = write_tables(tmp_path / "data", clubs()), tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_TRAINING_PER_SAVING", 0)
        patch.setattr(checkpoints.LastCheckpoint, "on_train_epoch_start", stop)
        with pytest.raises(MemoryError):
            fit("KGAT", source, out=out, wandb="offline", **STAGED)
    cut = OfflineRun(out)
    assert [record.exit_code for record in cut.of_kind("exit")] == [1]
    run = fit(resume=out, wandb="offline")
    resumed = OfflineRun(out)
    assert resumed.id == cut.id
    assert epochs_of(resumed) == run.details["history"]


def test_an_agents_config_replaces_none_of_ours(fit, tmp_path, monkeypatch):
    chosen = tmp_path / "config-trial.yaml"
    chosen.write_text(yaml.safe_dump({"model": {"value": "KGAT"}, "model.lr": {"value": 0.02}}))
    for name, value in {"SWEEP_ID": "sweep", "RUN_ID": "trial", "SWEEP_PARAM_PATH": str(chosen)}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    wandb.teardown()
    try:
        logged = OfflineRun(fit("KGAT", clubs(), wandb="offline", lr=0.02, epochs=1).path)
    finally:
        wandb.teardown()
    assert (logged.id, logged.config["model"]) == ("trial", "KGAT")
    assert logged.config["model.lr"] == logged.config["hyperparameters"]["lr"] == 0.02


def test_files_that_cannot_be_staged_cost_only_a_note(fit, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path / "file"))
    run = fit("Popularity", clubs(), wandb="offline", wandb_artifact=True, quiet=False)
    assert "Set WANDB_DATA_DIR" in capsys.readouterr().err
    assert OfflineRun(run.path).summary["test/ndcg@20"] == run.metrics["test/ndcg@20"]


def test_the_environment_can_switch_logging_off_but_never_on(fit, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    fit("Popularity", clubs(), wandb=None)
    assert not server.init.called
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    reporting = []
    server.init.side_effect = lambda **_: reporting.append(os.environ["WANDB_ERROR_REPORTING"]) or mock.DEFAULT
    fit("Popularity", clubs(), wandb=None)
    assert (server.init.call_args.kwargs["mode"], reporting) == ("offline", ["false"])
    assert os.environ["WANDB_ERROR_REPORTING"] == "true"
    assert not server.login.called


def test_disabled_writes_nothing(fit):
    assert not (fit("Popularity", clubs(), wandb="disabled", wandb_artifact=True).path / "wandb").exists()


def test_online_without_a_key_says_so_before_making_a_folder(fit, server, tmp_path):
    server.login.return_value = False
    with pytest.raises(KgzooError, match=r"no API key.*wandb login.*--wandb offline"):
        fit("Popularity", clubs(), out=tmp_path / "run", wandb="online")
    server.login.assert_called_once_with(prompt=False, verify=False)
    assert not server.init.called
    assert not (tmp_path / "run").exists()


def test_online_logs_to_the_project(fit, server):
    fit("Popularity", clubs(), wandb="online", wandb_project="films")
    assert {"mode": "online", "project": "films"}.items() <= server.init.call_args.kwargs.items()
    server.init.return_value.finish.assert_called_once_with(exit_code=0)


def test_a_server_that_refuses_names_the_way_on(fit, server, tmp_path):
    source, out = write_tables(tmp_path / "data", clubs()), tmp_path / "run"
    server.init.side_effect = wandb.errors.CommError("Permission denied.")
    with pytest.raises(KgzooError, match=r"Permission denied.*--wandb disabled"):
        fit("Popularity", source, out=out, wandb="online")
    assert fit("Popularity", source, out=out).folder.is_finished
