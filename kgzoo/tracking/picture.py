"""An explanation as a picture: its two ends, and one lane between them for each path."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells

from kgzoo.text import for_terminal
from kgzoo.tracking.rendering import render

Step = Mapping[str, Any]

_MARGIN, _LANE, _NODE_WIDTH, _NODE_HEIGHT, _ARROW_LENGTH = 8, 62, 136, 42, 124
_CELLS_A_LINE = 17
_AFTER_A_BREAK = re.compile(r"(?<=[ ./_-])")


class Label(NamedTuple):
    full: str
    lines: list[str]


class Box(NamedTuple):
    x: float
    y: float
    height: float
    label: Label
    is_end: bool


class Arrow(NamedTuple):
    start: float
    tip: float
    y: float
    label: Label
    weight: float
    thickness: float


def paths_svg(paths: Sequence[Sequence[Step]]) -> str:
    """A self-contained SVG of paths that share both ends. Each arrow points from its triple's head to its tail."""
    paths = [path for path in paths if len(path)]
    span = max(map(len, paths), default=1) * (_ARROW_LENGTH + _NODE_WIDTH)
    heaviest = max((step["weight"] for path in paths for step in path), default=0.0) or 1.0
    boxes, arrows = [], []
    for lane, path in enumerate(paths):
        y, stride = _MARGIN + (lane + 0.5) * _LANE, span / len(path)
        for position, step in enumerate(path):
            left = _MARGIN + position * stride
            if position:
                boxes.append(Box(left, y, _NODE_HEIGHT, _label(step["from_name"]), is_end=False))
            ends = (left + _NODE_WIDTH, left + stride)
            start, tip = ends if step["forward"] else ends[::-1]
            thickness = 1 + 2.5 * max(0.0, step["weight"] / heaviest) ** 0.5
            arrows.append(Arrow(start, tip, y, _label(step["relation_name"], keep_end=True), step["weight"], thickness))
    height = max(1, len(paths)) * _LANE
    if paths:
        for x, name in ((_MARGIN, paths[0][0]["from_name"]), (_MARGIN + span, paths[0][-1]["to_name"])):
            boxes.append(Box(x, _MARGIN + height / 2, height - _LANE + _NODE_HEIGHT, _label(name), is_end=True))
    size = {"width": span + _NODE_WIDTH + 2 * _MARGIN, "height": height + 2 * _MARGIN}
    return str(render("paths.svg", boxes=boxes, arrows=arrows, box_width=_NODE_WIDTH, **size))


def _label(name: str, keep_end: bool = False) -> Label:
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
        return Label(name, lines)
    if cell_len(text) <= 2 * (_CELLS_A_LINE - 1):
        return Label(name, chop_cells(text, _CELLS_A_LINE))
    if keep_end:
        last, first = (line[::-1] for line in chop_cells(text[::-1], _CELLS_A_LINE - 1)[:2])
        return Label(name, [f"…{first}", last])
    first, second = chop_cells(text, _CELLS_A_LINE - 1)[:2]
    return Label(name, [first, f"{second}…"])
