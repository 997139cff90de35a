"""The measured points as a table and as the README's picture."""

import math
from typing import Any

from experiments.recommenders.chart import OURS, THEIRS, Chart

Points = list[dict[str, Any]]


def table(results: dict[str, Points]) -> str:
    cells = {
        (point["name"], data): f"{point['ndcg']:.3f} in {point['seconds']:.{1 + (point['seconds'] < 1)}f} s"
        for data, points in results.items()
        for point in points
    }
    names = dict.fromkeys(point["name"] for points in sorted(results.values(), key=len)[::-1] for point in points)
    lines = [["Model", *results], ["---"] * (len(results) + 1)]
    lines += [[name, *(cells.get((name, data), "") for data in results)] for name in names]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def picture(data: str, points: Points) -> str:
    points = [point for point in points if "," not in point["name"]]
    chart = Chart(
        [(point["seconds"], point["ndcg"]) for point in points], "Seconds on one core, to fit and to make all lists"
    )
    for point in points:
        name, colour = (point["name"], THEIRS) if point.get("peer") else (f"kgzoo's {point['name']}", OURS)
        x, y = chart.x(point["seconds"]), chart.y(point["ndcg"])
        chart.parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5" fill="{colour}"/>')
        is_late = math.log(point["seconds"]) > math.log(max(each["seconds"] for each in points)) - 0.5
        chart.text(x + (-10 if is_late else 10), y + 4, name, "end" if is_late else "start", colour, "bold")
    return chart.svg(f"Test NDCG@20 on {data}")
