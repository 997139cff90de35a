"""The `kgzoo` command. Each subcommand imports what it needs, so that help and queries start quickly."""

import argparse
import atexit
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from kgzoo.cli.printing import set_up_streams
from kgzoo.errors import KgzooError
from kgzoo.text import say

# The module and function of each subcommand, and its line of help.
COMMANDS = {
    "fit": ("training.fit", "train a model, test it and write a run folder"),
    "tune": ("training.tune", "search a model's settings on validation data, and fit the best"),
    "update": ("other_data.update", "add interactions, users, items or triples to a run, as a new run"),
    "test": ("other_data.test", "evaluate a run on its test split, or on another graph"),
    "compare": ("comparing.compare", "runs side by side, with paired confidence intervals"),
    "recommend": ("queries.recommend", "the best items for users or histories, or the best users for an item"),
    "similar": ("queries.similar", "the items or entities that are most like a given one"),
    "predict": ("queries.predict", "the missing part of a triple, or the likeliest missing triples of a relation"),
    "score": ("queries.score", "the score and the probability of triples, or of pairs of a user and an item"),
    "explain": ("queries.explain", "the strongest attention paths behind a recommendation or a triple"),
    "serve": ("serving.serve", "answer a run's queries over HTTP, and show them on a page"),
    "export": ("queries.export", "a run's embeddings with their names"),
    "check": ("sources.check", "what a data source holds, and how it would be read"),
    "list": ("sources.show_all", "the models, data sets and recipes"),
}


def main(arguments: list[str] | None = None) -> int:
    own_process, arguments = arguments is None, sys.argv[1:] if arguments is None else arguments
    if not arguments or arguments[0] not in COMMANDS:
        _overview().parse_args(arguments[:1] or ["--help"])
    module, function = COMMANDS[arguments[0]][0].split(".")
    trains = module == "training"
    set_up_streams(outlast_reader=trains and own_process)
    try:
        with _own_start_up() if own_process else nullcontext():
            command = getattr(import_module(f"kgzoo.cli.{module}"), function)
        command(arguments[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        if trains:
            return 1
        # The reader has gone, as after `| head`. Python would complain again while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (KgzooError, OSError) as error:
        say(f"kgzoo: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


@contextmanager
def _own_start_up() -> Iterator[None]:
    """Settings for the whole process, made around a command's imports. The library makes none of them."""
    # Arrow's own allocator takes a quarter more memory, and keeps what it frees from NumPy and torch.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    warnings.filterwarnings("ignore", "`torch.jit.script` is")  # PyG's own use of it, which no user can change.
    # The libraries make a million lasting objects. Scanning them would cost half a second at the exit alone.
    gc.disable()
    yield
    gc.freeze()
    # Triton, which comes with torch's optimisers, prints pages about leaks unless its objects are collected.
    atexit.register(lambda: gc.unfreeze() if "triton" in sys.modules else gc.freeze())
    # So that what a command imports later, such as torch for a query, starts no full collection.
    gc.set_threshold(20_000)
    gc.enable()


def command_parser(name: str, formats: tuple[str, ...] = ("table", "csv", "json")) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"kgzoo {name}", description=f"{(about := COMMANDS[name][1])[0].upper()}{about[1:]}."
    )
    parser.register("action", None, _Once)
    if formats:
        parser.add_argument("--format", choices=formats, default=formats[0], help="how to print the result")
    return parser


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kgzoo", description="Knowledge-graph models, from your files to predictions."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


class _Once(argparse.Action):
    """Stores a flag's value. A second one would silently replace the first."""

    given = False

    def __call__(self, parser: Any, options: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        if self.given:
            raise KgzooError(f"{flag} is given twice, and takes one value. Run `{parser.prog}` once for each.")
        self.given = True
        setattr(options, self.dest, value)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("kgzoo", import_module("importlib.metadata").version("kgzoo"))
        parser.exit()
