import errno
import json
import os
import pickle
import shutil
import signal
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning import Callback

import kgzoo
from kgzoo import KgzooError
from kgzoo.models.kgat import KGAT
from kgzoo.runs import checkpoints, training
from kgzoo.runs.folder import FORMAT
from kgzoo.training.schedule import Schedule
from tests.graphs import assert_same_weights, clubs, given_splits, write_tables

STAGED = {"warm_start_epochs": 2, "epochs": 3, "dropout": 0.1}


def with_new_items():
    return clubs() | {
        "items": pd.DataFrame({"id": [f"i{i}" for i in range(44)]}),
        "triples": clubs(items=44)["triples"],
    }


def diverge(monkeypatch, when):
    loss = KGAT.transr_loss
    monkeypatch.setattr(
        KGAT, "transr_loss", lambda self: {"transr": loss(self)["transr"] * (torch.nan if when(self) else 1)}
    )


class Crash(BaseException):
    """Stands for the process dying."""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("source"), given_splits(clubs()))


@pytest.fixture(scope="module")
def whole(fit, source):
    return fit("KGAT", source, **STAGED)


@pytest.fixture
def crash(fit, monkeypatch, tmp_path):
    """Fit with a checkpoint each epoch, and die at the given step. Returns the folder."""

    def at_step(step, *arguments, **options):
        record, steps = Schedule.record, iter(range(step))

        def dying(schedule, losses):
            if next(steps, None) is None:
                raise Crash
            record(schedule, losses)

        with monkeypatch.context() as patch:
            patch.setattr(checkpoints, "_TRAINING_PER_SAVING", 0)
            patch.setattr(Schedule, "record", dying)
            with pytest.raises(Crash):
                fit(*arguments, out=tmp_path / "run", **options)
        return tmp_path / "run"

    return at_step


def test_the_saved_config_repeats_the_run_and_another_seed_does_not(fit, whole):
    assert_same_weights(fit(config=whole.path / "config.yaml").model, whole.model)
    other = fit(config=whole.path / "config.yaml", seed_everything=1)
    assert not torch.equal(other.model.network.inputs.weight, whole.model.network.inputs.weight)


def test_a_callback_in_a_scripts_variable_stays_out_of_the_config(fit, source, monkeypatch):
    callback = type("Watcher", (Callback,), {"__module__": "__main__"})()
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["__main__"], "watcher", callback, raising=False)
        run = fit("Popularity", source, trainer={"callbacks": [callback]})
    assert fit(config=run.path / "config.yaml").test() == run.test()


def test_an_existing_folder_is_never_overwritten(fit, whole, source):
    before = (whole.path / "run.json").read_bytes()
    with pytest.raises(KgzooError, match="never overwritten"):
        fit("Popularity", source, out=whole.path)
    assert (whole.path / "run.json").read_bytes() == before


def test_without_out_each_fit_gets_a_new_folder(fit, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = {fit("Popularity", source, out=None).path for _ in range(2)}
    assert paths == set((tmp_path / "runs").iterdir())
    assert (len(paths), [path.name for path in tmp_path.iterdir()]) == (2, ["runs"])


def test_bad_data_leaves_no_folder(fit, tmp_path):
    with pytest.raises(KgzooError):
        fit("KGAT", "demo-graph", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_trainer_callbacks_may_be_objects(fit, source):
    class Epochs(Callback):
        count = 0

        def on_train_epoch_end(self, *_):
            self.count += 1

    epochs = Epochs()
    run = fit("KGAT", source, epochs=np.int64(2), trainer={"callbacks": [epochs]})
    assert epochs.count == 2
    assert_same_weights(fit(config=run.path / "config.yaml").model, run.model)


@pytest.mark.parametrize("step", [2, 5, 8, 14, 22], ids="step {}".format)
def test_resuming_in_any_stage_ends_on_the_same_weights(fit, crash, whole, source, step):
    folder = crash(step, "KGAT", source, **STAGED)
    with pytest.raises(KgzooError, match="--resume"):
        kgzoo.load(folder)
    resumed = fit(resume=folder)
    assert_same_weights(resumed.model, whole.model)
    assert resumed.details["history"] == whole.details["history"]


@pytest.mark.parametrize("options", [{}, {"refit": True}, {"trainer": {"max_epochs": 3}}], ids=str)
def test_a_full_disk_after_training_loses_nothing(fit, monkeypatch, tmp_path, options):
    source = write_tables(tmp_path / "data", with_new_items())

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(training, "save_model", full)
        with pytest.raises(OSError, match="No space"):
            fit("KGAT", source, tmp_path / "run", **options, **STAGED)
    (tmp_path / "run/model").rmdir()
    assert_same_weights(fit(resume=tmp_path / "run").model, fit("KGAT", source, **options, **STAGED).model)


def test_resuming_refuses_changed_data_or_settings(fit, crash, tmp_path):
    folder = crash(6, "KGAT", write_tables(tmp_path / "data", clubs()), **STAGED)
    with pytest.raises(KgzooError, match="cannot change --model"):
        fit(resume=folder, dim=8)
    with pytest.raises(KgzooError, match="cannot change --refit"):
        fit(resume=folder, refit=True)
    config = (folder / "config.yaml").read_text()
    (folder / "config.yaml").write_text(config.replace("attention: refreshed", "attention: gcn"))
    with pytest.raises(KgzooError, match="cannot change --model"):
        fit(resume=folder)
    (folder / "config.yaml").write_text(config)
    write_tables(tmp_path / "data", clubs(seed=1))
    with pytest.raises(KgzooError, match="data has changed"):
        fit(resume=folder)


def test_a_run_of_an_earlier_kgzoo_resumes(fit, crash, source, whole):
    """It lacks a newer setting, its checkpoint has no scheduler, and its optimiser has an empty group."""
    folder = crash(14, "KGAT", source, **STAGED)
    checkpoint = torch.load(folder / "last.ckpt")
    del checkpoint["data"], checkpoint["lr_schedulers"][0]
    groups = checkpoint["optimizer_states"][0]["param_groups"]
    groups.insert(1, groups[0] | {"params": []})
    torch.save(checkpoint, folder / "last.ckpt")
    started = json.loads((folder / "started.json").read_text())
    del started["model"]["init_args"]["layer_decay"]
    (folder / "started.json").write_text(json.dumps(started))
    (folder / "config.yaml").write_text((folder / "config.yaml").read_text().replace("    layer_decay: 0.5\n", ""))
    assert_same_weights(fit(resume=folder).model, whole.model)


def test_a_checkpoint_never_runs_code(fit, crash, source, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    folder = crash(6, "KGAT", source, **STAGED)
    torch.save({"kgzoo": Touch()}, folder / "last.ckpt", pickle_module=pickle)
    with pytest.raises(KgzooError, match="damaged"):
        fit(resume=folder)
    assert not (tmp_path / "ran").exists()


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_best_weights(fit, source, monkeypatch, tmp_path):
    diverge(monkeypatch, lambda model: model.current_epoch == 3)
    with pytest.raises(KgzooError, match=r"not finite.*best weights"):
        fit("KGAT", source, tmp_path / "run")
    run = kgzoo.load(tmp_path / "run")
    assert len(run.details["history"]) == 3
    assert run.metrics["val/ndcg@20"] == max(row["val/ndcg@20"] for row in run.details["history"])


def test_a_refit_trains_on_everything_and_keeps_the_held_out_figures(fit):
    tables = given_splits(clubs())
    tables["test"] = pd.concat([tables["test"], pd.DataFrame({"user": ["latecomer"], "item": ["i1"]})])
    held_out, refitted = fit("KGAT", tables, **STAGED), kgzoo.load(fit("KGAT", tables, refit=True, **STAGED).path)
    assert (refitted.test(), refitted.metrics["refit"]) == (held_out.test(), True)
    assert len(refitted.model.graph.interactions) == 48 * 7 + 1
    assert "i1" not in set(refitted.recommend("latecomer").item)


def test_without_a_test_split_there_are_validation_figures_only(fit):
    tables = given_splits(clubs())
    run = fit("KGAT", {name: tables[name] for name in ("train", "valid", "triples")}, epochs=1)
    assert {name.partition("/")[0] for name in run.metrics} == {"val", "fit_seconds"}
    with pytest.raises(KgzooError, match="no test split"):
        run.test()


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "model/weights.safetensors",
        "model/vectors.safetensors",
        "model/data.safetensors",
        "model/items.arrow",
    ],
)
@pytest.mark.parametrize("harm", ["cut", "removed"])
def test_a_damaged_run_names_the_file(whole, tmp_path, name, harm):
    file = shutil.copytree(whole.path, tmp_path / "run") / name
    file.write_bytes(file.read_bytes()[:-9]) if harm == "cut" else file.unlink()

    def use():
        run = kgzoo.load(tmp_path / "run")
        return run.recommend(), run.test()

    with pytest.raises(KgzooError, match="--resume" if (name, harm) == ("run.json", "removed") else name):
        use()


def test_a_newer_format_asks_for_an_upgrade(whole, tmp_path):
    manifest = shutil.copytree(whole.path, tmp_path / "run") / "run.json"
    manifest.write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(KgzooError, match="Upgrade kgzoo"):
        kgzoo.load(tmp_path / "run")


def test_a_refit_keeps_what_validation_chose(fit):
    for name, chosen, settings in (("EASE", "fitted_penalty", {}), ("KGAT", "new_item_mix", {"epochs": 3})):
        held_out, refitted = (fit(name, with_new_items(), refit=refit, **settings).model for refit in (False, True))
        assert getattr(refitted, chosen).tolist() == getattr(held_out, chosen).tolist()


def test_a_refit_that_diverges_leaves_the_held_out_model(fit, whole, source, monkeypatch, tmp_path):
    diverge(monkeypatch, lambda model: model.schedule.stop_after)
    with pytest.raises(KgzooError, match="keeps the held-out model"):
        fit("KGAT", source, tmp_path / "run", refit=True, **STAGED)
    assert_same_weights(kgzoo.load(tmp_path / "run").model, whole.model)
    assert "refit" not in kgzoo.load(tmp_path / "run").metrics


def test_a_mistake_before_the_first_checkpoint_frees_the_folder(fit, source, tmp_path):
    with pytest.raises(KgzooError, match="not finite"):
        fit("KGAT", source, tmp_path, lr=1e30)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("sent", "raised"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)])
def test_a_signal_is_never_taken_for_success(fit, source, sent, raised, request):
    class Stop(Callback):
        def on_train_batch_end(self, *_):
            os.kill(os.getpid(), sent)

    # A shell's background job starts with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, handler := signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with pytest.raises(raised) as caught:
        fit("KGAT", source, trainer={"callbacks": [Stop()]})
    assert getattr(caught.value, "code", 143) == 143
    assert signal.getsignal(signal.SIGINT) is handler


def test_whoever_may_read_the_config_may_read_the_model(whole):
    assert {path.stat().st_mode for path in whole.path.glob("model/*")} == {(whole.path / "config.yaml").stat().st_mode}


def test_a_linked_file_keeps_its_own_name_in_the_config(fit, tmp_path):
    clubs()["interactions"].to_parquet(tmp_path / "blob")
    (tmp_path / "ratings.parquet").symlink_to(tmp_path / "blob")
    run = fit("Popularity", tmp_path / "ratings.parquet")
    assert fit(config=run.path / "config.yaml").test() == run.test()


def test_whole_numbers_held_as_floats_are_the_same_ids_in_a_query(fit):
    rows = pd.DataFrame({"user": [1.0, 1.0, 2.0], "item": [5, 6, 7]})
    assert set(fit("Popularity", rows).recommend(rows.user.unique()).user) == {"1", "2"}
