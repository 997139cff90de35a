"""The settings of a fit, parsed by Lightning's CLI from flags, recipes and YAML files."""

import argparse
import copy
import pkgutil
import re
import secrets
import warnings
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from kgzoo import models
from kgzoo.data.loading import catalogue_entry, read, task_of
from kgzoo.data.options import TABLES, DataOptions
from kgzoo.data.reading import Reading
from kgzoo.errors import KgzooError, unknown_name
from kgzoo.flags import joined, paired
from kgzoo.models import DEFAULT_MODELS, MODELS
from kgzoo.recipes import recipe_path
from kgzoo.runs.folder import CONFIG, RunFolder
from kgzoo.training.model import Model

_TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": -1,  # The model's stages decide.
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "use_distributed_sampler": False,
}
# 1 and 1.0 differ here. In Lightning's own annotations, typing's cache may have put float before int.
_COUNT_OR_SHARE = ("limit_train_batches", "limit_val_batches", "limit_test_batches", "limit_predict_batches")
_PER_INVOCATION = ("config", "recipe", "resume", "out")


class FitConfig(LightningCLI):
    """Parses, and instantiates on request. Later sources win: a resumed run, a recipe, files, flags, `overrides`."""

    def __init__(self, flags: list[str], overrides: dict[str, Any] | None = None, source: Any = None) -> None:
        """`source` is data in memory, which replaces the one that the flags name."""
        self._overrides, self._source = overrides, source
        self.notes: list[str] = []
        self._begun: list[Callable[[], Reading]] = []
        _import_models_for(flags)
        super().__init__(
            Model,
            subclass_mode_model=True,
            save_config_callback=None,
            seed_everything_default=0,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
            args=flags,
            parser_kwargs={
                "prog": "kgzoo fit",
                "description": "Train a model, test its best weights and write a run folder.",
                "exit_on_error": False,
                "allow_abbrev": False,
                "env_prefix": "KGZOO_FIT",
            },
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--recipe", type=str | None, help="A bundled configuration. `kgzoo list` names them.")
        parser.add_argument("--out", type=str | None, help="The run folder to make. By default a new one under runs/.")
        parser.add_argument("--resume", type=str | None, help="A run folder whose training was cut short.")
        parser.add_argument(
            "--refit",
            type=bool | None,
            help="After testing, train again with the held-out rows. By default, with those that kgzoo held out.",
        )
        parser.add_argument(
            "--wandb",
            type=Literal["offline", "online", "disabled"],
            default="offline",
            help="Where W&B logs go. Only `online` sends anything off this machine.",
        )
        parser.add_argument("--wandb_project", type=str, default="kgzoo", help="The W&B project.")
        parser.add_argument("--wandb_artifact", type=bool, default=False, help="Log the model as a W&B artifact.")
        parser.add_lightning_class_args(Model, "model", subclass_mode=True, required=False)
        parser.add_class_arguments(DataOptions, "data", instantiate=False)
        parser.add_class_arguments(
            Trainer, "trainer", skip=set(_COUNT_OR_SHARE), fail_untyped=False, instantiate=False, sub_configs=True
        )
        for name in _COUNT_OR_SHARE:
            parser.add_argument(f"--trainer.{name}", type=int | float | None, help="A number of batches.")
        parser.set_defaults({f"trainer.{name}": value for name, value in _TRAINER_DEFAULTS.items()})

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            self.config = parser.parse_args(_with_files_first([*self._default_model(parser, args), *args]))
            if self._overrides:
                self.config = parser.parse_object(self._overrides, self.config)
        except argparse.ArgumentError as error:
            raise KgzooError(_condensed(str(error))) from error
        for key in ("resume", "recipe"):
            if self.config[key] and f"--{key}" not in dict(paired(args)):
                raise KgzooError(f"`{key}` stands for a whole file of settings, so give it as the flag --{key}.")

    def _default_model(self, parser: LightningArgumentParser, flags: list[str]) -> list[str]:
        """The flag for the model that the data asks for, unless something names one."""
        given = list(paired(flags))
        if dict(given).keys() & {"--model", "--model.class_path", "--model.help", "--recipe", "--resume"}:
            return []
        others = [joined(flag, value) for flag, value in given if not flag.startswith("--model.")]
        config = parser.parse_args(_with_files_first(others))
        if config.model is not None or config.resume or config.recipe:
            return []
        options = {**config.data, **(self._overrides or {}).get("data", {})}
        source = options.pop("source")
        task, read_on = task_of(source if self._source is None else self._source, **options)
        self._begun = [read_on] if self._source is None else []
        name = DEFAULT_MODELS[task]
        self.notes.append(f"No model is named, so {name} is trained, the default for this data.")
        return [f"--model={name}"]

    def _set_seed(self) -> None:
        """Settle the seed, which `Fit` applies. `true` and `false` draw one, and the saved config then holds it."""
        self.seed_is_drawn = isinstance(self.config.seed_everything, bool | None)
        if self.seed_is_drawn:
            self.config.seed_everything = secrets.randbelow(2**32)
        elif not 0 <= self.config.seed_everything < 2**32:
            raise KgzooError(f"--seed_everything must be from 0 to {2**32 - 1}, not {self.config.seed_everything}.")

    def instantiate_classes(self) -> None:
        """Left to `new_model` and `trainer_arguments`, since a refit needs two of each."""

    @cached_property
    def saved(self) -> dict[str, Any]:
        """The settings as plain data that repeats this fit from any working folder."""
        with warnings.catch_warnings(action="ignore"):
            settings = yaml.safe_load(self.parser.dump(self.config, skip_unset=False))
        # An object in a script's variable is written under that variable's name, which no other process has.
        lost = re.compile(r"Unable to serialize|^\[?'?__main__\.|, '__main__\.")
        for name in [name for name, value in settings["trainer"].items() if lost.search(str(value))]:
            del settings["trainer"][name]
            self.notes.append(f"{CONFIG} cannot hold the trainer's {name}. Pass that again to resume or repeat it.")
        for name in ("source", *TABLES):
            value = settings["data"][name]
            if value and not (name == "source" and catalogue_entry(value)):
                settings["data"][name] = str(Path(value).expanduser().absolute())
        return {name: value for name, value in settings.items() if name not in _PER_INVOCATION}

    @property
    def shareable(self) -> dict[str, Any]:
        """`saved`, for a file. Whoever repeats the fit from it has not asked to send anything."""
        return self.saved | ({"wandb": "offline"} if self.config.wandb == "online" else {})

    def changes_from(self, earlier: FitConfig) -> list[str]:
        """The flags that differ from an earlier fit's, but for what only says how to show or send the progress."""
        before, now = _flat(earlier.saved), _flat(self.saved)
        if now["wandb"] == "online":  # No config holds that.
            now["wandb"] = "offline"
        now.pop("trainer.enable_progress_bar")
        return [f"--{name}" for name, value in now.items() if before.get(name) != value]

    def new_model(self) -> Model:
        chosen = self.config.model
        # Not through the parser, which would bury the model's own message about a bad setting.
        return pkgutil.resolve_name(chosen.class_path)(**chosen.get("init_args", {}), **chosen.get("dict_kwargs", {}))

    def read(self, model: Model, source: Any) -> Reading:
        if self._begun:  # The main table is open already, since it chose the model.
            return self._begun.pop()()
        options = {name: value for name, value in self.config.data.items() if name != "source"}
        return read(source, task=model.kind, **options)

    def changed(self, settings: dict[str, Any], **flags: Any) -> FitConfig:
        """A copy with these settings of the model, and these other flags."""
        twin = copy.copy(self)
        vars(twin).pop("saved", None)
        twin.config, twin.notes = self.config.clone(), []
        for name, value in ({f"model.init_args.{name}": value for name, value in settings.items()} | flags).items():
            twin.config[name] = value
        return twin

    def trainer_arguments(self) -> dict[str, Any]:
        """The `--trainer.*` flags, with new objects for those that name a class."""
        without_model = self.config.clone()
        without_model.model = None
        return {**self.parser.instantiate(without_model).trainer}


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    groups = {f"{group}.{name}": value for group in ("data", "trainer") for name, value in settings[group].items()}
    return {name: value for name, value in settings.items() if name not in ("data", "trainer")} | groups


def _import_models_for(flags: list[str]) -> None:
    """The help and a short class name in YAML draw on the classes that are imported. `--model NAME` needs no other."""
    given = dict(paired(flags))
    others = {"--config", "-c", "--recipe", "--resume", "--model.class_path", "--help", "-h"}
    if not _is_name(given.get("--model", "default")) or given.keys() & others:
        for name in MODELS:
            getattr(models, name)


def _is_name(value: str | None) -> bool:
    """Whether this names a bundled model, as opposed to an import path, a file or inline YAML."""
    return bool(re.fullmatch(r"[\w-]+", value or ""))


def _with_files_first(flags: list[str]) -> list[str]:
    """Put all YAML files before the flags, so that flags win, and the model's class before its settings."""
    ordered: list[tuple[int, str]] = []
    for flag, value in paired(flags):
        if flag == "--resume" and value:
            ordered.append((0, f"--config={RunFolder(value).existing(CONFIG)}"))
        if flag == "--recipe" and value:
            ordered.append((1, f"--config={recipe_path(value)}"))
        if flag in ("--model", "--model.help") and value and _is_name(value):
            value = class_path(value)
        ordered.append(({"--config": 2, "-c": 2, "--model": 3}.get(flag, 4), joined(flag, value)))
    return [flag for _, flag in sorted(ordered, key=lambda entry: entry[0])]


def class_path(name: str) -> str:
    """The import path of a bundled model, whose name may be in any case and have hyphens, as KGNN-LS does."""
    for known in MODELS:
        if known.casefold() == name.replace("-", "").casefold():
            return f"kgzoo.models.{known}"
    raise unknown_name("model", name, MODELS)


def _condensed(message: str) -> str:
    """The parser's message, without its account of each type that a value failed to be."""
    noise = r"Does not validate|Subtypes:|Errors:|Given value type|Given value: (Namespace|NestedArg|\{)|NoneType"
    kept = " ".join(line.strip(" -") for line in message.splitlines() if not re.search(noise, line))
    return f"{' '.join(kept.split()).rstrip('.')}. See `kgzoo fit --help`, or `kgzoo fit --model.help MODEL`."
