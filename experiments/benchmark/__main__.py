"""Run kgzoo beside its peers, and print the ratios of time and of peak memory. docs/benchmarks.md gives the method.

    python -m experiments.benchmark                        # every row
    python -m experiments.benchmark 'api/KGCN/*/ml-100k'   # the rows whose names contain this pattern
    python -m experiments.benchmark --device cuda          # the layers; needs no peer and no data
    python -m experiments.benchmark --show --docs          # runs nothing, and writes the saved results into the docs

The exit status is 1 if a row failed to run. A missed bar is only printed.
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import platformdirs

from . import report
from .measure import Figures
from .rows import ACCURACY, EDGE_WISE, PYKEEN, RECBOLE, ROWS, Row
from .runner import Runner
from .verdicts import failure

_HERE = Path(__file__).resolve().parent


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m experiments.benchmark", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", default=[""], metavar="PATTERN", help="rows are named LEVEL/MODEL/WORK/INPUT")
    add("--skip", action="append", default=[], metavar="PATTERN", help="leave these rows out")
    add("--peer", choices=[EDGE_WISE, RECBOLE, PYKEEN], help="only the rows with this peer")
    add("--list", action="store_true", help="print the names of the rows")
    add("--show", action="store_true", help="print the saved results")
    add("--docs", action="store_true", help="at the end, sum up all saved results in docs/benchmarks.md")
    add("--threads", type=int, default=2, help="2 by default; with 1, times are processor seconds")
    add("--device", default="cpu", help="any other than cpu runs only the edge-wise rows")
    add("--seconds", type=float, default=1.5, help="how long to repeat a job, and when to cut a peer's loop short")
    add("--retrain-peers", action="store_true", help="do not reuse the peers' saved times to accuracy; takes an hour")
    add("--results", type=Path, help="the JSON file to update, by default results/DEVICE.json in this package")
    add(
        "--cache", type=Path, default=platformdirs.user_cache_path("kgzoo-benchmark"), help="for the peers and the logs"
    )
    options = parser.parse_args(arguments)
    options.rows = [row for row in ROWS if _is_chosen(row, options)]
    options.results = options.results or _HERE / "results" / f"{options.device.partition(':')[0]}.json"
    if not options.rows:
        parser.error("no row matches; --list names them")
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    return options


def _is_chosen(row: Row, options: argparse.Namespace) -> bool:
    wanted, skipped = (
        any(fnmatch(row.name, f"*{each}*") for each in given) for given in (options.patterns, options.skip)
    )
    return (
        wanted
        and not skipped
        and options.peer in (None, row.peer)
        and (options.device == "cpu" or row.peer == EDGE_WISE)
    )


def _machine(device: str) -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    return f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, torch {version('torch')} on {device}"


def _saved(path: Path) -> dict[str, Figures]:
    return json.loads(path.read_text()) if path.exists() else {}


def _save(path: Path, row: Row, result: Figures) -> None:
    """One row a line. A side that failed keeps no figures, except that a peer's long training is never dropped."""
    results = _saved(path)
    if "error" in result["peer"] and "curve" in results.get(row.name, {}).get("peer", {}):
        return
    results[row.name] = result
    lines = [f'"{each.name}": {json.dumps(results[each.name])}' for each in ROWS if each.name in results]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _run(options: argparse.Namespace) -> bool:
    """Whether every row ran."""
    peers = {name: result["peer"] for name, result in _saved(options.results).items() if name.startswith(ACCURACY)}
    kept = {name: peer for name, peer in peers.items() if "curve" in peer and not options.retrain_peers}
    cache, results = options.cache.expanduser().absolute(), {}
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
        runner = Runner(Path(scratch), cache, options.threads, options.device, options.seconds, kept)
        print(f"The log is {runner.log}\n\n{report.header()}", flush=True)
        for row, result in runner.run(options.rows):
            results[row.name] = result | {"machine": _machine(options.device)}
            _save(options.results, row, results[row.name])
            print(report.line(row, result), flush=True)
    print(f"\n{report.tally(options.rows, results)}")
    return not any(failure(row, results[row.name]) for row in options.rows)


def main(arguments: list[str] | None = None) -> int:
    options, ran = _options(arguments), True
    if options.list:
        print(*(row.name for row in options.rows), sep="\n")
    elif options.show:
        names = {row.name for row in options.rows}
        print(report.tables({name: result for name, result in _saved(options.results).items() if name in names}))
    else:
        ran = _run(options)
    if options.docs:
        report.write_docs(_HERE.parents[1] / "docs" / "benchmarks.md", _saved(options.results))
    return 0 if ran else 1


if __name__ == "__main__":
    sys.exit(main())
