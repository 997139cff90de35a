"""PyG's `Data` and `HeteroData` as tables. Nothing here imports torch: whoever has such an object has loaded it."""

import sys
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from kgzoo.data.layouts.source import Source
from kgzoo.data.options import SPLIT_TABLES, DataOptions, Task, flag
from kgzoo.data.tables.headers import closeness
from kgzoo.data.wording import count, quote
from kgzoo.errors import KgzooError

EdgeType = tuple[str, str, str]
_UNTYPED = "", "to", ""
_PREFIXES = {"train": "train", "valid": "valid", "val": "valid", "test": "test"}
_TRIPLE_COLUMNS = ["head", "relation", "tail", "label", "split"]


class PyGGraph(Protocol):
    @property
    def edge_stores(self) -> list: ...


def from_graphs(given: object, task: Task | None, options: DataOptions) -> object:
    """A `Source` for a graph, or for a dict with a graph for each split. Anything else is returned as it is."""
    pyg = sys.modules.get("torch_geometric.data")
    tables = dict(given) if isinstance(given, Mapping) else {"": given}
    names = [name for name in ("", *SPLIT_TABLES) if pyg and isinstance(tables.get(name), pyg.Data | pyg.HeteroData)]
    if not names:
        options.refuse("edge_type", because="the data is no HeteroData")
        return given
    graphs = _Graphs({name: tables.pop(name) for name in names}, options)
    chosen = None if task == "link" else _interaction_type(list(graphs.edges), task, options)
    source = Source(tables, graphs.notes, "recommendation" if chosen else "link")
    interactions = graphs.take_interactions(chosen) if chosen else None
    triples = graphs.triples()
    if chosen:
        tables.setdefault("items", pd.DataFrame({"item": _ids(chosen[2], np.arange(graphs.sizes[chosen[2]]))}))
        if len(triples):
            tables.setdefault("triples", triples.drop(columns="split").drop_duplicates())
    if not chosen and "" not in graphs.sizes:
        ids = {name: _ids(name, np.arange(size)) for name, size in graphs.sizes.items()}
        tables.setdefault("nodes", pd.concat(pd.DataFrame({"id": each, "type": name}) for name, each in ids.items()))
    rows, whole = (triples, "triples") if interactions is None else (interactions, "interactions")
    split = rows.pop("split")
    for name, part in rows.groupby(split.replace("", "train" if (split != "").any() else whole)):
        tables[str(name)] = part.dropna(axis=1, how="all")
    if graphs.unused:
        features = " The models read no node features." * ("x" in graphs.unused)
        source.notes.append(f"Not used: {quote(sorted(graphs.unused), 30)}.{features}")
    return source


class _Graphs:
    """The edges of each type, as rows of head, tail, split and whatever else has one number an edge."""

    def __init__(self, graphs: dict[str, Any], options: DataOptions) -> None:
        self.options = options
        self.notes: list[str] = []
        self.unused: set[str] = set()
        self.sizes: dict[str, int] = {}
        found: dict[EdgeType, list[pd.DataFrame]] = {}
        for split, graph in graphs.items():
            typed = hasattr(graph, "edge_types")
            for kind, store in graph.edge_items() if typed else [(_UNTYPED, graph.stores[0])]:
                found.setdefault(kind, []).extend(self._rows(dict(store.items()), split))
            for store in [graph.stores[0], *graph.node_stores] * typed:
                self.unused.update(store.keys())
            for name, store in graph.node_items() if typed else [("", graph.stores[0])]:
                self.sizes[name] = store.num_nodes if "x" in store or "num_nodes" in store else 0
        self.unused.discard("num_nodes")
        self.edges = {kind: pd.concat(parts, ignore_index=True) for kind, parts in found.items() if parts}
        if not any(map(len, self.edges.values())):
            raise KgzooError("The graph has no edges. Give it an edge_index.")
        for kind in [kind for kind in self.edges if kind[1].startswith("rev_")]:
            if (kind[2], kind[1].removeprefix("rev_"), kind[0]) in self.edges:
                del self.edges[kind]
                self.notes.append(f"Left out {kind}: it would give held-out edges away, and models add their own.")
        self._count_nodes()

    def _rows(self, store: dict[str, Any], split: str) -> list[pd.DataFrame]:
        """Takes what it reads out of `store`."""
        parts = [
            _take_edges(store, f"{prefix}_edge_index", f"{prefix}_edge_type").assign(split=name)
            for prefix, name in _PREFIXES.items()
            if f"{prefix}_edge_index" in store
        ]
        if not parts and any(key.endswith("edge_label_index") for key in store):
            parts = [self._labelled(store, split).assign(split=split)]
        elif not parts and "edge_index" in store:
            parts = [self._by_masks(_take_edges(store, "edge_index", *store), split)]
        self.unused.update(store)
        return parts

    def _by_masks(self, rows: pd.DataFrame, split: str) -> pd.DataFrame:
        masks = [(name, rows.pop(f"{prefix}_mask")) for prefix, name in _PREFIXES.items() if f"{prefix}_mask" in rows]
        if not masks:
            return rows.assign(split=split)
        if left := int((~np.any([mask for _, mask in masks], 0)).sum()):
            self.notes.append(f"Left out {count(left, 'edge')} that no mask selects.")
        return pd.concat(rows[mask.astype(bool)].assign(split=name) for name, mask in masks if split in ("", name))

    def _labelled(self, store: dict[str, Any], split: str) -> pd.DataFrame:
        """What `RandomLinkSplit` makes: the edges to predict, and an `edge_index` of the training edges."""
        if "edge_type" in store:
            raise KgzooError("edge_label_index does not say each edge's relation. Pass the graph unsplit, or masks.")
        keys = [key for key in store if key.endswith("edge_label_index")]
        rows = pd.concat(
            _take_edges(store, key, label := key.removesuffix("_index")).rename(columns={label: "edge_label"})
            for key in keys
        )
        labels = rows.get("edge_label", pd.Series([1]))
        if labels.max() > 1 and labels.min() == 0 and self.options.rating_threshold is None:
            raise KgzooError(
                f"edge_label has ratings, and zeros that may be negatives. Set {flag('rating_threshold')}."
            )
        if "edge_index" not in store or split in SPLIT_TABLES[1:]:
            store.pop("edge_index", None)
            return rows
        rows = pd.concat([rows, _take_edges(store, "edge_index", *store)])
        rows = rows.groupby(["head", "tail"], sort=False, as_index=False).first()
        return rows.fillna({"edge_label": 1}) if labels.max() <= 1 else rows

    def _count_nodes(self) -> None:
        for name in sorted({name for kind in self.edges for name in kind[::2]}):
            ends = [rows.iloc[:, n] for kind, rows in self.edges.items() for n in (0, 1) if kind[2 * n] == name]
            used = pd.unique(np.concatenate(ends))
            self.sizes[name] = max(self.sizes.get(name, 0), used.max(initial=-1) + 1)
            if isolated := self.sizes[name] - len(used):
                self.notes.append(f"No edge touches {count(isolated, f'{name} node'.strip())}.")

    def take_interactions(self, kind: EdgeType) -> pd.DataFrame:
        self.notes.append(f"The interactions are the edges {kind}, and any others are the knowledge graph.")
        rows = _with_ids(kind, self.edges.pop(kind)).rename(columns={"head": "user", "tail": "item"})
        names = {"edge_label": "rating", "edge_time": "time"}
        return rows.rename(columns={old: new for old, new in names.items() if new not in rows})

    def triples(self) -> pd.DataFrame:
        names, parts = [name for _, name, _ in self.edges], []
        for kind, rows in self.edges.items():
            own = kind[1] if names.count(kind[1]) == 1 else "__".join(kind)
            relation = rows.pop("edge_type") if kind == _UNTYPED and "edge_type" in rows else own
            rows = _with_ids(kind, rows).assign(relation=relation)
            self.unused.update(rows.columns.difference(_TRIPLE_COLUMNS))
            parts.append(rows.filter(_TRIPLE_COLUMNS))
        return pd.concat(parts, ignore_index=True).fillna({"label": 1}) if parts else pd.DataFrame()


def _take_edges(store: dict[str, Any], index: str, *others: str) -> pd.DataFrame:
    """Remove `index` from the store, and those of `others` that have one value an edge."""
    ends = _as_array(store.pop(index))
    if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu" or (ends < 0).any():
        raise KgzooError(f"{index} must be [2, edges] indices from 0, not {ends.dtype} {list(ends.shape)}.")
    rows = pd.DataFrame({"head": ends[0], "tail": ends[1]})
    for key in (key for key in others if key in store):
        if tuple(getattr(store[key], "shape", ())) in ((len(rows),), (len(rows), 1)):
            rows["edge_type" if key.endswith("edge_type") else key] = _as_array(store.pop(key)).flatten()
        elif key.endswith("edge_type"):
            raise KgzooError(f"{key} must hold one relation for each of the {len(rows):,} edges of {index}.")
    return rows


def _as_array(values: Any) -> np.ndarray:
    return values.numpy(force=True) if hasattr(values, "numpy") else np.asarray(values)


def _ids(node_type: str, indices: Any) -> Any:
    return f"{node_type}:" + pd.Series(indices).astype(str) if node_type else indices


def _with_ids(kind: EdgeType, rows: pd.DataFrame) -> pd.DataFrame:
    """Also calls an `edge_label` of zeros and ones a label."""
    if "edge_label" in rows and rows["edge_label"].dropna().isin([0, 1]).all():
        rows = rows.assign(label=rows.pop("edge_label").astype(float).fillna(1))
    return rows.assign(head=_ids(kind[0], rows["head"]), tail=_ids(kind[2], rows["tail"]))


def _interaction_type(kinds: list[EdgeType], task: Task | None, options: DataOptions) -> EdgeType | None:
    if (named := options.edge_type) is not None:
        found = [kind for kind in kinds if named in (kind[1], list(kind), kind) and kind != _UNTYPED]
    else:
        found = [kind for kind in kinds if closeness(kind[0], "user") and kind[0] != kind[2]]
        found = [kind for kind in found if closeness(kind[2], "item")] or found
    if len(found) == 1:
        return found[0]
    if not found and named is None and (task is None or kinds == [_UNTYPED]):
        return None
    raise KgzooError(
        f"Cannot tell which edges lead from users to items, among {', '.join(map(str, found or kinds))}. "
        f"Name one edge type of a HeteroData with {flag('edge_type')}, or in Python with the data option edge_type."
    )
