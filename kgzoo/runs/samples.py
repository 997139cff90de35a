"""A few of a run's predictions, with their held-out answers and explanations. They are drawn blind to the scores."""

from typing import Any

import numpy as np

from kgzoo.data.row_blocks import BLOCK, rows_with
from kgzoo.data.vocabulary import Vocabulary
from kgzoo.tracking.content import Answer, Sample

_SAMPLES, _ANSWERS, _PATHS = 4, 5, 3
_ACTIVITY_QUANTILES = (0.2, 0.45, 0.7, 0.9)


def samples_of(run: Any) -> list[Sample]:
    """Queries from the last split that has rows, ranked as in evaluation: without the answers of earlier splits."""
    splits = [rows for rows in run.data.splits if len(rows)]
    earlier, held_out = (splits[:-1], splits[-1]) if len(splits) > 1 else (splits, splits[0][:0])
    if run.task == "link":
        columns = {"head": run.data.entities, "relation": run.data.relations, "tail": run.data.entities}
    else:
        columns = {"user": run.data.users, "item": run.data.items}
    sizes = [len(vocabulary) for vocabulary in columns.values()]

    def seen(rows: np.ndarray) -> np.ndarray:
        """The model can be asked only about the ids that it knows."""
        return rows[(rows < sizes).all(1)]

    wanted = seen(held_out)
    pool = wanted if len(wanted) else splits[0][:: 1 + len(splits[0]) // BLOCK]
    if run.task == "link":
        pool = run.data.of_targets(pool)
        pool = np.random.default_rng(0).permutation(pool)
        first_of_relation = np.sort(np.unique(pool[:, 1], return_index=True)[1])
        queries = pool[first_of_relation[:_SAMPLES], :2]
    else:
        users = np.unique(pool[:, 0])
        users = users[
            np.argsort(sum(np.bincount(rows[:, 0], minlength=sizes[0])[users] for rows in earlier), kind="stable")
        ]
        queries = users[np.unique((len(users) * np.array(_ACTIVITY_QUANTILES)).astype(int)), None]
    known = seen(rows_with(earlier, 0, queries[:, 0]))
    return [_sample(run, columns, query, known, wanted) for query in queries]


def _sample(run: Any, columns: dict[str, Vocabulary], query: np.ndarray, *splits: np.ndarray) -> Sample:
    """`query` indexes the `columns` before the answers'. `splits` are the earlier rows and the held-out ones."""
    *asked, (column, names) = columns.items()
    ids = {role: vocabulary.ids_at(query[[n]])[0] for n, (role, vocabulary) in enumerate(asked)}
    labels = [vocabulary.labels_at(query[[n]])[0] for n, (_, vocabulary) in enumerate(asked)]
    ask, title = (run.predict, " · ".join([*labels, "?"])) if run.task == "link" else (run.recommend, labels[0])
    known, wanted = (rows[(rows[:, :-1] == query).all(1), -1] for rows in splits)

    barred = known[:0] if getattr(run.data, "repeats", False) else known
    ranked = ask(*ids.values(), k=_ANSWERS + len(barred), exclude_known=False)
    best = ranked[~ranked[column].isin(names.ids_at(barred))].head(_ANSWERS)
    found = names.indices(best[column])
    answers = list(
        map(Answer, best[column], names.labels_at(found), best["score"], np.isin(found, wanted).tolist(), strict=True)
    )
    paths = None
    if answers and run.can_explain:
        paths = run.explain(**ids, **{column: answers[0].id}, k=_PATHS).to_dict("records")
    return Sample(title, names.labels_at(known), names.labels_at(wanted), answers, paths)
