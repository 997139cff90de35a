"""The arguments to Python with which each side does a whole command."""

import json

from . import settings
from .rows import OURS
from .worker import Job


def arguments(job: Job) -> list[str]:
    row, side = job.row, f"{__package__}.sides.{job.side.lower()}"
    if row.work == "import":
        return [
            "-c",
            f"from kgzoo import fit; from kgzoo.models import {row.model}" if job.side == OURS else f"import {side}",
        ]
    if row.work == "help":
        return ["-m", job.side.lower(), "--help"]
    if job.side != OURS:
        return ["-m", side, row.work, row.model, str(job.folder), job.saved.name]
    if row.work == "query":
        asked = settings.query(job.folder)
        flags = [f"--{name}={value}" for name, value in asked.items()]
        return [
            "-m",
            "kgzoo",
            "recommend" if "user" in asked else "predict",
            job.saved.name,
            *flags,
            f"-k{settings.TOP}",
        ]
    chosen = settings.ours(row.model, job.folder) | {"epochs": 1}
    flags = [
        f"--model.{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in chosen.items()
    ]
    flags += [
        f"--data.source={job.folder}",
        f"--out={job.saved.name}-fit",
        "--refit=false",  # The peers train once.
        "--wandb=disabled",
        "--trainer.accelerator=cpu",
    ]
    return ["-m", "kgzoo", "fit", f"--model={row.model}", *flags]
