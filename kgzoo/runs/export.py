"""A run's vectors with their names, for use outside kgzoo."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np

from kgzoo.data.vocabulary import Vocabulary
from kgzoo.errors import KgzooError
from kgzoo.files import atomic, write_text
from kgzoo.text import for_spreadsheet

ABOUT = "export.json"


def export(run: Any, folder: Path) -> str:
    """Write NAME.npy and NAME.csv for each table, and return a sentence on how they give the model's scores."""
    tables, scoring = _tables(run)
    files = [*(f"{name}.{suffix}" for name in tables for suffix in ("npy", "csv")), ABOUT]
    if taken := [name for name in files if (folder / name).exists()]:
        raise KgzooError(f"{folder} already has {', '.join(taken)}. Nothing is overwritten, so choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    ids = {}
    for name, (vocabulary, vectors) in tables.items():
        ids[name], labels = list(vocabulary), vocabulary.labels_at(np.arange(len(vocabulary)))
        with atomic(folder / f"{name}.npy") as scratch, scratch.open("wb") as binary:
            np.save(binary, vectors)
        with atomic(folder / f"{name}.csv") as scratch, scratch.open("w", encoding="utf-8", newline="") as text:
            rows = zip(map(for_spreadsheet, ids[name]), map(for_spreadsheet, labels), strict=True)
            csv.writer(text).writerows([("id", "name"), *rows])
    about = {"model": run.model_name, "dot_product": run.vectors is not None, "scoring": scoring, "ids": ids}
    write_text(folder / ABOUT, json.dumps(about, ensure_ascii=False))
    return scoring


def _tables(run: Any) -> tuple[dict[str, tuple[Vocabulary, np.ndarray]], str]:
    data = run.data
    if run.vectors is not None:
        tables = {"users": (data.users, run.vectors["users"]), "items": (data.items, run.vectors["items"])}
        return tables, "A user's score for an item is the dot product of their rows in users.npy and items.npy."
    if run.task == "recommendation":
        raise KgzooError(
            f"{run.model_name}'s score is not a dot product of a user's and an item's vector, so there are none. "
            "Save its scores with `kgzoo recommend --format csv`, or fit KGAT, LightGCN, CKE or MF."
        )
    relations = run.model.relation_vectors().cpu().numpy()
    tables = {
        "entities": (data.entities, run.model.entity_vectors().cpu().numpy()),
        "relations": (data.relations, relations[: len(data.relations)]),
    }
    if len(relations) > len(data.relations):
        tables["inverse_relations"] = (data.relations, relations[len(data.relations) :])
    return (
        tables,
        f"A dot product cannot reproduce {run.model_name}'s scores: they come from its decoder. Use `predict`.",
    )
