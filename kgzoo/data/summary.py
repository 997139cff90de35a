"""The counts that `kgzoo check` reports."""

from typing import Any

import pyarrow.compute as pc

from kgzoo.data.dataset import Dataset, InteractionData


def summarise(data: Dataset) -> dict[str, Any]:
    """Counts of distinct things, the size of each split, and the notes. Items count among the entities."""
    rows = sum(map(len, data.splits))
    counts = {"users": 0, "items": 0, "interactions": 0, "entities": len(data.entities)}
    counts |= {"relations": len(data.relations), "triples": rows}
    if isinstance(data, InteractionData):
        counts |= {"users": len(data.users), "items": len(data.items), "interactions": rows}
        counts |= {"triples": len(data.triples)} | _with_later_ids(data)
    elif data.types is not None:
        counts["types"] = len(data.types)
    counts |= {name: len(split) for name, split in data.splits._asdict().items()}
    counts["negatives"] = sum(map(len, data.negatives or ()))
    if isinstance(data, InteractionData) and data.events is not None:
        counts["events"] = len(data.events)
    task = "recommendation" if isinstance(data, InteractionData) else "link"
    return {"task": task, **counts, "notes": list(data.notes)}


def _with_later_ids(data: InteractionData) -> dict[str, int]:
    """A cut by date keeps later users and items from the first model, but the run will know them."""
    if not data.is_cut_by_date or data.events is None:
        return {}
    ends = [rows.max(0) + 1 for rows in (*data.splits, *(data.negatives or ())) if len(rows)]
    users, items = (
        int(max(size, *(end[n] for end in ends))) for n, size in enumerate((len(data.users), len(data.items)))
    )
    later = data.events["item"].chunk(0).dictionary[len(data.items) : items]
    return {
        "users": users,
        "items": items,
        "entities": len(data.entities) + pc.is_in(later, data.entities.ids).false_count,
    }
