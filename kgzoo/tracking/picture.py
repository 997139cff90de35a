"""The pictures that commands draw: an explanation's paths, and a comparison's intervals."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from rich.cells import cell_len, chop_cells

from kgzoo.errors import KgzooError
from kgzoo.files import write_text
from kgzoo.text import for_terminal
from kgzoo.tracking.curves import round_ticks, scale
from kgzoo.tracking.rendering import TEMPLATES

_CELLS_A_LINE = 17
_AFTER_A_BREAK = re.compile(r"(?<=[ ./_-])")


def paths_svg(paths: Sequence[Sequence[Mapping[str, Any]]]) -> str:
    """Paths that share both ends, each in a lane. Each arrow points from its triple's head to its tail."""
    paths = [path for path in paths if len(path)]
    longest = max(map(len, paths), default=1)
    heaviest = max((step["weight"] for path in paths for step in path), default=0.0) or 1.0
    return TEMPLATES.get_template("paths.svg").render(paths=paths, longest=longest, heaviest=heaviest, lines=_lines)


def intervals_svg(rows: Sequence[Mapping[str, Any]], figure: str, split: str, queries: int) -> str:
    """The rows of `kgzoo.compare`, each as a point with its interval."""
    ticks, width = round_ticks(min(row["low"] for row in rows), max(row["high"] for row in rows)), 780
    return TEMPLATES.get_template("intervals.svg").render(
        rows=rows,
        figure=figure,
        title=f"{'Test' if split == 'test' else 'Validation'} {figure}, less that of the best",
        subtitle=f"Paired 95% intervals over {queries:,} queries, and over the seeds where a row has several",
        ticks=ticks,
        x=scale(ticks[0], ticks[-1], 300, width - 96),
        width=width,
        top=60,
        lane=38,
    )


def write_picture(path: str | PathLike, picture: str) -> None:
    if Path(path).suffix.lower() != ".svg":
        raise KgzooError(f"The picture is an SVG file, so its name must end in .svg, unlike {path}.")
    write_text(Path(path), picture)


def _lines(name: str, keep_end: bool = False) -> list[str]:
    """At most two lines. Relations named by a URL or a path differ at their ends, so they lose their start."""
    text = " ".join(for_terminal(name).split())
    lines = [""]
    for word in _AFTER_A_BREAK.split(text):
        if cell_len((lines[-1] + word).rstrip()) <= _CELLS_A_LINE:
            lines[-1] += word
        else:
            lines.append(word)
    lines = [line.strip() for line in lines if line.strip()]
    if len(lines) <= 2 and all(cell_len(line) <= _CELLS_A_LINE for line in lines):
        return lines
    if cell_len(text) <= 2 * (_CELLS_A_LINE - 1):
        return chop_cells(text, _CELLS_A_LINE)
    if keep_end:
        last, first = (line[::-1] for line in chop_cells(text[::-1], _CELLS_A_LINE - 1)[:2])
        return [f"…{first}", last]
    first, second = chop_cells(text, _CELLS_A_LINE - 1)[:2]
    return [first, f"{second}…"]
