"""One fit in one process and in two, with one thread each. Run it on a quiet machine, once the kernels are compiled.

python -m experiments.processes --data.source wn18rr    # any flags of `kgzoo fit`
"""

import os
import sys
import tempfile
from pathlib import Path

import kgzoo
from experiments.production import command

if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"], found = "1", []
    usual = "--refit", "false", "--wandb", "disabled", "--trainer.accelerator", "cpu"
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 2):
            out = Path(folder, str(count))
            whole = command("fit", *sys.argv[1:], *usual, "--trainer.devices", count, "--out", out)
            run = kgzoo.load(out)
            found.append((run.metrics["fit_seconds"], whole, run.metrics[f"test/{run.details['monitor']}"]))
            print("{} processes: training {:.0f} s, the command {:.0f} s, test {:.4f}".format(count, *found[-1]))
    print(
        "One over two: training {:.2f}, the command {:.2f}, test {:.3f}".format(
            *(a / b for a, b in zip(*found, strict=True))
        )
    )
