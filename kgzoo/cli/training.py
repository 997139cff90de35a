"""`kgzoo fit`."""

from kgzoo.allocator import keep_freed_memory
from kgzoo.cli.own_models import import_model, is_import_path
from kgzoo.cli.printing import print_figures
from kgzoo.flags import paired
from kgzoo.runs.config import FitConfig
from kgzoo.runs.folder import CONFIG
from kgzoo.runs.trainers import without_lightning_chatter
from kgzoo.runs.training import Fit
from kgzoo.text import say


def fit(arguments: list[str]) -> None:
    for flag, value in paired(arguments):
        if flag in ("--model", "--model.help") and value and is_import_path(value):
            import_model(value)
    job = Fit(FitConfig(arguments), say)
    try:
        with without_lightning_chatter(), keep_freed_memory():
            run = job()
    except (KeyboardInterrupt, SystemExit, OSError):
        if job.is_first and (job.folder.path / CONFIG).exists() and not job.folder.is_finished:
            say(f"Stopped early. To go on: kgzoo fit --resume {job.folder.path}")
        raise
    if run is not None:
        print_figures(run.metrics)
        if lead := (baseline := run.details.get("baseline") or {}).get("lead"):
            say(
                f"The best simple baseline, {baseline['name']}, gets {lead['figure']} "
                f"{baseline['figures'][lead['figure']]:.4f}. "
                f"The model's differs by {lead['mean']:+.4f} ± {lead['ci95']:.4f}."
            )
        say(f"Trained in {run.metrics['fit_seconds']:.1f} s. The run is in {job.folder.path}")
