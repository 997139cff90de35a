"""`kgzoo fit` and `kgzoo tune`."""

from kgzoo.allocator import keep_freed_memory
from kgzoo.cli.main import command_parser
from kgzoo.cli.own_models import import_model, is_import_path
from kgzoo.cli.printing import print_figures
from kgzoo.flags import joined, paired
from kgzoo.runs.config import FitConfig
from kgzoo.runs.folder import CONFIG
from kgzoo.runs.run import Run
from kgzoo.runs.trainers import without_lightning_chatter
from kgzoo.runs.training import Fit
from kgzoo.text import say


def fit(arguments: list[str]) -> None:
    _import_own_model(arguments)
    job = Fit(FitConfig(arguments), say)
    try:
        with without_lightning_chatter(), keep_freed_memory():
            run = job()
    except KeyboardInterrupt, SystemExit, OSError:
        if job.is_first and (job.folder.path / CONFIG).exists() and not job.folder.is_finished:
            say(f"Stopped early. To go on: kgzoo fit --resume {job.folder.path}")
        raise
    if run is not None:
        _print_results(run)
        say(f"Trained in {run.metrics['fit_seconds']:.1f} s. The run is in {job.folder.path}")


def tune(arguments: list[str]) -> None:
    parser = command_parser("tune", formats=())
    parser.epilog = (
        "Every flag of `kgzoo fit --help` applies too. A --model.* flag keeps that setting out of the search."
    )
    parser.add_argument("--trials", type=int, help="how many to have in all (default: 30)")
    parser.add_argument("--out", metavar="FOLDER", help="the search's folder (default: a new one under runs/)")
    parser.add_argument("--resume", metavar="FOLDER", help="go on with this search")
    parser.add_argument("--wandb", metavar="MODE", help="offline or online, to log each trial too")
    given = list(paired(arguments))
    trials = parser.parse_args([joined(*pair) for pair in given if pair[0] in ("--trials", "--help", "-h")]).trials
    _import_own_model(arguments)
    from kgzoo.runs.tuning import Search

    search = Search([joined(*pair) for pair in given if pair[0] != "--trials"], trials, say)
    with without_lightning_chatter(), keep_freed_memory():
        run = search()
    _print_results(run)
    say(f"The best run is in {run.path}, and its settings in {search.folder.path / CONFIG}")


def _import_own_model(arguments: list[str]) -> None:
    for flag, value in paired(arguments):
        if flag in ("--model", "--model.help") and value and is_import_path(value):
            import_model(value)


def _print_results(run: Run) -> None:
    print_figures(run.metrics)
    if lead := (baseline := run.details.get("baseline") or {}).get("lead"):
        say(
            f"The best simple baseline, {baseline['name']}, gets {lead['figure']} "
            f"{baseline['figures'][lead['figure']]:.4f}. "
            f"The model's differs by {lead['mean']:+.4f} ± {lead['ci95']:.4f}."
        )
