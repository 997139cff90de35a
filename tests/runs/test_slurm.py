"""Fits under the variables that SLURM sets. Those with several processes are in test_processes.py."""

import os
import signal

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.utilities import rank_zero_only

from kgzoo import KGDataModule, KgzooError
from kgzoo.models.mf import MF
from kgzoo.runs.config import FitConfig
from kgzoo.runs.trainers import new_trainer
from tests.graphs import assert_same_weights, clubs

JOB = {"JOB_ID": 7001, "JOB_NAME": "nightly", "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
LAST_OF_FIVE = {"STEP_NUM_TASKS": 5, "STEP_TASKS_PER_NODE": "2(x2),1", "PROCID": 4, "NODEID": 2}
SECOND_OF_TWO = {"STEP_NUM_TASKS": 2, "STEP_TASKS_PER_NODE": 2, "PROCID": 1, "LOCALID": 1}


@pytest.fixture(autouse=True)
def first_rank_again(monkeypatch):
    """A Trainer leaves its rank in the process, and later loggers would then keep silent."""
    monkeypatch.setattr(rank_zero_only, "rank", 0)


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def enter(batch=True, **variables):
        monkeypatch.setenv("ENVIRONMENT", "BATCH" if batch else "")
        for name, value in (JOB | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return enter


def trainer_of(**flags):
    return new_trainer(FitConfig(["--model=MF"], {"trainer": {"accelerator": "cpu"} | flags}))


def no_requeue():
    def check(*_):
        assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL

    return LambdaCallback(on_train_start=check)


@pytest.mark.parametrize("root", [None, "."])
def test_another_jobs_checkpoint_is_left_alone(fit, slurm, tmp_path, root):
    expected = fit("MF", clubs(), epochs=2, refit=True)
    stray = (fit("MF", clubs(), epochs=2, refit=False, seed_everything=5).path / "last.ckpt").read_bytes()
    (tmp_path / "hpc_ckpt_1.ckpt").write_bytes(stray)
    slurm()
    run = fit("MF", clubs(), epochs=2, refit=True, trainer={"default_root_dir": root, "callbacks": [no_requeue()]})
    assert_same_weights(run.model, expected.model)
    assert (run.test(), os.environ["SLURM_JOB_NAME"]) == (expected.test(), "nightly")


def test_a_plain_trainer_neither_writes_nor_loads_a_checkpoint_in_the_working_folder(slurm):
    slurm()
    options = {"accelerator": "cpu", "logger": False, "enable_checkpointing": False, "max_epochs": 1}
    trainer, model, data = Trainer(callbacks=no_requeue(), **options), MF(), KGDataModule(clubs())
    trainer.fit(model, data)
    trainer.save_checkpoint("hpc_ckpt_1.ckpt")
    for call in (Trainer(**options).fit, Trainer(**options).test):
        with pytest.raises(KgzooError, match="default_root_dir"):
            call(MF(), data)
    Trainer(default_root_dir="own", **options).fit(MF(), data)


@pytest.mark.parametrize(
    ("variables", "rank", "processes"),
    [
        pytest.param({"NTASKS": 8}, 0, 1, id="a batch script"),
        pytest.param({"NTASKS": 8, "NTASKS_PER_NODE": 4, "NNODES": 2}, 0, 1, id="a batch script on two nodes"),
        pytest.param({"NTASKS": 8, "STEP_NUM_TASKS": 1}, 0, 1, id="a step of one task"),
        pytest.param({"JOB_NAME": "bash", "NTASKS": 2, "STEP_NUM_TASKS": 2}, 0, 1, id="a shell"),
        pytest.param({"NTASKS": 2} | SECOND_OF_TWO, 1, 2, id="one node"),
        pytest.param({"JOB_NAME": "interactive"} | SECOND_OF_TWO, 1, 2, id="after salloc"),
        pytest.param({"NTASKS": 8} | LAST_OF_FIVE, 4, 5, id="uneven nodes"),
        pytest.param({"batch": False, "NTASKS": 4, "NTASKS_PER_NODE": 2, "PROCID": 2, "NODEID": 1}, 2, 4, id="no step"),
    ],
)
def test_only_sruns_tasks_count_as_processes(slurm, variables, rank, processes):
    slurm(**variables)
    trainer = trainer_of()
    assert (trainer.global_rank, trainer.world_size) == (rank, processes)


def test_a_batch_script_may_start_its_own_processes(slurm):
    slurm(NTASKS=1, NTASKS_PER_NODE=1)
    trainer = trainer_of(devices=2)
    assert (trainer.world_size, trainer.strategy.cluster_environment.creates_processes_externally) == (2, False)


def test_the_tasks_meet_on_the_steps_first_node(slurm, monkeypatch):
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.delenv(name, raising=False)
    slurm(NODELIST="node[01-09]", STEP_NODELIST="node[04-06]", **LAST_OF_FIVE)
    cluster = trainer_of().strategy.cluster_environment
    assert (cluster.main_address, cluster.main_port) == ("node04", 22001)


@pytest.mark.parametrize(("visible", "devices", "index"), [(4, 1, 1), (4, [2, 3], 3), (1, 1, 0)])
def test_each_task_takes_its_own_gpu(slurm, monkeypatch, visible, devices, index):
    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    slurm(**SECOND_OF_TWO)
    trainer = trainer_of(accelerator="cuda", devices=devices)
    assert (trainer.strategy.root_device, trainer.global_rank) == (torch.device("cuda", index), 1)


def test_flags_that_contradict_srun_are_refused(slurm):
    slurm(**SECOND_OF_TWO)
    for flags in ({"devices": 3}, {"num_nodes": 2}):
        with pytest.raises(KgzooError, match="srun has started 2"):
            trainer_of(**flags)
    with pytest.raises(KgzooError, match="--resume"):
        trainer_of(plugins=[SLURMEnvironment()])
