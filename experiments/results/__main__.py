"""Train each model, baseline and ablation on each data set that is at hand, and write the tables of docs/results.md.

    python -m experiments.results                      # everything that is missing, which is hours on one core
    python -m experiments.results 'umls|music'

Nothing is downloaded: `kgzoo check NAME` fetches a catalogue set. Each finished fit adds a line to the file of figures
and is not repeated, so an interrupted command goes on where it stopped. Delete lines to measure them anew.
"""

import argparse
import os
import re
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from experiments.results.fitting import fit_missing, saved
from experiments.results.rows import TASKS, rows_of, source_of
from experiments.results.tables import write_docs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="fit only rows whose 'TASK: LABEL' matches this regex")
    parser.add_argument("--seeds", type=int, default=3, help="with 0 it only writes the tables")
    parser.add_argument("--figures", type=Path, default=Path(__file__).with_name("figures.jsonl"))
    parser.add_argument("--runs", type=Path, help="keep each row's first run in this folder")
    options = parser.parse_args()
    at_hand = [task for task in TASKS if source_of(task)]
    print("Not at hand:", ", ".join(sorted({*TASKS} - {*at_hand})) or "none", file=sys.stderr)
    wanted = [row for task in at_hand for row in rows_of(task) if re.search(options.pattern, row.name)]
    fit_missing(wanted, options.seeds, options.figures, options.runs)
    write_docs(Path(__file__).parents[2] / "docs" / "results.md", saved(options.figures))


if __name__ == "__main__":
    main()
