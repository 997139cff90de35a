"""Time each query and an update on a run, from Python, over HTTP and as a command that starts from nothing.

python -m experiments.interfaces RUN...
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import kgzoo
from experiments.production import command, named, serving

_QUERIES, _NEW_ROWS = 30, 1000


def _median(work: Callable[[Any], object], cases: list[Any]) -> float:
    times = []
    for case in cases:
        start = time.perf_counter()
        work(case)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def _random_rows(run: Any) -> pd.DataFrame:
    """Known ids, which are paired at random."""
    data, random = run.data, np.random.default_rng(0)
    rows = np.column_stack([random.choice(column, _NEW_ROWS) for column in data.splits.train.T])
    if run.task == "link":
        return named(data, rows)
    return pd.DataFrame({"user": data.users.ids_at(rows[:, 0]), "item": data.items.ids_at(rows[:, 1])})


def _queries(run: Any, row: dict[str, str]) -> dict[str, tuple[dict[str, Any], dict[str, str] | None]]:
    """Each query's arguments, and its flags. The command `score` takes a file in their place."""
    if run.task == "link":
        given, like = {"head": row["head"], "relation": row["relation"]}, {"entity": row["head"]}
        first, batch = {"predict": (given, given)}, "triples"
    else:
        first, batch, like = (
            {"recommend": ({"users": [row["user"]]}, {"user": row["user"]})},
            "pairs",
            {"item": row["item"]},
        )
    return first | {"score": ({batch: [list(row.values())]}, None), "similar": (like, like), "explain": (row, row)}


def measure(path: Path, scratch: Path) -> Iterator[tuple[str, float, float | None, float]]:
    rows = _random_rows(run := kgzoo.load(path))
    cases = [_queries(run, row) for row in rows[:_QUERIES].to_dict("records")]
    rows[:1].to_csv(one := scratch / "one.csv", index=False)
    start = time.perf_counter()
    with serving(path) as port:
        ready, connection = time.perf_counter() - start, HTTPConnection("127.0.0.1", port)

        def post(query: str, body: Any) -> None:
            connection.request("POST", f"/{query}", json.dumps(body), {"Content-Type": "application/json"})
            content = (response := connection.getresponse()).read()
            assert response.status == 200, content

        for query, (_, flags) in cases[0].items():
            connection.close()  # The server drops one that has been idle. The next request opens another.
            bodies = [case[query][0] for case in cases]
            given = [one] if flags is None else [f"--{name}={value}" for name, value in flags.items()]
            in_python = _median(lambda body, query=query: getattr(run, query)(**body), bodies)
            yield (
                query,
                in_python,
                _median(lambda body, query=query: post(query, body), bodies),
                command(query, path, *given),
            )
    rows.to_csv(more := scratch / "more.csv", index=False)
    folders = (scratch / str(number) for number in itertools.count())
    in_python = _median(lambda _: run.update(more, next(folders), quiet=True), [0, 1])
    yield "update", in_python, None, command("update", path, "--data.source", more, "--out", next(folders))
    yield "serve", None, None, ready


def _time(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s" if seconds >= 0.3 else f"{1000 * seconds:.1f} ms"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    print("| Run | Work | Python | HTTP | Command |\n|---|---|---|---|---|")
    for path in parser.parse_args().runs:
        with tempfile.TemporaryDirectory() as scratch:
            for work, *times in measure(path, Path(scratch)):
                print("|", " | ".join([path.name, work, *map(_time, times)]), "|", flush=True)
