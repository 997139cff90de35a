"""The subcommands that describe data and what is bundled."""

from dataclasses import asdict
from typing import Any

from kgzoo.cli.main import COMMANDS, command_parser
from kgzoo.cli.printing import print_json, print_rows
from kgzoo.data.catalogue import CATALOGUE
from kgzoo.data.options import DataOptions, Task
from kgzoo.models import MODELS
from kgzoo.recipes import all_recipes
from kgzoo.text import for_terminal


def check(arguments: list[str]) -> None:
    import jsonargparse

    parser = jsonargparse.ArgumentParser(prog="kgzoo check", description=f"{COMMANDS['check'][1].capitalize()}.")
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="a catalogue name, a folder or a file")
    parser.add_argument("--format", choices=("table", "json"), default="table", help="how to print the result")
    parser.add_argument("--task", type=Task | None, help="what the data is for; by default its files tell")
    parser.add_class_arguments(DataOptions, "data")
    options = parser.parse_args(arguments)

    from kgzoo.data.loading import load
    from kgzoo.data.summary import summarise

    settings = asdict(DataOptions(**options.data))
    flagged = settings.pop("source")
    summary = summarise(load(flagged if options.source is None else options.source, task=options.task, **settings))
    if options.format == "json":
        print_json(summary)
        return
    print_rows(["", "count"], [(name, value) for name, value in summary.items() if isinstance(value, int)])
    print("", *map(for_terminal, summary["notes"]), sep="\n")


def parse_data_flags(program: str, flags: list[str]) -> dict[str, Any]:
    """The data options that these flags change."""
    import jsonargparse

    parser = jsonargparse.ArgumentParser(prog=program)
    parser.add_class_arguments(DataOptions, "data")
    usual = asdict(DataOptions())
    return {name: value for name, value in parser.parse_args(flags).data.items() if value != usual[name]}


def show_all(arguments: list[str]) -> None:
    options = command_parser("list", ("table", "json")).parse_args(arguments)
    tables = {
        "models": [{"model": name, "task": task, "about": about} for name, (_, task, about) in MODELS.items()],
        "data": [
            {"data": name, "task": entry.task, "on disk": "yes" if entry.on_disk else "no", "about": entry.description}
            for name, entry in CATALOGUE.items()
        ],
        "recipes": [{"recipe": name} for name in all_recipes()],
    }
    if options.format == "json":
        print_json(tables)
        return
    for records in filter(None, tables.values()):
        print_rows(list(records[0]), [list(record.values()) for record in records])
        print()
