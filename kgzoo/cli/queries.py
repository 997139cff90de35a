"""The subcommands that ask a finished run."""

import argparse
from pathlib import Path
from typing import Any

from kgzoo.cli.main import command_parser
from kgzoo.cli.own_models import import_model
from kgzoo.cli.printing import print_blocks, print_frame
from kgzoo.errors import KgzooError
from kgzoo.predictors.base import PARTS, SIDES
from kgzoo.runs.run import Run, load
from kgzoo.text import say

_RULES = "k", "candidates", "exclude", "where"


def recommend(arguments: list[str]) -> None:
    parser = _ranking_parser("recommend")
    parser.add_argument("--user", action="append", help="a user's id; repeat for more (default: every user)")
    parser.add_argument("--users", type=Path, metavar="FILE", help="users' ids, one a line")
    parser.add_argument(
        "--history", action="append", metavar="ITEM", help="just chosen, by --user or a new user; repeat for more"
    )
    parser.add_argument("--histories", type=Path, metavar="FILE", help="rows of a user and what they have just chosen")
    parser.add_argument(
        "--new-user", action="store_true", help="a new user who may have no history; with --histories, all"
    )
    parser.add_argument("--attribute", action="append", metavar="NAME=VALUE", help="of that one user; repeat for more")
    parser.add_argument("--item", action="append", help="list the best users for this item; repeat for more")
    parser.add_argument("--include-known", action="store_true", help="keep what the data already holds")
    parser.add_argument("--exclude-known", action="store_true", help="with repeats, only items new to the user")
    options = parser.parse_args(arguments)
    if options.include_known and options.exclude_known:
        raise KgzooError("--include-known and --exclude-known say the opposite. Give one of them.")
    if options.user and options.users:
        raise KgzooError("Give the users either with --user or with --users.")
    _ask(
        options,
        "recommend",
        *(*_RULES, "history", "histories", "item"),
        users=options.users or options.user,
        new_users=options.new_user,
        attributes=options.attribute and _by_name(options.attribute),
        exclude_known=options.exclude_known if options.exclude_known or options.include_known else None,
    )


def predict(arguments: list[str]) -> None:
    parser = _ranking_parser("predict")
    for part in PARTS:
        parser.add_argument(f"--{part}", help=f"the {part}, by id or display name")
    parser.add_argument("--queries", type=Path, metavar="FILE", help="rows of head, relation and tail, with one empty")
    parser.add_argument("--include-known", action="store_true", help="keep what the data already holds")
    options = parser.parse_args(arguments)
    _ask(options, "predict", *_RULES, *PARTS, "queries", exclude_known=not options.include_known)


def similar(arguments: list[str]) -> None:
    parser = _ranking_parser("similar")
    for kind in ("item", "entity"):
        parser.add_argument(f"--{kind}", action="append", help=f"an {kind}, by id or display name; repeat for more")
    _ask(parser.parse_args(arguments), "similar", *_RULES, "item", "entity")


def score(arguments: list[str]) -> None:
    parser = run_parser("score")
    parser.add_argument("triples", nargs="?", type=Path, metavar="FILE", help="the rows (default: the run's own)")
    _ask(parser.parse_intermixed_args(arguments), "score", "triples")


def _ask(options: argparse.Namespace, query: str, *as_given: str, **others: Any) -> None:
    answers = load_run(options).answers(query, **{name: getattr(options, name) for name in as_given}, **others)
    for note in answers.lookups.notes:
        say(note)
    print_blocks(answers.blocks(), options.format)


def explain(arguments: list[str]) -> None:
    parser = run_parser("explain")
    ends = ("user", "item", *PARTS)
    for part in ends:
        parser.add_argument(f"--{part}", help=f"the {part}, by id or display name")
    parser.add_argument("-k", type=int, default=3, help="paths to show (default: 3)")
    parser.add_argument("--side", choices=SIDES, default="tail", help="the end that is asked for (default: tail)")
    parser.add_argument("--picture", metavar="FILE.svg", help="also draw the paths")
    options = parser.parse_args(arguments)
    table = load_run(options).explain(**{name: getattr(options, name) for name in (*ends, "k", "side", "picture")})
    if table.empty and "item_rank" in table.attrs:
        say("Nothing speaks for this item. Its score is {score:.4f}, and its rank {item_rank:,}.".format(**table.attrs))
    elif table.empty:
        say("No path joins the two within the model's layers, so the score rests on their separate neighbourhoods.")
        if table.attrs:
            rank = table.attrs["triple_rank"]
            standing = f"its rank {rank:,}" if rank else "it has no rank, since the relation does not take that type"
            say(f"The triple's score is {table.attrs['score']:.4f}, and {standing}.")
    # On a terminal a reason says all that its path does.
    hidden = {"json": [], "table": ["steps", *["path"] * ("reason" in table)]}.get(options.format, ["steps"])
    print_frame(table.drop(columns=hidden), options.format)


def export(arguments: list[str]) -> None:
    parser = run_parser("export", formats=())
    parser.add_argument("--to", required=True, metavar="FOLDER", help="where to write the files")
    options = parser.parse_args(arguments)
    say(f"{load_run(options).export(options.to)}\nThe files are in {options.to}")


def run_parser(name: str, **kwargs: tuple[str, ...]) -> argparse.ArgumentParser:
    parser = command_parser(name, **kwargs)
    parser.add_argument("run", metavar="RUN", help="the folder that `kgzoo fit` wrote")
    parser.add_argument("--model", metavar="MODULE.CLASS", help="import this class of your own, which the run needs")
    return parser


def load_run(options: argparse.Namespace) -> Run:
    run = load(options.run)
    if options.model is not None:
        import_model(options.model)
    return run


def _ranking_parser(name: str) -> argparse.ArgumentParser:
    parser = run_parser(name)
    parser.add_argument("-k", type=int, default=10, help="answers for each query (default: 10)")
    parser.add_argument("--candidates", type=Path, metavar="FILE", help="rank only these ids, for all or for each user")
    parser.add_argument("--exclude", type=Path, metavar="FILE", help="leave out these ids, for all or for each user")
    parser.add_argument(
        "--where", action="append", metavar="NAME=VALUE", help="also with != < <= > >=; repeat for more"
    )
    return parser


def _by_name(pairs: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise KgzooError(f"Write --attribute as NAME=VALUE, such as country=France, and not as {name!r}.")
        found.setdefault(name.strip(), []).append(value)
    return found
