"""One W&B run for a whole fit. Nothing leaves the machine unless the mode is `online`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer

from kgzoo.errors import KgzooError
from kgzoo.tracking.content import Content


class WandbRun(Callback):
    """Logs the config, one step for each epoch of every stage, and then the results."""

    def __init__(self, mode: str, project: str, settings: dict[str, Any], say: Callable[[str], None]) -> None:
        if mode == "offline" and os.environ.get("WANDB_MODE") == "disabled":
            mode = "disabled"
        if mode == "online":
            require_login("use --wandb offline")  # Now, so that the mistake leaves no run folder behind.
        self.mode, self.project, self.say = mode, project, say
        # `model` is only the name, since a sweep over `--model` overwrites that key with one.
        name = settings["model"]["class_path"].rpartition(".")[2]
        self.config = settings | {"model": name, "hyperparameters": settings["model"].get("init_args", {})}
        self.run: Any = None
        self._epochs_logged = 0

    def start(self, folder: Path, group: str | None = None) -> None:
        if self.mode == "disabled":
            return
        online = self.mode == "online"
        import wandb

        # A fit that was cut short goes on under its earlier id.
        logs = sorted(folder.glob("wandb/*run-*/run-*.wandb"))
        earlier = logs[-1].stem.removeprefix("run-") if logs else None
        settings = wandb.Settings(silent=not online, console="off", disable_git=True, x_disable_stats=not online)
        try:
            with nullcontext() if online else _without_error_reports():
                self.run = wandb.init(
                    mode=self.mode,  # type: ignore[arg-type]
                    project=self.project,
                    name=folder.resolve().name,
                    group=group,
                    id=earlier,
                    resume="allow" if earlier and online else None,
                    dir=folder,
                    config=self.config,
                    settings=settings,
                    reinit="create_new",
                )
        except wandb.Error as error:
            raise KgzooError(f"W&B could not start: {error} To go on without it, use --wandb disabled.") from error
        self.run.define_metric("epoch", hidden=True)
        for pattern in ("train/*", "val/*"):
            self.run.define_metric(pattern, step_metric="epoch")
        self._epochs_logged = self.run.step

    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        if self.run is not None:
            self._log_epochs(model.schedule.history)

    def log_results(self, content: Content, report: Path) -> None:
        if self.run is None:
            return
        import wandb

        self._log_epochs(content.details["history"])
        with self._storing("the tables"):
            # One that the model or the data cannot fill is left out.
            tables = {
                f"tables/{name}": wandb.Table(list(records[0]), [list(record.values()) for record in records])
                for name, records in _tables(content).items()
                if records
            }
            self.run.log(tables | {"report": wandb.Html(str(report), inject=False)})
        baseline = content.baseline["figures"] if content.baseline else {}
        # Last, so that the summary holds the best weights' figures and not the last epoch's. A sweep reads it.
        self.log_summary(content.metrics | {f"baseline/{name}": value for name, value in baseline.items()})

    def log_model(self, paths: Iterable[Path]) -> None:
        """Log files and folders as one artifact, each under its own name."""
        if self.run is None:
            return
        import wandb

        with self._storing("the model"):
            artifact = wandb.Artifact(f"model-{self.run.id}", "model", metadata=self.config)
            for path in paths:
                (artifact.add_dir if path.is_dir() else artifact.add_file)(str(path), path.name)
            self.run.log_artifact(artifact)

    def log_summary(self, figures: dict[str, Any]) -> None:
        if self.run is not None:
            self.run.summary.update(figures)

    def finish(self, failed: bool) -> None:
        if self.run is not None:
            self.run.finish(exit_code=int(failed))

    def _log_epochs(self, history: list[dict[str, Any]]) -> None:
        """After a resume, this also logs the epochs that the checkpoint has and the W&B run lacks."""
        for row in history[self._epochs_logged :]:
            self.run.log(row)
            self._epochs_logged += 1

    @contextmanager
    def _storing(self, what: str) -> Iterator[None]:
        """W&B stages files in the user's data folder, which a container may not be able to write."""
        try:
            yield
        except OSError as error:
            self.say(f"W&B could not store {what}: {error} The run folder is whole. Set WANDB_DATA_DIR next time.")


def _tables(content: Content) -> dict[str, list[dict[str, Any]]]:
    samples = content.samples or []
    return {
        "groups": content.details["breakdown"]["groups"],
        "attention": content.attention,
        "predictions": [
            {"query": sample.query, "rank": rank, **answer._asdict()}
            for sample in samples
            for rank, answer in enumerate(sample.answers, 1)
        ],
        "explanations": [
            {"query": sample.query, "answer": sample.answers[0].name}
            | {column: path[column] for column in ("rank", "weight", "path", "reason") if column in path}
            for sample in samples
            for path in sample.paths or ()
        ],
    }


def require_login(alternative: str) -> None:
    """Raise where W&B itself would prompt. This looks for a key on this machine only."""
    import wandb

    try:
        has_key = wandb.run is not None or wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise KgzooError(f"W&B's login is not valid: {error} Run `wandb login --relogin`, or {alternative}.") from error
    if not has_key:
        raise KgzooError(
            "W&B has no API key, or is switched off by WANDB_MODE or `wandb offline`. "
            f"Run `wandb login` or set WANDB_API_KEY, or {alternative}."
        )


@contextmanager
def _without_error_reports() -> Iterator[None]:
    """W&B has only this variable for it, which `wandb.init` reads as it starts W&B's service and its recorder."""
    name = "WANDB_ERROR_REPORTING"
    before = os.environ.get(name)
    os.environ[name] = "false"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
