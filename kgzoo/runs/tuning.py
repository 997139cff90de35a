"""A search for a model's settings on validation data. It ends with a full fit of the best ones."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from kgzoo.checks import require_positive
from kgzoo.data import storage
from kgzoo.errors import KgzooError
from kgzoo.files import write_text
from kgzoo.flags import joined, paired
from kgzoo.importing import require_extra
from kgzoo.runs.config import FitConfig
from kgzoo.runs.folder import CONFIG, SEARCH, RunFolder
from kgzoo.runs.run import Run
from kgzoo.runs.trainers import new_trainer
from kgzoo.runs.training import Fit

with require_extra("tune"):
    from kgzoo.runs.trials import Trials

START = "start.yaml"
_USUAL_TRIALS = 30


class Search:
    """Takes the flags of a fit. Its folder has `START`, the trials, the best run and a copy of that run's config."""

    def __init__(
        self,
        flags: list[str],
        trials: int | None,
        say: Callable[[str], None],
        overrides: dict[str, Any] | None = None,
        source: Any = None,
    ) -> None:
        require_positive(trials=trials)
        given, overrides, self.say = dict(paired(flags)), overrides or {}, say
        flags = [joined(*pair) for pair in paired(flags) if pair[0] != "--resume"]
        if resumed := given.get("--resume"):
            if not (RunFolder(resumed).path / SEARCH).is_file():
                raise KgzooError(f"{resumed} holds no search to resume. Give the folder that `kgzoo tune` wrote.")
            if Path(given.get("--out") or resumed) != Path(resumed):
                raise KgzooError("--resume continues a search in its own folder, so leave out --out.")
            flags = [f"--config={RunFolder(resumed).existing(START)}", *flags]
        self.parsed = FitConfig(flags, overrides, source)
        self.model_name = self.parsed.saved["model"]["class_path"].rpartition(".")[2]
        path = resumed or self.parsed.config.out
        self.folder = RunFolder(path) if path else RunFolder.new_under(Path("runs"), f"tune-{self.model_name.lower()}")
        self.source = self.parsed.config.data.source if source is None else source
        fixed = {
            flag.removeprefix("--model.").removeprefix("init_args.") for flag in given if flag.startswith("--model.")
        }
        fixed |= overrides.get("model", {}).get("init_args", {}).keys()
        self.about: dict[str, Any] = {"trials": _USUAL_TRIALS, "fixed": sorted(fixed), "best": None}
        self.is_new = not (self.folder.path / SEARCH).is_file()
        self.about |= {} if self.is_new else self.folder.read_json(SEARCH)
        self.about["trials"] = trials or self.about["trials"]
        self.about["logs_trials"] = "--wandb" in given or "wandb" in overrides or self.about.get("logs_trials", False)

    def __call__(self) -> Run:
        model = self.parsed.new_model()
        offered = self.parsed.config.model.get("init_args", {})
        space = {
            name: each
            for name, each in model.search_space.items()
            if name in offered and name not in self.about["fixed"]
        }
        if not space:
            why = "all of its search space is fixed by your flags" if model.search_space else "it has no search_space"
            raise KgzooError(f"There is nothing to tune in {self.model_name}: {why}. Use `kgzoo fit`.")
        if new_trainer(self.parsed).world_size > 1:
            raise KgzooError("A search runs on one device. Leave out --trainer.devices and --trainer.num_nodes.")
        if self.is_new:
            self.folder.require_unused()
        reading = self.parsed.read(model, self.source)
        if not len(reading.held_out.splits.valid):
            raise KgzooError("A search needs validation rows. Add a valid table, or set --data.valid_fraction above 0.")
        self._open_folder(storage.digest(reading.held_out, log=model.reads_log))
        for note in (*reading.held_out.notes, *self.parsed.notes, f"Searching {', '.join(space)}."):
            self.say(note)
        trials = Trials(self.parsed, reading.held_out, space, self.folder.path, self.about["logs_trials"], self.say)
        with self._resumable():
            number, settings = trials.run(self.about["trials"])
            best = RunFolder(self.folder.path / f"trial-{number}")
            if best.is_finished:
                run: Any = Run(best.path)
            else:
                self.say(f"Trial {number} is the best. Fitting it in full.")
                shutil.rmtree(best.path, ignore_errors=True)
                config = self.parsed.changed(settings, out=str(best.path))
                run = Fit(config, self._without(reading.held_out.notes), self.source, reading=reading)()
        write_text(self.folder.path / CONFIG, best.existing(CONFIG).read_text(encoding="utf-8"))
        self.folder.write_json(SEARCH, self.about | {"best": best.path.name})
        return run

    def _open_folder(self, data: str) -> None:
        if self.is_new:
            self.folder.path.mkdir(parents=True, exist_ok=True)
            write_text(self.folder.path / START, yaml.safe_dump(self.parsed.shareable, sort_keys=False))
        elif changed := set(self.parsed.changes_from(FitConfig([f"--config={self.folder.existing(START)}"]))) - {
            "--wandb"
        }:
            raise KgzooError(
                f"The search in {self.folder.path} cannot change {', '.join(sorted(changed))}. Choose another --out."
            )
        if self.about.setdefault("data", data) != data:
            raise KgzooError(f"The data has changed since {self.folder.path} was started. Choose another --out.")
        self.folder.write_json(SEARCH, self.about)

    def _without(self, said: list[str]) -> Callable[[str], None]:
        return lambda note: None if note in said else self.say(note)

    @contextmanager
    def _resumable(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt, SystemExit, OSError:
            self.say(f"Stopped early. To go on: kgzoo tune --resume {self.folder.path}")
            raise
