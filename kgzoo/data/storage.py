"""Indexed data in a run folder: arrays in safetensors and names in Arrow files, so that loading runs no code."""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors import safe_open
from safetensors.numpy import save as serialise

from kgzoo.data.dataset import Dataset, InteractionData, Splits, TripleData
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.files import atomic, write_bytes

_ARRAYS = "data.safetensors"
EVENTS = "events.arrow"


def _parts(data: Dataset) -> tuple[dict[str, np.ndarray], dict[str, Vocabulary], dict[str, Any]]:
    arrays: dict[str, np.ndarray] = {}
    vocabularies, plain = {}, {}
    for field in fields(data):
        value = getattr(data, field.name)
        if isinstance(value, Splits):
            arrays |= {f"{field.name}.{split}": rows for split, rows in value._asdict().items()}
        elif isinstance(value, np.ndarray):
            arrays[field.name] = value
        elif isinstance(value, Vocabulary):
            vocabularies[field.name] = value
        elif field.name != "events":
            plain[field.name] = value
    return {name: np.ascontiguousarray(rows) for name, rows in arrays.items()}, vocabularies, plain


def digest(data: Dataset, held_out: bool = True) -> str:
    """A hash of the ids and rows, with or without the validation and test rows."""
    arrays, vocabularies, _ = _parts(data)
    hashed = hashlib.sha256()
    for name, rows in arrays.items():
        if held_out or not name.endswith((".valid", ".test")):
            hashed.update(f"{name}{rows.shape}".encode() + rows.tobytes())
    for vocabulary in vocabularies.values():
        hashed.update(json.dumps(list(vocabulary)).encode())
    return hashed.hexdigest()


def save(data: Dataset, folder: Path) -> None:
    arrays, vocabularies, plain = _parts(data)
    for name, vocabulary in vocabularies.items():
        table = pa.table({"id": vocabulary.ids} | ({} if vocabulary.names is None else {"name": vocabulary.names}))
        _write_table(folder / f"{name}.arrow", table)
    if (events := getattr(data, "events", None)) is not None:
        _write_table(folder / EVENTS, events)
    about = {"vocabularies": {name: vocabulary.kind for name, vocabulary in vocabularies.items()}, "plain": plain}
    write_bytes(folder / _ARRAYS, serialise(arrays, {"about": json.dumps(about)}))


def _write_table(path: Path, table: pa.Table) -> None:
    with atomic(path) as scratch, pa.ipc.new_file(str(scratch), table.schema) as writer:
        writer.write_table(table)


def read_table(path: Path) -> pa.Table:
    table = pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_all()
    table.validate(full=True)
    return table


def restore(folder: Path) -> Dataset:
    with safe_open(folder / _ARRAYS, "numpy") as stored:
        about = json.loads(stored.metadata()["about"])
        arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 (it is no dict)
    values: dict[str, Any] = about["plain"]
    for name in {key.partition(".")[0] for key in arrays}:
        values[name] = arrays[name] if name in arrays else Splits(*(arrays[f"{name}.{s}"] for s in Splits._fields))
    for name, kind in about["vocabularies"].items():
        table = read_table(folder / f"{name}.arrow")
        values[name] = Vocabulary(kind, *(column.combine_chunks() for column in table.columns))
    return InteractionData(**values) if "users" in values else TripleData(**values)
