"""The one way in: from a name, a folder, files or DataFrames to indexed data."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from kgzoo.data.catalogue import CATALOGUE, Entry
from kgzoo.data.dataset import Dataset, InteractionData, TripleData
from kgzoo.data.demos import demo_films, demo_graph
from kgzoo.data.download import altered_files, fetch
from kgzoo.data.indexing.interactions import index_interactions
from kgzoo.data.indexing.triples import index_triples
from kgzoo.data.joining.interactions import joined_interactions
from kgzoo.data.layouts.content import settle_content
from kgzoo.data.layouts.finding import find_source
from kgzoo.data.layouts.pyg import PyGGraph, from_graphs
from kgzoo.data.layouts.source import Source
from kgzoo.data.options import FOR_INTERACTIONS, FOR_LINKS, SPLIT_TABLES, DataOptions, Task, flag
from kgzoo.data.reading import Reading
from kgzoo.errors import KgzooError, unknown_name

type DataSource = str | PathLike | pd.DataFrame | PyGGraph | Mapping[str, Any] | None
_SPLITTING = "split", "valid_fraction", "test_fraction", "valid_from", "test_from", "split_seed", "target_relations"
_INHERITED = (
    "rating_threshold",
    "positive_events",
    "skip_ids",
    "time_format",
    "value_separator",
    "encoding",
    "text_columns",
)
GENERATORS = {"demo-films": demo_films, "demo-graph": demo_graph}


def load(source: DataSource = None, *, task: Task | None = None, **options: Any) -> Dataset:
    """Read, number and split data.

    Args:
        source: A catalogue name, a folder, a file, a DataFrame, a PyG `Data` or `HeteroData`, or a dict of such
            tables by name. None where the options name the files.
        task: What the data is for. By default the files tell.
        **options: The fields of `DataOptions`.
    """
    return read(source, task=task, **options).held_out


def read(source: DataSource = None, *, task: Task | None = None, **options: Any) -> Reading:
    """As `load`, and keeps what is needed to train on the held-out rows too."""
    return _read(*_locate(source, task, options), task)


def _read(tables: Source, settings: DataOptions, entry: Entry | None, task: Task | None) -> Reading:
    reading = _index(tables, task, settings)
    if entry and (altered := altered_files(entry)):
        reading.held_out.notes.append(
            f"Not as published: {', '.join(altered)} in {entry.folder}. Remove a file to have it downloaded again."
        )
    pa.default_memory_pool().release_unused()  # For NumPy and torch, which have other allocators.
    return reading


def read_addition(source: DataSource = None, **options: Any) -> TripleData:
    """Triples to add to a graph. Nothing is split, and the vocabulary has the ids of all rows."""
    tables, settings = _locate_addition(source, "link", options)
    reading: Any = _index(tables, "link", settings)
    # What these rows alone say about held-out rows does not hold once they are added.
    notes = [
        note for note in reading.held_out.notes if not re.match("Split |(Valid|Test) has|.*_fraction is not", note)
    ]
    return replace(reading.with_all_ids(), notes=notes)


def with_more_interactions(
    old: InteractionData, source: DataSource, options: dict[str, Any], fitted_with: dict[str, Any]
) -> InteractionData:
    """`old` with more rows, users, items or triples. They are read with the options that it was `fitted_with`."""
    if "repeats" in options and options["repeats"] != old.repeats:
        raise KgzooError(f"An update cannot change {flag('repeats')}. Fit a new run.")
    inherited = {name: fitted_with[name] for name in _INHERITED if fitted_with.get(name) is not None}
    if (
        old.columns.get("layout") == "kgat"
        and isinstance(source, str | PathLike)
        and Path(source, "train.txt").exists()
    ):
        inherited["layout"] = "kgat"  # Its other files, which would show that, seldom come again.
    tables, settings = _locate_addition(source, "recommendation", inherited | options)
    settings.refuse(*FOR_LINKS, "sample_negatives", because="this update adds to a recommender's rows")
    return joined_interactions(old, replace(tables, earlier=old), settings)


def _locate_addition(source: DataSource, task: Task, options: dict[str, Any]) -> tuple[Source, DataOptions]:
    DataOptions(**{name: options[name] for name in _SPLITTING if name in options}).refuse(
        *(name for name in _SPLITTING if options.get(name)), because="an update splits nothing"
    )
    unsplit = options | {"valid_fraction": 0.0, "test_fraction": 0.0}
    tables, settings, _ = _locate(source, task, unsplit, needs_rows=task == "link")
    return replace(tables, is_addition=True), settings


def task_of(source: DataSource = None, **options: Any) -> tuple[Task, Callable[[], Reading]]:
    """What the data is for, from its main table alone, and a function that reads on from there, once."""
    tables, settings, entry = _locate(source, None, options)
    is_graph = any(getattr(settings, option) is not None for option in FOR_LINKS)
    task = "link" if is_graph else settle_content(tables, None, settings)
    return task, partial(_read, tables, settings, entry, task)


def _locate(
    source: DataSource, task: Task | None, options: dict[str, Any], needs_rows: bool = True
) -> tuple[Source, DataOptions, Entry | None]:
    known = [each.name for each in fields(DataOptions)]
    for name in options.keys() - known:
        raise unknown_name("data option", name, known)
    if task not in (None, "recommendation", "link"):
        raise unknown_name("task", str(task), ("recommendation", "link"))
    settings = DataOptions(**options)
    located: object = source
    if entry := catalogue_entry(source):
        defaults = {k: v for k, v in entry.defaults.items() if getattr(settings, k) is None}
        settings = replace(settings, **{} if settings.has_cut_dates else defaults)
        located = GENERATORS[entry.name]() if entry.name in GENERATORS else fetch(entry)
    elif isinstance(source, str | PathLike):
        located = _existing_path(source)
    tables = find_source(from_graphs(located, task, settings), settings, needs_rows)
    if entry and Path(entry.name).is_dir() and Path(entry.name).resolve() != entry.folder.resolve():
        tables.notes.append(f"This is the catalogue's {entry.name}. For the folder of that name, give ./{entry.name}.")
    return tables, settings, entry


def catalogue_entry(source: DataSource) -> Entry | None:
    """The entry that a source names, in any letter case. A path is never one."""
    if not isinstance(source, str) or (source not in CATALOGUE and Path(source).exists()):
        return None
    return CATALOGUE.get(source.lower())


def _existing_path(source: str | PathLike) -> Path:
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        nearest = difflib.get_close_matches(str(source).lower(), CATALOGUE, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"The catalogue has {', '.join(CATALOGUE)}."
        raise KgzooError(f"{str(source)!r} is not a folder, a file or a name in the catalogue. {hint}")
    return path


def _index(source: Source, task: Task | None, options: DataOptions) -> Reading:
    content = settle_content(source, task, options)
    if content == "recommendation" and task != "link":
        options.refuse(*FOR_LINKS, because="it is for link prediction, and the data has interactions")
        if source.tables.pop("nodes", None) is not None:
            source.notes.append("The nodes table is not read, as only link prediction uses it.")
        return index_interactions(source, options)
    if task == "recommendation":
        raise KgzooError(
            "The data is a graph with no interactions, and a recommender needs rows of user and item. Add them with "
            f"{flag('interactions')}, or choose a link-prediction model such as PathPredictor."
        )
    if content == "recommendation":
        if "triples" not in source.tables:
            raise KgzooError(
                "The data has interactions and no triples, and link prediction needs rows of head, relation and tail. "
                f"Add them with {flag('triples')}, or choose a recommender such as PathRanker."
            )
        for table in ("interactions", *SPLIT_TABLES):
            source.tables.pop(table, None)
    else:
        options.refuse(*FOR_INTERACTIONS, because="the data has triples and no interactions")
    reading = index_triples(source, options)
    if unread := [*source.tables, *["interactions"] * (content == "recommendation")]:
        reading.held_out.notes.append(f"Tables that link prediction does not use: {', '.join(unread)}.")
    return reading
