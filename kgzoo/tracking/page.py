"""report.html: one file with no script, and nothing from elsewhere."""

import math
from html import escape
from typing import Any, NamedTuple

import yaml
from markupsafe import Markup

from kgzoo.tracking import curves
from kgzoo.tracking.content import Content
from kgzoo.tracking.picture import paths_svg
from kgzoo.tracking.rendering import TEMPLATES

_MINOR_PREFIXES = ("head_", "tail_", "relation_", "seen_", "ci95_", "known_user_", "new_user_", "new_item_")


class Figure(NamedTuple):
    name: str
    valid: float | None
    test: float | None
    baseline: float | None

    @property
    def last(self) -> Any:
        return self.valid if self.test is None else self.test

    @property
    def is_minor(self) -> bool:
        """Figures for a part of the queries, and counts of rows."""
        return self.name.startswith(_MINOR_PREFIXES) or isinstance(self.last, int)


def report_page(content: Content) -> str:
    metrics, baseline = content.metrics, content.baseline["figures"] if content.baseline else {}
    names = dict.fromkeys(key.partition("/")[2] for key in metrics if key.startswith(("val/", "test/")))
    figures = {n: Figure(n, metrics.get(f"val/{n}"), metrics.get(f"test/{n}"), baseline.get(n)) for n in names}
    return TEMPLATES.get_template("report.html").render(
        run=content,
        figures=list(figures.values()),
        named=figures,
        headlines=[figures[name] for name in _headline_names(content) if name in figures],
        curves=curves.curves_of(content.details["history"]),
        frame=curves,
        groups=_groups(content),
        lift_bars=_lift_bars([row["lift"] for row in content.attention]),
        picture=lambda paths: Markup(paths_svg([path["steps"] for path in paths])),
        config_lines=yaml.safe_dump(content.config, sort_keys=False, allow_unicode=True).splitlines(),
    )


def bare_page(content: Content) -> str:
    """The faults and the figures without any template, for when the full page cannot be made."""
    lines = [*content.faults, *(f"{name}: {value}" for name, value in content.metrics.items())]
    paragraphs = "".join(f"<p>{escape(line)}</p>\n" for line in lines)
    return f'<!doctype html>\n<meta charset="utf-8">\n<title>{escape(content.model)}</title>\n{paragraphs}'


def _headline_names(content: Content) -> list[str]:
    """The figure that chose the weights, and the two most usual others."""
    cutoffs = [key.partition("@")[2] for key in content.metrics if "/ndcg@" in key]
    # Rows with unseen ids count as wrong in `auc`, and a cut by date has many.
    auc = "seen_auc" if any(key.endswith("/seen_auc") for key in content.metrics) else "auc"
    usual = [f"ndcg@{cutoffs[-1]}", f"recall@{cutoffs[-1]}", auc] if cutoffs else ["hits@1", "hits@10"]
    if any(key.endswith("/auroc") for key in content.metrics):
        usual[0] = "auroc"
    return list(dict.fromkeys([content.details["monitor"], *usual]))[:3]


def _groups(content: Content) -> dict[str, Any] | None:
    """One figure for each group of queries, beside the baseline's."""
    groups = content.details["breakdown"]["groups"]
    name = next((name for name in _headline_names(content) if groups and name in groups[0]), None)
    if name is None:
        return None
    others = [group[name] for group in content.baseline["groups"]] if content.baseline else [None] * len(groups)
    rows = [(group["group"], group["count"], group[name], other) for group, other in zip(groups, others, strict=True)]
    return {"figure": name, "rows": rows, "top": max(max(own, other or 0) for *_, own, other in rows) or 1}


def _lift_bars(lifts: list[float]) -> list[float]:
    """Signed lengths up to 1 on a log scale, so that twice and half a uniform share look equally far from it."""
    logs = [math.log2(max(lift, 2**-5)) for lift in lifts]
    reach = max([1.0, *map(abs, logs)])
    return [value / reach for value in logs]
