"""Small tables, and views of loaded data by id."""

import numpy as np
import pandas as pd

INTERACTIONS = "user,item\nann,tea\nann,milk\nbob,tea\nbob,rye bread\ncy,milk\n"
PAIRS = {("ann", "tea"), ("ann", "milk"), ("bob", "tea"), ("bob", "rye bread"), ("cy", "milk")}
TRIPLES = "head,relation,tail\ntea,from,Assam\nmilk,from,Devon\nDevon,in,England\n"
FACTS = {("tea", "from", "Assam"), ("milk", "from", "Devon"), ("Devon", "in", "England")}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def table(text, columns="user item"):
    """Rows separated by commas, and cells by spaces. An underscore is an empty cell."""
    return pd.DataFrame([row.split() for row in text.split(",")], columns=columns.split()).replace("_", "")


def orders(users=80, visits=6, seed=0):
    """A year of a shop. Each visit is a basket of three of the items that are in fashion then."""
    random = np.random.default_rng(seed)
    rows = [
        (f"c{user}", f"p{item}", pd.Timestamp("2023-01-01") + pd.Timedelta(minutes=int(minute)))
        for user in range(users)
        for minute in random.integers(365 * 1440, size=visits)
        for item in minute // 14400 + random.choice(30, 3, replace=False)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "date"])


def _spelled(rows, *vocabularies):
    return {tuple(ids.ids_at([index])[0] for ids, index in zip(vocabularies, row, strict=True)) for row in rows}


def pairs(data, *splits):
    """The (user, item) ids of these arrays of rows, or of all positives."""
    return _spelled((row for rows in splits or data.splits for row in rows), data.users, data.items)


def facts(data, *splits):
    """The (head, relation, tail) ids of these arrays of rows, or of the whole graph."""
    splits = splits or ([data.triples] if hasattr(data, "triples") else data.splits)
    return _spelled((row for rows in splits for row in rows), data.entities, data.relations, data.entities)


def notes(data):
    return "\n".join(data.notes)


def labels(vocabulary):
    return vocabulary.labels_at(list(range(len(vocabulary))))
