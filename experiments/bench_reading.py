"""Time reading and indexing interactions and triples with string ids, against a bare `pandas.read_csv`.

    python experiments/bench_reading.py [--rows 10000000]

The target is at most 3 times the time of pandas and at most 4 GB. Each reader runs in a fresh process, so that its
peak memory is its own. Both use several threads, so leave OMP_NUM_THREADS unset: it limits Arrow and not pandas.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from benchmark.measure import peak_megabytes

from kgzoo.data.loading import load

MOST_RATIO = 3.0
MOST_GB = 4.0
RELATIONS = 200


def write_files(folder: Path, rows: int) -> None:
    """At 10M rows: up to 1M users, 500,000 items and 2M entities, each skewed."""
    random = np.random.default_rng(0)
    items = rows // 20

    def ids(prefix: str, distinct: int) -> pa.Array:
        numbers = pa.array((random.random(rows) ** 2 * distinct).astype(np.int64))
        return pc.binary_join_element_wise(prefix, pc.utf8_lpad(numbers.cast(pa.string()), 8, "0"), "-")

    tables = {
        "interactions": {"user": ids("user", rows // 10), "item": ids("thing", items)},
        "triples": {"head": ids("thing", items), "relation": ids("rel", RELATIONS), "tail": ids("thing", rows // 5)},
    }
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), folder / f"{name}.csv", pyarrow.csv.WriteOptions(quoting_style="none"))


def read_with_pandas(folder: Path) -> list[pd.DataFrame]:
    return [pd.read_csv(path) for path in sorted(folder.iterdir())]


def measure(read: Callable[[Path], object], folder: Path) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of processor time, and peak memory in GB."""
    wall, processor = time.perf_counter(), time.process_time()
    read(folder)
    peak = peak_megabytes() * 2**20
    return time.perf_counter() - wall, time.process_time() - processor, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000_000, help="rows in each of the two files")
    rows = parser.parse_args().rows
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, context.Pool(1, maxtasksperchild=1) as pool:
        folder = Path(scratch)
        pool.apply(write_files, (folder, rows))
        size = sum(path.stat().st_size for path in folder.iterdir())
        print(f"{rows:,} interactions and {rows:,} triples, {size / 1e6:,.0f} MB; pandas {pd.__version__}")
        results = {
            name: pool.apply(measure, (read, folder))
            for name, read in (("pandas.read_csv", read_with_pandas), ("kgzoo", load))
        }
    for name, (wall, processor, peak) in results.items():
        print(f"{name:16} {wall:6.1f} s {processor:6.1f} s of processor time {peak:5.2f} GB")
    ratio, peak = results["kgzoo"][0] / results["pandas.read_csv"][0], results["kgzoo"][2]
    print(f"{ratio:.2f} times the time of pandas (target {MOST_RATIO:g}), {peak:.2f} GB (target {MOST_GB:g})")
    sys.exit(ratio > MOST_RATIO or peak > MOST_GB)


if __name__ == "__main__":
    main()
