"""Runs side by side, with paired confidence intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import yaml
from safetensors.numpy import load as load_arrays

from kgzoo.errors import KgzooError, unknown_name
from kgzoo.evaluation.intervals import half_width
from kgzoo.runs.folder import CONFIG, OUTCOMES, STARTED
from kgzoo.runs.outcomes import Outcomes
from kgzoo.runs.run import Run
from kgzoo.tracking.picture import intervals_svg, write_picture

RunLike = Run | str | PathLike


@dataclass
class _Group:
    """Runs that differ in their seeds alone."""

    setup: dict[str, Any]
    runs: dict[int, Run] = field(default_factory=dict)
    values: list[np.ndarray] = field(default_factory=list)


def compare(
    *runs: RunLike | Iterable[RunLike], figure: str | None = None, picture: str | PathLike | None = None
) -> pd.DataFrame:
    """One row for each setup, the best first. Runs that differ only in their seeds share a row.

    The columns `difference`, `low` and `high` give the row's figure less the best row's, with a paired 95% interval.

    Args:
        runs: Runs or their folders, one by one or in a list. All must have the same splits.
        figure: A figure that is a mean over queries, such as recall@20. By default the first run's main one.
        picture: An SVG file to draw the differences in.
    """
    given = [each for part in runs for each in ([part] if isinstance(part, Run | str | PathLike) else part)]
    opened = [each if isinstance(each, Run) else Run(each) for each in given]
    if len(opened) < 2:
        raise KgzooError("Give at least two runs to compare.")
    outcomes = list(map(_outcomes, opened))
    for run, own in zip(opened, outcomes, strict=True):
        if (own.split, own.rows) != (outcomes[0].split, outcomes[0].rows):
            raise KgzooError(
                f"{opened[0].path} and {run.path} were measured on different splits, so their figures cannot be "
                "compared. Fit both with the same rows and the same --data flags."
            )
    shared = [name for name in outcomes[0].figures if all(name in own.figures for own in outcomes)]
    if not shared:
        raise KgzooError("These runs have no figure in common. Fit them with the same --model.cutoffs.")
    if (figure := figure.lower() if figure else shared[0]) not in shared:
        raise unknown_name("figure", figure, shared)
    groups = sorted(_grouped(opened, [own.figures[figure] for own in outcomes]), key=lambda each: -np.mean(each.values))
    table = pd.DataFrame([_row(group, groups, figure) for group in groups])
    table.attrs = {"figure": figure, "split": outcomes[0].split, "queries": len(groups[0].values[0])}
    if picture is not None:
        write_picture(picture, intervals_svg(table.to_dict("records"), **table.attrs))
    return table


def _outcomes(run: Run) -> Outcomes:
    if run.folder.has(OUTCOMES):
        return Outcomes.load(load_arrays(run.folder.read(OUTCOMES)))
    split = "test" if run.has_test_rows else "valid"
    if not len(getattr(run.data.splits, split)):
        raise KgzooError(
            f"{run.path} has no held-out rows to be measured on. If it is an update, compare the run that it came "
            "from. Else fit it again, with a test split."
        )
    data = run.data_with_events
    return Outcomes.of(run.model.evaluator.evaluate(run.predictor, split), split, data, data)


def _grouped(runs: list[Run], values: list[np.ndarray]) -> list[_Group]:
    groups: list[_Group] = []
    for run, own in zip(runs, values, strict=True):
        config, manifest = yaml.safe_load(run.folder.existing(CONFIG).read_bytes()), run.folder.manifest
        setup = {
            "model": run.model_name,
            **config["model"].get("init_args", {}),
            **config["model"].get("dict_kwargs", {}),
        }
        setup |= {name: value for name, value in config["trainer"].items() if name != "enable_progress_bar"}
        # The same splits may come with another graph.
        setup["data"] = run.folder.read_json(STARTED)["data"] if (run.path / STARTED).exists() else manifest["files"]
        seed = config["seed_everything"]
        if (group := next((each for each in groups if each.setup == setup and seed not in each.runs), None)) is None:
            groups.append(group := _Group(setup))
        group.runs[seed] = run
        group.values.append(own)
    return groups


def _row(group: _Group, groups: list[_Group], figure: str) -> dict[str, Any]:
    own, best, runs = np.array(group.values), np.array(groups[0].values), list(group.runs.values())
    difference = float(own.mean(dtype=float) - best.mean(dtype=float))
    margin = 0.0 if group is groups[0] else half_width(own, best)
    alike = [each.setup for each in groups if each.setup["model"] == group.setup["model"]]
    varied = [name for name, value in group.setup.items() if any(each.get(name) != value for each in alike)]
    return {
        "runs": " ".join(_name(run, groups) for run in runs),
        "model": " ".join(
            [group.setup["model"], *(f"{name}={group.setup[name]}" for name in varied if name != "data")]
        ),
        "seeds": len(runs),
        figure: float(own.mean(dtype=float)),
        "ci95": half_width(own),
        "difference": difference,
        "low": difference - margin,
        "high": difference + margin,
        "verdict": "best" if group is groups[0] else "worse" if difference + margin < 0 else "no clear difference",
        "fit_seconds": float(np.mean([run.metrics["fit_seconds"] for run in runs])),
    }


def _name(run: Run, groups: list[_Group]) -> str:
    others = (other for group in groups for other in group.runs.values() if other.path != run.path)
    name = run.folder.name
    return f"{run.folder.outer.parent.name}/{name}" if any(other.folder.name == name for other in others) else name
