"""Kills 10 fits at random moments and resumes them. Prints the epoch that each resumed from."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import torch

from kgzoo import fit
from kgzoo.runs import checkpoints

source, root = sys.argv[1], Path(sys.argv[2])
checkpoints._TRAINING_PER_SAVING = 0  # So that some kills fall in the middle of a write.


def train(name):
    settings = {"warm_start_epochs": 4, "epochs": 6, "dropout": 0.1, "trainer": {"accelerator": "cpu"}}
    return fit("KGAT", source, root / name, wandb="disabled", quiet=True, **settings)


seconds = train("whole").metrics["fit_seconds"]
random.seed(0)
for attempt, share in enumerate([random.random() for _ in range(10)]):
    folder = root / str(attempt)
    if (child := os.fork()) == 0:
        try:
            train(folder.name)
        finally:
            os._exit(0)
    while not (folder / "config.yaml").exists():
        assert os.waitpid(child, os.WNOHANG) == (0, 0), "the fit ended before it made its folder"
        time.sleep(0.001)
    time.sleep(share * seconds * 1.5)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    print(torch.load(folder / "last.ckpt")["epoch"] if (folder / "last.ckpt").exists() else "start")
    fit(resume=folder, quiet=True)
