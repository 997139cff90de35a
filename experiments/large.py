"""The path models on large generated data, through the commands, with each one's time and peak memory.

python -m experiments.large graph FOLDER --rows 100000000   # triples, of which a tenth follow a planted rule
python -m experiments.large shop FOLDER --rows 20000000     # interactions, over an item for each 40

Further flags go to the fit. The files stay in FOLDER, and are written only once.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from experiments.benchmark import generated
from experiments.benchmark.measure import megabytes

_OTHER_RELATIONS, _WITHHELD = 17, 1000
_PRIME = 2**31 - 1


def _write(path: Path, prefixes: dict[str, str], tables: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file:
        file.write(",".join(prefixes).encode() + b"\n")
        for rows in tables:
            columns = [
                pc.binary_join_element_wise(prefix, pa.array(column).cast(pa.string()), "")
                for prefix, column in zip(prefixes.values(), rows.T, strict=True)
            ]
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(columns, list(prefixes)), file, options)


def _skewed(random: np.random.Generator, size: int, count: int, power: float) -> np.ndarray:
    """As `generated.skewed`, without its search in a table of all chances."""
    ranks = (size * random.random(count) ** (1 / (1 - power))).astype(np.int64)
    return (ranks * _PRIME + random.integers(size)) % size


def write_graph(folder: Path, rows: int) -> None:
    """Relation 2 is relation 0 followed by relation 1, and all else is random. The first entities' 2 is withheld."""
    random, size = np.random.default_rng(0), rows // 10
    every, first, second = np.arange(size), *(_skewed(random, size, size, 0.3) for _ in range(2))
    ruled = [
        np.column_stack([every, np.full(size, n), tails]) for n, tails in enumerate((first, second, second[first]))
    ]

    def others(count: int) -> np.ndarray:
        heads, tails = (_skewed(random, size, count, power) for power in (0.3, 0.6))
        return np.column_stack([heads, 3 + _skewed(random, _OTHER_RELATIONS, count, 0.8), tails])

    _write(folder / "withheld.csv", columns := {"head": "e", "relation": "r", "tail": "e"}, [ruled[2][:_WITHHELD]])
    ruled[2] = ruled[2][_WITHHELD:]
    _write(folder / "triples.csv", columns, chain(ruled, map(others, [size] * 7 + [_WITHHELD + size // 1000])))


def write_shop(folder: Path, rows: int) -> None:
    data = generated.shop(rows // 20, rows // 40, round(rows * 1.12), rows // 4000)
    _write(folder / "interactions.csv", {"user": "u", "item": "e"}, [np.concatenate(data.splits)[:rows]])
    _write(folder / "triples.csv", {"head": "e", "relation": "r", "tail": "e"}, [data.triples])


def command(*arguments: Any) -> str:
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "kgzoo", *map(str, arguments)], stdout=subprocess.PIPE) as process:
        output, (_, status, usage) = process.stdout.read().decode(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"kgzoo {arguments[0]} failed.")
    spent = f"{time.perf_counter() - start:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of the processor"
    print(f"{arguments[0]}: {spent}, peak {megabytes(usage) * 2**20 / 1e9:.1f} GB", flush=True)
    return output


def graph(folder: Path, run: Path, flags: list[str]) -> None:
    model = "--model", "PathPredictor", "--model.embeddings", "false"
    print(command("fit", *model, "--data.source", folder / "triples.csv", "--out", run, "--wandb", "disabled", *flags))
    withheld = pyarrow.csv.read_csv(folder / "withheld.csv")
    pyarrow.csv.write_csv(withheld.drop_columns("tail"), queries := run.with_name("queries.csv"))
    found = json.loads(command("predict", run, "--queries", queries, "-k", 1, "--format", "json"))
    right = np.mean([row["tail"] == tail for row, tail in zip(found, withheld["tail"].to_pylist(), strict=True)])
    print(f"The rule's answer comes first for {right:.1%} of {len(found):,} triples that no split has.")
    print(command("explain", run, *(f"--{part}={found[0][part]}" for part in withheld.column_names), "-k", 1))


def shop(folder: Path, run: Path, flags: list[str]) -> None:
    print(command("fit", "--data.source", folder, "--out", run, "--wandb", "disabled", *flags))
    print(command("recommend", run, "--user", "u1", "-k", 3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["graph", "shop"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, required=True)
    options, flags = parser.parse_known_args()
    if not (options.folder / "triples.csv").exists():
        options.folder.mkdir(parents=True, exist_ok=True)
        # In a process of its own, since a child's peak starts from its parent's.
        write = write_graph if options.study == "graph" else write_shop
        (writer := multiprocessing.Process(target=write, args=(options.folder, options.rows))).start()
        writer.join()
    with tempfile.TemporaryDirectory() as scratch:
        (graph if options.study == "graph" else shop)(options.folder, Path(scratch, "run"), flags)
