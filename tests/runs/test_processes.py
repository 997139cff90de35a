"""Fits in processes of their own: several at once on gloo, and ones that are killed."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import kgzoo
from kgzoo.models import MODELS
from tests.graphs import assert_same_weights, clubs, write_tables

FIT = ["-m", "kgzoo", "fit", "--trainer.accelerator", "cpu", "--data.source", "demo-films"]
STAGED_KGAT = [
    "--model",
    "KGAT",
    "--model.warm_start_epochs",
    "2",
    "--model.epochs",
    "12",
    "--model.transr_batch_size",
    "20000",
]
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def start(*arguments, **variables):
    environment = os.environ | LOOPBACK | {"PYTHONPATH": str(Path(__file__).parents[2])} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return [out for out, _ in outputs]


@pytest.fixture(scope="module")
def alone(fit):
    return fit("KGAT", "demo-films", warm_start_epochs=2, epochs=12, transr_batch_size=20_000).metrics


def test_two_devices_train_as_well_as_one_and_write_one_run(alone, tmp_path):
    (out,) = finish(start(*FIT, *STAGED_KGAT, "--trainer.devices", 2, "--out", tmp_path / "run"))
    run = kgzoo.load(tmp_path / "run")
    assert run.metrics["val/ndcg@20"] == pytest.approx(alone["val/ndcg@20"], rel=0.02)
    assert run.test()["test/ndcg@20"] == run.metrics["test/ndcg@20"]
    assert (out.count("coverage@20"), len(list(run.path.glob("wandb/offline-run-*")))) == (1, 1)


def test_two_nodes_on_loopback_refit_and_only_the_first_writes(alone, tmp_path):
    flags, port = [*FIT, *STAGED_KGAT, "--trainer.num_nodes", 2, "--wandb", "disabled", "--refit"], free_port()
    finish(*(start(*flags, "--out", tmp_path / rank, NODE_RANK=rank, MASTER_PORT=port) for rank in "01"))
    assert [path.name for path in tmp_path.iterdir()] == ["0"]
    assert kgzoo.load(tmp_path / "0").metrics["val/ndcg@20"] == pytest.approx(alone["val/ndcg@20"], rel=0.02)


def test_torchrun_needs_no_other_flag(tmp_path):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]
    finish(start(*torchrun, *FIT, "--model", "EASE", "--wandb", "disabled", "--out", tmp_path / "run"))
    assert kgzoo.load(tmp_path / "run").metrics["test/recall@20"] > 0.5


def srun(*arguments, nodes, own=lambda rank: ()):
    """Two tasks of one step, on one node or on two."""
    step = {"JOB_ID": 31, "JOB_NAME": "fit", "NTASKS": 2, "STEP_NUM_TASKS": 2}
    step["STEP_TASKS_PER_NODE"], port = "2" if nodes == 1 else "1(x2)", free_port()
    for rank in range(2):
        where = {"PROCID": rank, "LOCALID": rank * (nodes == 1), "NODEID": rank * (nodes == 2)}
        variables = {f"SLURM_{name}": str(value) for name, value in (step | where).items()}
        yield start(*arguments, "--wandb", "disabled", *own(rank), MASTER_PORT=port, **variables)


@pytest.mark.parametrize(("model", "nodes"), [("EASE", 1), ("MF", 2)])
def test_sruns_tasks_write_one_run(model, nodes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = finish(*srun(*FIT, "--model", model, nodes=nodes))
    (folder,) = (tmp_path / "runs").iterdir()
    assert (first.count("coverage@20"), second) == (1, "")
    assert kgzoo.load(folder).metrics["test/recall@20"] > 0.4


def test_tasks_with_different_settings_are_no_fit(tmp_path):
    flags = [*FIT, "--model", "MF", "--out", tmp_path / "run"]
    for task in list(srun(*flags, nodes=1, own=lambda rank: ("--seed_everything", rank))):
        _, err = task.communicate(timeout=400)
        assert (task.returncode, "differ in their --seed_everything" in err) == (1, True)
    assert not list((tmp_path / "run").iterdir())


def test_a_drawn_seed_is_that_of_all_processes_and_of_the_config(tmp_path):
    flags = [*FIT, "--model", "KGCN", "--model.epochs", 2, "--refit", "--seed_everything"]
    finish(*srun(*flags, "true", "--out", tmp_path / "drawn", nodes=1))
    seed = yaml.safe_load((tmp_path / "drawn/config.yaml").read_text())["seed_everything"]
    finish(start(*flags, seed, "--trainer.devices", 2, "--wandb", "disabled", "--out", tmp_path / "given"))
    assert_same_weights(kgzoo.load(tmp_path / "drawn").model, kgzoo.load(tmp_path / "given").model)


def test_every_trained_model_agrees_across_two_processes():
    (out,) = finish(start("-m", "tests.runs.two_processes"))
    results = json.loads(out.splitlines()[-1])
    assert len(results) == (len(MODELS) - 5) * 3
    for name, result in results.items():
        assert result["together"] == pytest.approx(result["alone"], rel=1e-6), name
        assert result["same weights"], name


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_run_killed_at_a_random_moment_resumes_to_the_same_weights(tmp_path):
    (out,) = finish(start("-m", "tests.runs.killed_fits", write_tables(tmp_path / "data", clubs()), tmp_path))
    whole = kgzoo.load(tmp_path / "whole").model
    for attempt in range(10):
        assert_same_weights(kgzoo.load(tmp_path / str(attempt)).model, whole)
    assert len(set(out.split())) > 3, "the kills should fall in different epochs"
