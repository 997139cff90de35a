"""Each argument of Lightning's Trainer either takes effect or is refused with a reason."""

import inspect
import logging
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CUDAAccelerator, MPSAccelerator
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.plugins import Precision
from pytorch_lightning.strategies import DDPStrategy

from kgzoo import KGDataModule, KgzooError
from kgzoo.models.mf import MF
from kgzoo.runs.checkpoints import AtomicCheckpointIO
from kgzoo.runs.config import FitConfig
from kgzoo.runs.processes import alone_on
from kgzoo.runs.trainers import new_trainer
from tests.graphs import clubs, given_splits

REFUSED = [
    ("accelerator", "mps", "lacks sparse operators"),
    ("strategy", "ddp_find_unused_parameters_false", "plain strategy ddp"),
    ("strategy", "fsdp", "--trainer settings"),
    ("precision", "16-mixed", "bf16-mixed"),
    ("precision", "transformer-engine", "--trainer settings"),
    ("fast_dev_run", True, "untrained"),
    ("overfit_batches", 2, "limit_train_batches"),
    ("max_steps", 0, "at least 1 step"),
    ("max_time", "soon", "DD:HH:MM:SS"),
    ("min_epochs", 2, "patience"),
    ("min_steps", 2, "patience"),
    ("val_check_interval", 2, "check_every"),
    ("check_val_every_n_epoch", 50, "check_every"),
    ("num_sanity_val_steps", 2, "one step"),
    ("limit_train_batches", 0, "at least 1"),
    ("limit_val_batches", 0.5, "check_every"),
    ("limit_val_batches", 1, "check_every"),
    ("limit_test_batches", 0, "whole test split"),
    ("limit_predict_batches", 1, "no batches to predict"),
    ("accumulate_grad_batches", 0, "at least 1"),
    ("gradient_clip_val", -1, "above 0"),
    ("gradient_clip_algorithm", "value", "gradient_clip_val"),
    ("log_every_n_steps", 5, "once an epoch"),
    ("use_distributed_sampler", True, "divide each batch"),
    ("reload_dataloaders_every_n_epochs", 1, "read once"),
    ("barebones", True, "enable_progress_bar"),
    ("model_registry", "mine", "wandb_artifact"),
]
# Each with what shows its effect on a Trainer.
HANDED_ON = {
    "devices": (2, lambda trainer: trainer.world_size == 2),
    "num_nodes": (2, lambda trainer: trainer.world_size == 2),
    "precision": ("bf16-mixed", lambda trainer: trainer.precision == "bf16-mixed"),
    "max_epochs": (3, lambda trainer: trainer.max_epochs == 3),
    "callbacks": ([TQDMProgressBar()], lambda trainer: type(trainer.progress_bar_callback) is TQDMProgressBar),
    "enable_progress_bar": (False, lambda trainer: trainer.progress_bar_callback is None),
    "plugins": ([Precision()], lambda trainer: type(trainer.strategy.checkpoint_io) is AtomicCheckpointIO),
    "deterministic": (True, lambda _: torch.are_deterministic_algorithms_enabled()),
    "benchmark": (True, lambda _: torch.backends.cudnn.benchmark),
    "inference_mode": (False, lambda trainer: not trainer.test_loop.inference_mode),
    "detect_anomaly": (True, lambda trainer: trainer._detect_anomaly),
    "sync_batchnorm": (True, lambda trainer: trainer._accelerator_connector._layer_sync),
    "enable_autolog_hparams": (False, lambda trainer: not trainer.enable_autolog_hparams),
}
SHOWN_BELOW = {"logger", "default_root_dir", "enable_checkpointing", "enable_model_summary", "profiler"}


def trainer_of(changes=None, **flags):
    return new_trainer(FitConfig(["--model=MF"], {"trainer": {"accelerator": "cpu"} | flags}), **changes or {})


@pytest.fixture
def small(fit):
    return lambda out=None, **flags: fit("MF", given_splits(clubs()), out, epochs=2, refit=False, trainer=flags)


@pytest.fixture(autouse=True)
def own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    yield
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.benchmark = False


def test_no_argument_is_overlooked():
    covered = {flag for flag, _, _ in REFUSED} | HANDED_ON.keys() | SHOWN_BELOW
    assert set(inspect.signature(Trainer).parameters) <= covered


@pytest.mark.parametrize(("flag", "value", "reason"), REFUSED)
def test_a_flag_that_cannot_work_is_refused(flag, value, reason):
    with pytest.raises(KgzooError, match=reason):
        trainer_of(**{flag: value})


@pytest.mark.parametrize("flag", HANDED_ON)
def test_a_flag_reaches_the_trainer(flag):
    value, has_effect = HANDED_ON[flag]
    assert has_effect(trainer_of(**{flag: value}))


@pytest.mark.parametrize(
    "flags",
    [
        {"precision": "64-true"},
        {"accumulate_grad_batches": 3},
        {"gradient_clip_val": 1e-9},
        {"gradient_clip_val": 1e-9, "gradient_clip_algorithm": "value"},
        {"limit_train_batches": 1},
    ],
    ids=str,
)
def test_a_flag_changes_the_training(small, flags):
    usual, changed = (small(**given).details["history"][-1]["train/loss"] for given in ({}, flags))
    assert changed != usual


def test_lightnings_own_words_for_no_limit_change_nothing(small):
    whole = dict.fromkeys((f"limit_{kind}_batches" for kind in ("train", "val", "test", "predict")), 1.0)
    assert small(**whole, max_time=timedelta(hours=1)).details["history"] == small().details["history"]


def test_validation_and_checkpoints_can_be_left_out(small):
    run = small(limit_val_batches=0, enable_checkpointing=False)
    assert not any("val/ndcg@20" in row for row in run.details["history"])
    assert not (run.path / "last.ckpt").exists()


def test_the_default_root_holds_the_run_and_a_loggers_files(small, tmp_path):
    run = small(default_root_dir="root", logger=True)
    assert run.path.parent == tmp_path / "root/runs"
    assert list(tmp_path.glob("root/lightning_logs/version_0/*"))


def test_the_profile_and_the_summary_are_printed(small, capsys, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "handlers", [caplog.handler])
    small(profiler="simple", enable_model_summary=True)
    assert "run_training_epoch" in caplog.text
    assert "Trainable params" in caplog.text + capsys.readouterr().out


def test_a_strategy_object_serves_several_trainers():
    config = FitConfig(["--model=MF"], {"trainer": {"accelerator": "cpu", "devices": 2, "strategy": DDPStrategy()}})
    assert [new_trainer(config).world_size for _ in range(2)] == [2, 2]


def test_a_single_device_strategy_takes_one_device():
    with pytest.raises(KgzooError, match=r"Leave out --trainer\.strategy"):
        trainer_of(strategy="single_device", devices=2)


@pytest.mark.parametrize(("devices", "index"), [(1, 0), ([1], 1), ("2,3", 2), ([3, 1], 3)])
def test_a_closed_form_is_fitted_on_the_first_gpu_that_was_chosen(monkeypatch, devices, index):
    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    flags = {"accelerator": "cuda", "devices": devices}
    alone = trainer_of(alone_on(trainer_of(**flags).strategy.root_device), **flags)
    assert (alone.strategy.root_device, alone.world_size) == (torch.device("cuda", index), 1)


def test_a_macs_gpu_is_refused_under_any_name(monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(MPSAccelerator, "parse_devices", staticmethod(lambda _: [0]))
    monkeypatch.setattr(MPSAccelerator, "get_parallel_devices", staticmethod(lambda _: [torch.device("mps", 0)]))
    assert trainer_of(accelerator="auto").strategy.root_device.type != "mps"
    with pytest.raises(KgzooError, match="MPS"):
        trainer_of(accelerator="gpu")


def test_a_plain_trainer_cannot_skip_a_stages_validations():
    trainer = Trainer(accelerator="cpu", logger=False, check_val_every_n_epoch=4)
    with pytest.raises(KgzooError, match="check_every"):
        trainer.fit(MF(), KGDataModule(clubs()))


def test_a_number_of_batches_stays_whole_whatever_was_imported_first():
    script = (
        "import typing; typing.Optional[typing.Union[float, int]]; from kgzoo.runs.config import FitConfig;"
        "print(FitConfig(['--model=MF', '--trainer.limit_train_batches=1']).config.trainer.limit_train_batches)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "1\n"
