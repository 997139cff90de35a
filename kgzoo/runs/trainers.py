"""Lightning's Trainer as a fit needs it: what it is given, and how it ends."""

import copy
import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, ProgressBar, Timer
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from kgzoo.errors import KgzooError
from kgzoo.runs.checkpoints import AtomicCheckpointIO
from kgzoo.runs.config import FitConfig
from kgzoo.runs.processes import with_cluster
from kgzoo.runs.trainer_flags import refuse_flags, refuse_trainer
from kgzoo.tracking.progress import StageProgress
from kgzoo.training.schedule import UntrainedWarning

# What Lightning's parts have to say is asked for by a flag, unlike the Trainer's own chatter.
_LOG_LEVELS = {
    "pytorch_lightning": logging.WARNING,
    "lightning_fabric": logging.WARNING,
    "pytorch_lightning.callbacks": logging.INFO,
    "pytorch_lightning.profilers": logging.INFO,
}


def new_trainer(config: FitConfig, *callbacks: Any, repeats: int | None = None, **changes: Any) -> Trainer:
    """A Trainer with the config's flags. One that `repeats` so many epochs of an earlier fit stops for no limit."""
    refuse_flags(config.config.trainer)
    try:
        arguments = config.trainer_arguments()
        # A Trainer ties a strategy to itself, and a fit makes several Trainers.
        arguments["strategy"] = copy.deepcopy(arguments["strategy"])
        arguments |= {name: _listed(arguments[name]) for name in ("callbacks", "plugins")}
        arguments = with_cluster(arguments) | changes
        given, plugins = arguments["callbacks"], arguments["plugins"]
        if repeats is not None:
            # The limits have shaped the fit that is repeated. There is no validation figure for a callback to watch.
            arguments |= {"max_steps": -1, "max_time": None, "min_epochs": repeats}
            given = [one for one in given if not isinstance(one, EarlyStopping | ModelCheckpoint | Timer)]
        if arguments["enable_progress_bar"] is not False and not any(isinstance(one, ProgressBar) for one in given):
            callbacks += (StageProgress(),)
        if not any(isinstance(one, CheckpointIO) for one in plugins):
            plugins = [*plugins, AtomicCheckpointIO()]
        arguments |= {"callbacks": [*given, *callbacks], "plugins": plugins}
        trainer = Trainer(**arguments)
    except KgzooError:
        raise
    except (MisconfigurationException, ValueError, TypeError, ImportError, RuntimeError) as error:
        raise KgzooError(f"The --trainer settings do not fit this machine or each other: {error}") from error
    refuse_trainer(trainer, arguments)
    return trainer


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


@contextmanager
def usual_signals() -> Iterator[None]:
    """Lightning exits with status 0 on SIGTERM, and on Ctrl-C it exits and ignores Ctrl-C from then on."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


@contextmanager
def without_lightning_chatter() -> Iterator[None]:
    """Changes log levels and warning filters for the whole process, so it is for the CLI and `quiet=True` alone."""
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.simplefilter("ignore", UntrainedWarning)  # A fit makes it an error.
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        for name, level in _LOG_LEVELS.items():
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield
