"""The subcommands that can give a finished run other data."""

import argparse
from typing import Any

from kgzoo.allocator import keep_freed_memory
from kgzoo.cli.printing import print_figures
from kgzoo.cli.queries import load_run, run_parser
from kgzoo.cli.sources import parse_data_flags
from kgzoo.errors import KgzooError
from kgzoo.flags import joined, paired
from kgzoo.text import say

_DATA_FLAGS = "Every other --data flag of `kgzoo check --help` applies too."


def update(arguments: list[str]) -> None:
    parser = run_parser("update", formats=())
    parser.add_argument("--out", metavar="NEW", help="the run folder to make (default: a new one beside RUN)")
    parser.add_argument("--epochs", type=int, help="to train (default: a sixth of the fit's, or none for path models)")
    options, data = _parse(parser, arguments, "a file or a folder with more interactions, users, items or triples")
    if not data:
        raise KgzooError("Name the new data with --data.source.")
    from kgzoo.runs.trainers import without_lightning_chatter

    with without_lightning_chatter(), keep_freed_memory():
        run = load_run(options).update(data.pop("source", None), options.out, epochs=options.epochs, **data)
    say(f"The new run is in {run.path}")


def test(arguments: list[str]) -> None:
    options, data = _parse(run_parser("test"), arguments, "another graph with the same relations")
    run = load_run(options)
    if not data and run.keeps_its_figures:
        say("This model was refitted with the held-out rows. These are the figures of its held-out fit.")
    print_figures(run.test(data.pop("source", None), **data), options.format)


def _parse(parser: argparse.ArgumentParser, arguments: list[str], source: str) -> tuple[Any, dict[str, Any]]:
    """The command's own options, and the data options that were given."""
    parser.add_argument("--data.source", metavar="SOURCE", help=source)
    parser.epilog, given = _DATA_FLAGS, [joined(*pair) for pair in paired(arguments)]
    flags, own = ([flag for flag in given if flag.startswith("--data.") == of_data] for of_data in (True, False))
    return parser.parse_args(own), parse_data_flags(parser.prog, flags) if flags else {}
