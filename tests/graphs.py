"""Small graphs and data sets that several test modules share."""

import numpy as np
import pandas as pd
import torch
from hypothesis import strategies as st

NODES, RELATIONS = 6, 3
# (source, target, relation). Node 5 is isolated in all of them.
AWKWARD = {
    "ordinary": [(1, 0, 0), (2, 0, 1), (3, 0, 1), (0, 1, 2), (4, 2, 0), (2, 4, 1)],
    "parallel": [(1, 0, 0), (1, 0, 0), (1, 0, 2), (3, 0, 0), (2, 1, 1)],
    "self-loops": [(0, 0, 0), (1, 0, 0), (2, 2, 1), (2, 2, 2)],
    "no edges": [],
}
edge_lists = st.lists(
    st.tuples(st.integers(0, NODES - 1), st.integers(0, NODES - 1), st.integers(0, RELATIONS - 1)), max_size=25
)


def as_tensors(edges):
    rows = torch.tensor(edges, dtype=torch.long).view(-1, 3)
    return rows[:, :2].T, rows[:, 2]


def assert_same_values_and_gradients(got, expected, inputs):
    torch.testing.assert_close(got, expected)
    direction = torch.randn_like(got)
    anchor = sum(value.sum() * 0 for value in inputs)  # Gives unused inputs a gradient of zero.
    gradients = [
        torch.autograd.grad((out * direction).sum() + anchor, inputs, retain_graph=True) for out in (got, expected)
    ]
    torch.testing.assert_close(*gradients)


def clubs(users=48, items=40, seed=0):
    """User u likes the items whose number has the same remainder by 4, and the graph says which those are."""
    random = np.random.default_rng(seed)
    rows = [(f"u{u}", f"i{i}") for u in range(users) for i in random.choice(range(u % 4, items, 4), 7, replace=False)]
    triples = [(f"i{i}", "genre", f"g{i % 4}") for i in range(items)]
    return {
        "interactions": pd.DataFrame(rows, columns=["user", "item"]),
        "triples": pd.DataFrame(triples, columns=["head", "relation", "tail"]),
    }


def given_splits(tables):
    rows = tables["interactions"]
    place = rows.groupby("user").cumcount()
    return {"train": rows[place > 1], "valid": rows[place == 1], "test": rows[place == 0], "triples": tables["triples"]}


def write_tables(folder, tables):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def families(count=40, prefix="", seed=0):
    """Facts about families of three generations. Each has a rule that only paths can follow.

    A child's grandparent is its parent's parent, and it lives where its parent does. Friends are random.
    """
    random, rows = np.random.default_rng(seed), []
    for family in range(count):
        elder, town = f"{prefix}elder{family}", f"{prefix}town{random.integers(8)}"
        for parent in (f"{prefix}parent{family}{side}" for side in "ab"):
            rows += [(parent, "child_of", elder), (parent, "lives_in", town)]
            for child in (f"{parent}-child{number}" for number in range(2)):
                rows += [(child, "child_of", parent), (child, "grandchild_of", elder), (child, "lives_in", town)]
                rows.append((child, "knows", f"{prefix}elder{random.integers(count)}"))
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])


def family_splits(**options):
    """No family loses more than one triple, so each held-out one follows from the rest."""
    rows = families(**options)
    ruled = rows[rows["relation"].isin(["grandchild_of", "lives_in"]) & rows["head"].str.endswith("a-child0")]
    valid, test = pd.concat([ruled[0::8], ruled[3::8]]), pd.concat([ruled[4::8], ruled[7::8]])
    return {"train": rows.drop([*valid.index, *test.index]), "valid": valid, "test": test}


BRANDS = ["Acme", "Bolt", "Crux", "Dune"]
BRIEF_RANKER = {"epochs": 3, "steps": 12, "vector_epochs": 3, "candidates": 16}


def shop(users=120, items=80):
    """Weekly orders. Customer c buys the brand c mod 4, and product p costs p + 0.5."""
    random, start, numbers = np.random.default_rng(0), pd.Timestamp("2024-01-01"), np.arange(items)
    rows = [
        (f"c{user}", f"p{item}", start + pd.Timedelta(weeks=week, hours=user), 1 + item % 3)
        for user in range(users)
        for week, item in enumerate(random.choice(range(user % 4, items, 4), 8, replace=False))
    ]
    return {
        "interactions": pd.DataFrame(rows, columns=["customer", "sku", "date", "qty"]),
        "items": pd.DataFrame(
            {
                "sku": [f"p{n}" for n in numbers],
                "name": [f"Thing {n}" for n in numbers],
                "brand": np.take(BRANDS, numbers % 4),
                "price": numbers + 0.5,
                "in_stock": np.where(numbers % 5, "yes", "no"),
            }
        ),
        "users": pd.DataFrame(
            {"customer": [f"c{n}" for n in range(users)], "town": [f"t{n % 4}" for n in range(users)]}
        ),
    }


def numbers(ids):
    return ids.str.extract(r"(\d+)")[0].astype(int)
