"""A model in use: updates, scores of triples, and the server under load.

python -m experiments.production update online-retail/ [--model KGAT]   # a month's orders, beside a fresh fit
python -m experiments.production errors umls                            # 2% false triples among the true ones
python -m experiments.production score RUN                              # 100,000 triples, beside ranking their queries
python -m experiments.production load RUN                               # 16 clients, beside one process
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import kgzoo
from experiments.benchmark.measure import elapsed
from kgzoo.data.indexing.numbering import rows_in
from kgzoo.data.loading import load as load_data
from kgzoo.evaluation.lists import top_k_metrics

TRIPLE = ["head", "relation", "tail"]
MONTH, K, TRIPLES, CLIENTS, SECONDS = ("2011-10-12", "2011-11-11"), 20, 100_000, 16, 6


def command(*arguments: Any) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "kgzoo", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


@contextmanager
def serving(path: str | Path) -> Iterator[int]:
    """The port of a server on loopback."""
    arguments = [sys.executable, "-m", "kgzoo", "serve", path, "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as server:
        try:
            yield int(server.stderr.readline().rpartition(b":")[2])
        finally:
            server.terminate()


def update(source: str, model: str | None) -> None:
    """Each step is a command with its defaults, timed with its start."""
    orders, named = pd.read_csv(Path(source, "orders.csv"), dtype=str), ["--model", model] if model else []
    month = np.searchsorted(MONTH, orders["InvoiceDate"].to_numpy(str), side="right")
    bought = orders[(orders["Quantity"].astype(int) > 0) & orders["CustomerID"].notna()].assign(month=pd.Series(month))
    first = bought.drop_duplicates(["CustomerID", "StockCode"])
    wanted = first[first["month"] == 2].groupby("CustomerID")["StockCode"].agg(set)
    with tempfile.TemporaryDirectory() as name:
        folder, seconds = Path(name), {}
        for run, rows in (("stale", month < 1), ("fresh", month < 2)):
            orders[rows].to_csv(path := folder / f"{run}.csv", index=False)
            tables = "--data.interactions", path, "--data.items", Path(source, "products.csv")
            seconds[run] = command("fit", *named, *tables, "--out", folder / run)
        orders[month == 1].to_csv(folder / "month.csv", index=False)
        more = "--data.source", folder / "month.csv"
        seconds["updated"] = command("update", folder / "stale", *more, "--out", folder / "updated")
        for run, taken in seconds.items():
            lists = kgzoo.load(folder / run).answers("recommend", wanted.index, K).table()
            hits = np.array([item in wanted[user] for user, item in zip(lists["user"], lists["item"], strict=True)])
            figure = top_k_metrics(hits.reshape(-1, K), wanted.map(len).to_numpy(), K)[f"ndcg@{K}"].mean()
            print(f"{run}: NDCG@{K} {figure:.4f} in {taken:.1f} s")


def named(data: Any, rows: np.ndarray) -> pd.DataFrame:
    vocabularies = data.entities, data.relations, data.entities
    return pd.DataFrame({part: ids.ids_at(own) for part, ids, own in zip(TRIPLE, vocabularies, rows.T, strict=True)})


def corrupted(data: Any, count: int) -> np.ndarray:
    """Triples of the graph with a random entity at one end, which no split has."""
    random = np.random.default_rng(0)
    rows = random.choice(data.splits.train, 3 * count)
    rows[np.arange(len(rows)), 2 * random.integers(2, size=len(rows))] = random.integers(
        len(data.entities), size=len(rows)
    )
    return random.permutation(np.unique(rows[~rows_in(rows, np.concatenate(data.splits))], axis=0))[:count]


def errors(source: str, model: str | None) -> None:
    data = load_data(source)
    false = corrupted(data, len(data.splits.train) // 50)
    train, valid, test = (named(data, rows) for rows in (np.concatenate([false, data.splits.train]), *data.splits[1:]))
    with tempfile.TemporaryDirectory() as folder:
        run = kgzoo.fit(model, {"train": train, "valid": valid, "test": test}, folder, wandb="disabled", quiet=True)
        lowest = run.score(train).nsmallest(len(train) // 20, "score").index
        print(f"{(lowest < len(false)).sum() / len(false):.1%} of {len(false)} false triples are in the lowest 5%.")
        true, others = (run.score(rows)["probability"] for rows in (test, named(data, corrupted(data, len(test)))))
    both = pd.DataFrame({"probability": [*true, *others], "true": [1] * len(true) + [0] * len(others)})
    print(both.groupby(pd.cut(both["probability"], [0, 0.1, 0.5, 0.9, 1])).agg(["mean", "size"]))


def score(path: str, _model: str | None) -> None:
    run = kgzoo.load(path)
    known = np.random.default_rng(0).permutation(run.data.splits.train)[:TRIPLES]
    for kind, rows in (("unknown", corrupted(run.data, TRIPLES)), ("known", known)):
        triples = named(run.data, rows)
        queries = pd.concat([triples.assign(**{side: None}).drop_duplicates() for side in ("head", "tail")])
        run.score(triples[:9]), run.predict(queries=queries[:9])
        scoring, ranking = elapsed(lambda: run.score(triples)), elapsed(lambda: run.predict(queries=queries))  # noqa: B023
        print(f"{len(rows):,} {kind} triples: {scoring:.1f} s. Their {len(queries):,} queries: {ranking:.1f} s.")


def load(path: str, _model: str | None) -> None:
    """The clients are raw sockets in one thread, so that they leave the processor to the server."""
    run = kgzoo.load(path)
    if run.task == "link":
        query, answer, bodies = (
            "predict",
            "tail",
            named(run.data, run.data.splits.train[:500])[TRIPLE[:2]].to_dict("records"),
        )
    else:
        query, answer, bodies = "recommend", "item", [{"users": [user]} for user in list(run.data.users)[:500]]
    with kgzoo.keep_freed_memory():
        expected = [getattr(run, query)(**body)[answer].tolist() for body in bodies]
        alone = len(bodies) / elapsed(lambda: [getattr(run, query)(**body) for body in bodies])

    async def post(streams: Any, route: str, body: Any) -> Any:
        content = json.dumps(body)
        streams[1].write(
            f"POST /{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n{content}".encode()
        )
        head = (await streams[0].readuntil(b"\r\n\r\n")).lower()
        assert head.startswith(b"http/1.1 200"), head
        return json.loads(await streams[0].readexactly(int(head.split(b"content-length:")[1].split()[0])))

    async def client(number: int, end: float) -> int:
        streams, count = await asyncio.open_connection("127.0.0.1", port), 0
        while time.perf_counter() < end:
            row, count = (number * 31 + count) % len(bodies), count + 1
            assert [each[answer] for each in await post(streams, query, bodies[row])] == expected[row]
        return count

    async def rate(switches: bool) -> float:
        end = time.perf_counter() + SECONDS
        clients = asyncio.gather(*(client(number, end) for number in range(CLIENTS)))
        if switches:
            await asyncio.sleep(1)
            await post(await asyncio.open_connection("127.0.0.1", port), "switch", {})
            print(f"The switch took {time.perf_counter() - end + SECONDS - 1:.1f} s.")
        return sum(await clients) / SECONDS

    with serving(path) as port:
        steady, switching = asyncio.run(rate(False)), asyncio.run(rate(True))
    print(f"Queries a second: {alone:.0f} in one process, {steady:.0f} over HTTP, and {switching:.0f} with a switch.")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (update, errors, score, load)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("source", help="data, or a run folder")
    parser.add_argument("--model", help="by default the one that the data asks for")
    options = parser.parse_args()
    studies[options.study](options.source, options.model)
