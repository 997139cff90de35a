"""Results as Markdown."""

import math
from pathlib import Path

from .measure import Figures
from .rows import ACCURACY, ROWS, Row
from .verdicts import failure, outcome

START, END = "<!-- generated: start -->", "<!-- generated: end -->"
_SUMMARISED = {
    "Epoch": ("api", "epoch"),
    "Evaluation": ("api", "evaluation"),
    "Query": ("api", "query"),
    "Query command": ("command", "query"),
    "Fit command": ("command", "fit"),
    "To the peer's best": (ACCURACY, "training"),
}
_TITLES = {"layer": "Layers", "api": "Python API", "command": "Commands", ACCURACY: "Time to accuracy"}
_COLUMNS = [
    "Model",
    "Work",
    "Input",
    "Peer",
    "Peer's time",
    "kgzoo's",
    "Ratio",
    "Floor",
    "Peer's MB",
    "kgzoo's",
    "Ratio",
    "Verdict",
]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}".rstrip(".")


def _time(seconds: float) -> str:
    if math.isinf(seconds):
        return "never"
    return f"{_number(seconds)} s" if seconds >= 0.1 else f"{_number(seconds * 1e3)} ms"


def _memory(theirs: float | None, ours: float | None) -> list[str]:
    if theirs is None or ours is None:
        return [""] * 3
    return [f"{theirs:,.0f}", f"{ours:,.0f}", _number(theirs / max(ours, 1))]


def _markdown(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def line(row: Row, result: Figures) -> str:
    if reason := failure(row, result):
        brief = " ".join(reason.replace("|", "/").split())[:200]
        return _markdown([row.model, row.work, row.input, row.peer, *[""] * 7, f"**failed**: {brief}"])
    theirs, ours, (their_seconds, our_seconds, verdict) = result["peer"], result["ours"], outcome(row, result)
    work = f"to {theirs['curve'][-1][1]:.4f}" if "curve" in theirs else row.work
    marks = "".join(f", {mark}" for mark in ("scaled", "capped") if theirs.get(mark))
    times = [_time(their_seconds) + marks, _time(our_seconds), _number(their_seconds / our_seconds)]
    memory = _memory(theirs["megabytes"], ours["megabytes"])
    floor = _time(ours["floor"]) if "floor" in ours else ""
    return _markdown([row.model, work, row.input, row.peer, *times, floor, *memory, verdict])


def header() -> str:
    return f"{_markdown(_COLUMNS)}\n|{'---|' * len(_COLUMNS)}"


def tally(rows: list[Row], results: dict[str, Figures]) -> str:
    ran = [row for row in rows if not failure(row, results[row.name])]
    met = sum(outcome(row, results[row.name]).verdict.startswith("met") for row in ran)
    return f"Rows: {met} met, {len(ran) - met} missed, {len(rows) - len(ran)} failed to run."


def tables(results: dict[str, Figures]) -> str:
    measured = [row for row in ROWS if row.name in results]
    parts = [tally(measured, results)]
    for level, title in _TITLES.items():
        if rows := [row for row in measured if row.level == level]:
            setups = sorted({"{machine}; threads: {threads}.".format(**results[row.name]) for row in rows})
            table = [header(), *(line(row, results[row.name]) for row in rows)]
            parts += [f"### {title}", " ".join(setups), "\n".join(table)]
    return "\n\n".join(parts)


def _ratios(results: dict[str, Figures], rows: list[Row], columns: dict[str, tuple[str, str]]) -> str:
    """One line a model. A cell has the least and the greatest ratio of time over the inputs."""
    lines = [["Times faster", *columns], ["---"] * (len(columns) + 1)]
    for model, peer in dict.fromkeys((row.model, row.peer) for row in rows):
        cells = []
        for work in columns.values():
            own = [row for row in rows if (row.model, row.level, row.work) == (model, *work)]
            found = sorted(
                each.their_seconds / each.our_seconds for each in (outcome(row, results[row.name]) for row in own)
            )
            cells.append(
                " to ".join(dict.fromkeys(f"{ratio:,.{int(ratio < 9.95)}f}" for ratio in found[:1] + found[-1:]))
            )
        lines.append([f"{model}, beside {peer}", *cells])
    return "\n".join(map(_markdown, lines))


def summary(results: dict[str, Figures]) -> str:
    """The two short tables of the docs."""
    rows = [row for row in ROWS if row.name in results and not failure(row, results[row.name])]
    layers = [["Layer", "Work", "Beside", "Time", "Times faster", "Times less memory"], ["---"] * 6]
    for row in (row for row in rows if row.level == "layer" and row.input != "small"):
        theirs, ours = (results[row.name][side] for side in ("peer", "ours"))
        ratios = theirs["seconds"] / ours["seconds"], theirs["megabytes"] / max(ours["megabytes"], 1)
        layers.append([row.model, f"{row.work}, {row.input}", row.peer, _time(ours["seconds"]), *map(_number, ratios)])
    models = _ratios(results, [row for row in rows if row.level != "layer"], _SUMMARISED)
    return "\n\n".join([models, "\n".join(map(_markdown, layers))])


def write_docs(page: Path, results: dict[str, Figures]) -> None:
    before, rest = page.read_text().split(START)
    page.write_text(f"{before}{START}\n\n{summary(results)}\n\n{END}{rest.split(END)[1]}")
