"""`kgzoo compare`."""

from typing import Any

from kgzoo.cli.main import command_parser
from kgzoo.cli.own_models import import_model
from kgzoo.cli.printing import print_frame, print_rows
from kgzoo.runs.comparing import compare as compare_runs
from kgzoo.text import say

_CHART_WIDTH = 49


def compare(arguments: list[str]) -> None:
    parser = command_parser("compare")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="two or more folders that `kgzoo fit` wrote")
    parser.add_argument("--figure", help="such as recall@20 or hits@10 (default: the main one)")
    parser.add_argument("--picture", metavar="FILE.svg", help="also draw the chart into this file")
    parser.add_argument("--model", action="append", metavar="MODULE.CLASS", help="import this class of your own")
    options = parser.parse_intermixed_args(arguments)
    for path in options.model or ():
        import_model(path)
    table = compare_runs(options.runs, figure=options.figure, picture=options.picture)
    print_frame(table, options.format)
    if options.format == "table":
        print()
        print_rows(["runs", "difference from the best, at |"], _chart(table))
    say("The {split} split has {queries:,} queries. low and high bound a paired 95% interval.".format(**table.attrs))


def _chart(table: Any) -> list[tuple[str, str]]:
    low, high = table["low"].min(), table["high"].max()

    def column(value: float) -> int:
        return round((value - low) / ((high - low) or 1) * (_CHART_WIDTH - 1))

    lines = []
    for row in table.to_dict("records"):
        cells = ["-" if column(row["low"]) <= n <= column(row["high"]) else " " for n in range(_CHART_WIDTH)]
        cells[column(0)] = "|"
        cells[column(row["difference"])] = "o"
        lines.append((row["runs"], "".join(cells)))
    return lines
