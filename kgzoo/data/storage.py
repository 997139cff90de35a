"""Indexed data in a run folder: arrays in safetensors and names in Arrow files, so that loading runs no code."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load as deserialise

from kgzoo.data.buffers import arrow_reader
from kgzoo.data.dataset import Dataset, InteractionData, Splits, TripleData
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.files import write_bytes

_ARRAYS = "data.safetensors"
EVENTS = "events.arrow"
_NEVER_LEARNED = "unseen_entities", "recent_sales", "item_numbers", "user_numbers"
# What only the models that read the whole log depend on.
_WITH_THE_LOG = "personal_entities", "words", "item_words", "user_relations", "user_values", "user_facts"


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


def digest(data: Dataset, held_out: bool = True, log: bool = False) -> str:
    """A hash of the ids and rows, with or without the validation and test rows, and the rest of the `log`."""
    arrays, vocabularies, plain = _parts(data)
    for name in (*_NEVER_LEARNED, *(() if log else _WITH_THE_LOG)):
        arrays.pop(name, None), vocabularies.pop(name, None)
    if log and isinstance(data, InteractionData):
        events = data.training_events
        arrays |= {"events": events.pairs, **events.marks} | ({} if events.times is None else {"times": events.times})
    hashed = hashlib.sha256(json.dumps(targets).encode() if (targets := plain.get("target_relations")) else b"")
    for name, rows in arrays.items():
        if held_out or not name.endswith((".valid", ".test")):
            hashed.update(f"{name}{rows.shape}".encode())
            hashed.update(np.ascontiguousarray(rows).data)
    for vocabulary in vocabularies.values():
        hashed.update(json.dumps(list(vocabulary)).encode())
    return hashed.hexdigest()


def pack(data: Dataset, log: bool = False) -> dict[str, bytes]:
    """The content of each file. The events are among them only with `log`."""
    return {name: b"".join(pieces) for name, pieces in _files(data, log)}


def _files(data: Dataset, log: bool) -> Iterator[tuple[str, list[Any]]]:
    arrays, vocabularies, plain = _parts(data)
    about = {"vocabularies": {name: vocabulary.kind for name, vocabulary in vocabularies.items()}, "plain": plain}
    yield _ARRAYS, safetensors_pieces(arrays, {"about": json.dumps(about)})
    for name, vocabulary in vocabularies.items():
        table = pa.table({"id": vocabulary.ids} | ({} if vocabulary.names is None else {"name": vocabulary.names}))
        yield f"{name}.arrow", [_table_bytes(table)]
    if log and (events := getattr(data, "events", None)) is not None:
        yield EVENTS, [_table_bytes(events)]


def safetensors_pieces(arrays: dict[str, np.ndarray], metadata: dict[str, str] | None = None) -> list[Any]:
    """The parts of a safetensors file, which are views of the contiguous arrays. The library would copy them twice."""
    arrays, end = dict(sorted(arrays.items(), key=lambda pair: -pair[1].itemsize)), 0
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    for name, array in arrays.items():
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [
        len(text).to_bytes(8, "little"),
        text,
        *(array.reshape(-1).view(np.uint8).data for array in arrays.values()),
    ]


def unpack(read: Callable[[str], bytes], log: bool = False) -> Dataset:
    """The reverse of `pack`. `read` gives a file's content."""
    content = read(_ARRAYS)
    # safetensors reads metadata from files only. Its format starts with the length of a JSON header.
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    about, arrays = json.loads(header["__metadata__"]["about"]), deserialise(content)
    values: dict[str, Any] = about["plain"]
    for name in {key.partition(".")[0] for key in arrays}:
        values[name] = arrays[name] if name in arrays else Splits(*(arrays[f"{name}.{s}"] for s in Splits._fields))
    for name, kind in about["vocabularies"].items():
        columns = read_table(read(f"{name}.arrow")).columns
        values[name] = Vocabulary(kind, *(column.combine_chunks() for column in columns))
    values |= {"events": read_table(read(EVENTS))} if log else {}
    return InteractionData(**values) if "users" in values else TripleData(**values)


def save(data: Dataset, folder: Path) -> None:
    for name, pieces in _files(data, log=True):
        write_bytes(folder / name, *pieces)


def _table_bytes(table: pa.Table) -> bytes:
    with pa.ipc.new_file(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def read_table(content: bytes) -> pa.Table:
    table = pa.ipc.open_file(arrow_reader(content)).read_all()
    table.validate(full=True)
    return table
