"""A run's vectors with their names, for use outside kgzoo."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np

from kgzoo.errors import KgzooError
from kgzoo.files import atomic, write_text
from kgzoo.predictors.base import Predictor, to_numpy
from kgzoo.text import for_spreadsheet

ABOUT = "export.json"


def export(model: str, data: Any, predictor: Predictor, folder: Path) -> str:
    """Write NAME.npy and NAME.csv for each table, and return a sentence on how they give the model's scores."""
    if not (tables := predictor.embeddings()):
        raise KgzooError(
            f"{model}'s score is not a dot product of a user's and an item's vector, so there are none. "
            "Save its scores with `kgzoo recommend --format csv`, or fit KGAT, LightGCN, CKE or MF."
        )
    scoring = f"A dot product cannot reproduce {model}'s scores: they come from its decoder. Use `predict`."
    if dot_product := "users" in tables:
        scoring = "A user's score for an item is the dot product of their rows in users.npy and items.npy."
    files = [*(f"{name}.{suffix}" for name in tables for suffix in ("npy", "csv")), ABOUT]
    if taken := [name for name in files if (folder / name).exists()]:
        raise KgzooError(f"{folder} already has {', '.join(taken)}. Nothing is overwritten, so choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    ids = {}
    for name, vectors in tables.items():
        vocabulary = getattr(data, name.removeprefix("inverse_"))
        ids[name], labels = list(vocabulary), vocabulary.labels_at(np.arange(len(vocabulary)))
        with atomic(folder / f"{name}.npy") as scratch, scratch.open("wb") as binary:
            np.save(binary, to_numpy(vectors))
        with atomic(folder / f"{name}.csv") as scratch, scratch.open("w", encoding="utf-8", newline="") as text:
            rows = zip(map(for_spreadsheet, ids[name]), map(for_spreadsheet, labels), strict=True)
            csv.writer(text).writerows([("id", "name"), *rows])
    about = {"model": model, "dot_product": dot_product, "scoring": scoring, "ids": ids}
    write_text(folder / ABOUT, json.dumps(about, ensure_ascii=False))
    return scoring
