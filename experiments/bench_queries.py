"""What queries on a loaded KGAT run cost, beside the least that they could.

python experiments/bench_queries.py RUN
"""

import itertools
import sys

import numpy as np
from benchmark.measure import elapsed, seconds

import kgzoo
from kgzoo.data.known import Known
from kgzoo.queries.lists import for_users
from kgzoo.queries.rules import Rules


def main() -> None:
    run = kgzoo.load(sys.argv[1])
    users, items = run.predictor.users, run.predictor.items
    asked = np.random.default_rng(0).permutation(len(users))[:200]
    top = run.recommend(run.data.users.ids_at(asked), k=1)
    indices, names, pairs = (
        itertools.cycle(values) for values in (asked, top["user"], top[["user", "item"]].to_numpy())
    )

    known = Known(*run.data.splits.train.T)

    def bare() -> np.ndarray:
        scores = items @ users[next(indices)]
        best = scores.argpartition(-10)[-10:]
        return best[np.argsort(-scores[best])]

    def query() -> object:
        return for_users(run.predictor, run.data, run.data.users.indices([next(names)]), 10, Rules([known]))

    floor, ours, framed = (seconds(work, 0.2) for work in (bare, query, lambda: run.recommend(next(names))))
    print(
        f"One user: product and top-k {floor * 1e6:.0f} µs, kgzoo {ours * 1e6:.0f} µs, {ours / floor:.1f} times as long"
    )
    print(f"With names in a DataFrame: {framed * 1e6:.0f} µs")
    propagation = seconds(lambda: (run.model.forget(), run.model.predictor))
    run.explain(*next(pairs))
    each = [elapsed(lambda: run.explain(*next(pairs))) for _ in asked]
    print(f"A propagation {propagation:.3f} s. An explanation: median {np.median(each):.3f} s, most {max(each):.3f} s")


if __name__ == "__main__":
    main()
