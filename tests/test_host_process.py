"""The library leaves the process that calls it as it found it."""

import json
import logging
import os
import select
import socket
import subprocess
import sys

import pytest

from tests.graphs import clubs, write_tables

SCRIPT = """
import gc, json, logging, os, sys

import pyarrow, pooch, torch_geometric, wandb
from pytorch_lightning.callbacks import LambdaCallback

def state():
    loggers = {name: each.level for name, each in logging.root.manager.loggerDict.items() if getattr(each, "level", 0)}
    return {
        "collector": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()],
        "environment": dict(os.environ),
        "log levels": loggers | {"root": logging.root.level, "pooch": pooch.get_logger().level},
        "arrow": pyarrow.default_memory_pool().backend_name,
    }

states = {"before": state()}

def watch(event, arguments):
    if event == "import" and arguments[0].startswith("kgzoo.") and not gc.isenabled():
        states["importing"] = state()
    if event == "open" and str(arguments[0]).endswith("interactions.csv"):
        states["reading"] = state()

sys.addaudithook(watch)
import kgzoo

source, out, quiet = sys.argv[1:]
training = LambdaCallback(on_train_epoch_start=lambda *_: states.update(training=state()))
kgzoo.fit("KGAT", source, out, epochs=1, quiet=quiet == "True", trainer={"accelerator": "cpu", "callbacks": [training]})
states["fitted"] = state()
run = kgzoo.load(out)
item = run.recommend("u0")["item"][0]
run.explain(user="u0", item=item)
run.test()
states["after"] = state()
print(json.dumps(states))
"""
# Set by Lightning, torch and W&B themselves.
THEIR_VARIABLES = ("PL_", "TORCHINDUCTOR_", "CUBLAS_", "CUDA_MODULE_LOADING", "KMP_", "WANDB_SERVICE")


@pytest.fixture
def wandb_server():
    """An address on this machine for W&B's server, which an offline run must never call."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        assert not select.select([server], [], [], 0)[0]


@pytest.mark.parametrize("quiet", [False, True])
def test_a_fit_and_its_queries_change_nothing(tmp_path, wandb_server, quiet):
    source = write_tables(tmp_path / "data", clubs())
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WANDB_")}
    environment |= {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("DATA", "CACHE", "CONFIG")}
    environment |= {"WANDB_BASE_URL": wandb_server, "SLURM_JOB_NAME": "nightly", "SLURM_NTASKS": "1"}
    arguments = [sys.executable, "-c", SCRIPT, source, tmp_path / "run", str(quiet)]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    states = json.loads(done.stdout)
    assert list(states) == ["before", "reading", "training", "fitted", "after"]
    for moment, state in states.items():
        state["environment"] = {k: v for k, v in state["environment"].items() if not k.startswith(THEIR_VARIABLES)}
        if quiet and moment in ("reading", "training"):
            assert state["log levels"]["pytorch_lightning"] == logging.WARNING
            state["log levels"] = states["before"]["log levels"]
        assert state == states["before"], moment
    assert ("GPU available" in done.stderr) != quiet
