"""The questions that a run answers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.checks import require_choice
from kgzoo.errors import KgzooError, unknown_name
from kgzoo.predictors.base import Side
from kgzoo.queries.answers import Answers
from kgzoo.queries.audience import Audiences
from kgzoo.queries.conditions import Where
from kgzoo.queries.explain import Explanations, QueryExplanations
from kgzoo.queries.export import export
from kgzoo.queries.inputs import Ids, Rows
from kgzoo.queries.missing_facts import missing_facts
from kgzoo.queries.predict import Predictions
from kgzoo.queries.reasons import Reasons
from kgzoo.queries.recommend import Recommendations
from kgzoo.queries.rules import Filters
from kgzoo.queries.score import Scores
from kgzoo.queries.similar import Similarities
from kgzoo.runs.saved_run import SavedRun

if TYPE_CHECKING:
    import pandas as pd

_IN_BLOCKS = "recommend", "predict", "similar", "score"


def _as_table[**P](query: Callable[P, Answers]) -> Callable[P, pd.DataFrame]:
    @wraps(query)
    def whole(*arguments: P.args, **options: P.kwargs) -> pd.DataFrame:
        (answers := query(*arguments, **options)).warn(stacklevel=2)
        return answers.table()

    return whole


class Asking(SavedRun):
    """Wherever ids are asked for, a `Path` or a DataFrame may hold them.

    A lone unknown name is an error. Unknown ids in a batch give a `SkippedWarning`, and a count in `attrs["unknown"]`.
    """

    @_as_table
    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        history: Ids | None = None,
        candidates: Ids | Rows | None = None,
        exclude_known: bool | None = None,
        attributes: Mapping[str, Any] | None = None,
        *,
        histories: Rows = None,
        new_users: bool = False,
        exclude: Ids | Rows | None = None,
        where: Where | None = None,
        item: Ids | None = None,
    ) -> Answers:
        """The best `k` items, as the columns user, rank, item and score, and name where items have display names.

        The column basis says whether a list comes from a history, from attributes or from the bestsellers. Only
        PathRanker has it when all come from histories.

        Args:
            users: Ids of users. By default all of them, or those who have `candidates` of their own.
            k: Items for each user.
            history: What one user has just chosen, the latest last. Without `users`, that user is new.
            candidates: Only these items are ranked. A mapping, or rows of user and item, gives each user their own.
            exclude_known: Leave out what the data holds for the user, in any split, and what a history holds.
                By default it does, unless the data has repeats.
            attributes: Those of one user, such as {"country": "France"}, with or without a history.
            histories: What many users have just chosen, as a mapping or as rows of user and item.
            new_users: Take all users of `histories` as new, even one who has the id of a known user.
            exclude: Items to leave out, for all users or for each.
            where: Conditions on the items' attributes, such as {"brand": "Acme"} or ["brand!=Acme", "price<20"].
            item: Gives this item's audience, as item, rank, user and score. The three rules then choose among users.
        """
        self.require_task("recommendation")
        filters = Filters(candidates, exclude, where)
        if item is None:
            visit = {"history": history, "histories": histories, "attributes": attributes, "new_users": new_users}
            return self._recommendations.answer(users, _length(k), filters, exclude_known, **visit)
        if new_users or any(each is not None for each in (users, history, histories, attributes)):
            raise KgzooError("An item's audience is among all known users. To narrow it, give candidates or where.")
        return self._audiences.answer(item, _length(k), filters, exclude_known)

    @_as_table
    def predict(
        self,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 10,
        candidates: Ids | None = None,
        exclude_known: bool = True,
        *,
        queries: Rows = None,
        exclude: Ids | None = None,
        where: Where | None = None,
    ) -> Answers:
        """The best `k` ways to fill the missing part, as the columns head, relation, tail, rank and score.

        Args:
            head: An entity. Give any two of `head`, `relation` and `tail`.
            relation: A relation. Alone, it gives its likeliest missing triples, with the two figures of `score`.
            tail: An entity.
            k: Number of answers for each query.
            candidates: Only these entities or relations are ranked.
            exclude_known: Leave out the triples that the data holds, in any split.
            queries: Many queries, as rows of head, relation and tail in which one is missing.
            exclude: Entities or relations to leave out.
            where: Conditions on an answer's own triples or type, such as {"type": "Disease"}.
        """
        self.require_task("link")
        filters, k = Filters(candidates, exclude, where), _length(k)
        if queries is not None and (head, relation, tail) != (None, None, None):
            raise KgzooError("Give either queries, or a head, a relation and a tail.")
        if head is None and tail is None and relation is not None:
            return missing_facts(self._predictions, self._scores, relation, k, filters, exclude_known)
        return self._predictions.answer(
            [(head, relation, tail)] if queries is None else queries, k, filters, exclude_known
        )

    @_as_table
    def similar(
        self,
        item: Ids | None = None,
        k: int = 10,
        *,
        entity: Ids | None = None,
        candidates: Ids | None = None,
        exclude: Ids | None = None,
        where: Where | None = None,
    ) -> Answers:
        """The `k` items or entities that are most alike, as the columns query, rank, item or entity, and score."""
        if (item is None) == (entity is None):
            raise KgzooError("Give either an item or an entity.")
        asked = ("entity", entity) if item is None else ("item", item)
        return self._similarities.answer(*asked, _length(k), Filters(candidates, exclude, where))

    @_as_table
    def score(self, triples: Rows = None, *, pairs: Rows = None) -> Answers:
        """Each row with its score and its probability. By default the rows are those that the model has learned from.

        Args:
            triples: Rows of head, relation and tail, or for a recommender those of `pairs`.
            pairs: Rows of user and item.
        """
        if pairs is not None and (triples is not None or self.task == "link"):
            raise KgzooError(f"This {self.model_name} run scores {'triples' if self.task == 'link' else 'pairs'} only.")
        return self._scores.answer(triples if pairs is None else pairs)

    def stream(self, query: str, *arguments: Any, **options: Any) -> Iterator[pd.DataFrame]:
        """The table of `recommend`, `predict`, `similar` or `score` in blocks, each made as it is asked for."""
        (answers := self.answers(query, *arguments, **options)).warn(stacklevel=2)
        return iter(answers)

    def answers(self, query: str, *arguments: Any, **options: Any) -> Answers:
        """What the commands and the server send on."""
        if query not in _IN_BLOCKS:
            raise unknown_name("query", query, _IN_BLOCKS)
        return getattr(Asking, query).__wrapped__(self, *arguments, **options)

    def explain(
        self,
        user: str | None = None,
        item: str | None = None,
        *,
        head: str | None = None,
        relation: str | None = None,
        tail: str | None = None,
        k: int = 3,
        side: Side = "tail",
        picture: str | PathLike | None = None,
    ) -> pd.DataFrame:
        """The strongest attention paths from a user to an item, or from a head to a tail.

        One row a path: rank, weight, path (as text) and steps (as data). It is empty if no path joins the two within
        the model's layers. `picture` is an SVG file to draw them in.

        A triple's table also has its score and triple_rank, as the answer for the missing `side`. Its `attrs` hold
        those two even when it is empty. PathRanker's has each reason in words, its share, and the score and item_rank.
        """
        ends, others = (
            ((user, item), (head, relation, tail)) if self.task == "recommendation" else ((head, tail), (user, item))
        )
        if any(end is None for end in ends) or any(other is not None for other in others):
            wanted = "a user and an item" if self.task == "recommendation" else "a head, a relation and a tail"
            raise KgzooError(f"To explain a {self.model_name} run, give {wanted}.")
        require_choice(Side, side=side)
        if relation is None:
            table = self._between(*ends, _length(k))
        else:
            table = self._explain_triple(head, relation, tail, side, _length(k))
        if picture is not None:
            from kgzoo.tracking.picture import paths_svg, write_picture

            write_picture(picture, paths_svg(table["steps"].tolist()))
        return table

    @property
    def can_explain(self) -> bool:
        return self._walks or self._gives_reasons or self._attention is not None

    def attention_by_relation(self) -> pd.DataFrame:
        """For each relation and direction: its edges, their mean attention, and its lift over an equal share."""
        if self._gives_reasons:
            return self._reasons.by_relation()
        return (QueryExplanations(self.data, self.predictor) if self._walks else self._explanations).by_relation()

    def export(self, to: str | PathLike) -> str:
        """Write the embeddings and their names into a folder. Returns a sentence on how they give the scores."""
        return export(self.model_name, self.data, self.predictor, Path(to).expanduser())

    @property
    def _walks(self) -> bool:
        """Whether its paths depend on the query."""
        return self.task == "link" and hasattr(self.predictor, "hops")

    @property
    def _gives_reasons(self) -> bool:
        return self.task == "recommendation" and hasattr(self._saved_predictor, "reasons")

    @property
    def _reasons(self) -> Reasons:
        marks = self.folder.manifest["settings"].get("marks", ())
        return Reasons(self.data, self.predictor, "bought" if "quantity" in marks else "chose")

    def _between(self, start: Any, end: Any, k: int) -> pd.DataFrame:
        if self._gives_reasons:
            user, item, known = (
                self.data.users.indices([start]),
                self.data.items.indices([end]),
                self._recommendations.known(),
            )
            return self._reasons.of_pair(int(user[0]), int(item[0]), known.lookup(user)[1] if known else user[:0], k)
        if self._walks:
            raise KgzooError(f"This {self.model_name} follows other paths for each relation, so give the relation too.")
        return self._explanations.between(start, end, k)

    def _explain_triple(self, head: Any, relation: Any, tail: Any, side: Side, k: int) -> pd.DataFrame:
        triple = np.insert(self.data.entities.indices([head, tail]), 1, self.data.relations.indices([relation]))
        predictor, missing = self.predictor, 2 if side == "tail" else 0
        if self._walks:  # A known triple's own edge would explain nothing.
            predictor = predictor.without(triple[None])
            table = QueryExplanations(self.data, predictor).of_triple(triple, missing, k)
        else:
            table = self._explanations.between(head, tail, k)
        standing = dict(
            zip(("score", "triple_rank"), self._predictions.standing(triple, missing, predictor), strict=True)
        )
        table = table.assign(**standing)
        table.attrs.update(standing)
        return table

    def _item_predictor(self, for_histories: bool) -> Any:
        if not for_histories or self.predictor.takes_histories:
            return self.predictor
        if self._saved_with_new_users is not None:
            return self._saved_with_new_users
        if not self.model.predictor.takes_histories:
            raise KgzooError(
                f"This {self.model_name} cannot serve a user it was not trained on. PathRanker and EASE can, and so "
                "can KGAT and KGCN with their defaults: history_users, and in KGAT also the interactions and its own "
                "attention."
            )
        return self.model.predictor

    @cached_property
    def _recommendations(self) -> Recommendations:
        return Recommendations(self.data, self._item_predictor)

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self.data, lambda: self.predictor)

    @cached_property
    def _audiences(self) -> Audiences:
        return Audiences(self._recommendations)

    @cached_property
    def _similarities(self) -> Similarities:
        return Similarities(self.data, lambda: self.predictor)

    @cached_property
    def _scores(self) -> Scores:
        return Scores(self.data, lambda: self.predictor, lambda: self.calibration)

    @cached_property
    def _explanations(self) -> Explanations:
        if self._attention is None:
            models = {
                "recommendation": "PathRanker, or KGAT with its layers and interactions",
                "link": "KBGAT with layers, or a PathPredictor whose scores are not overridden",
            }
            raise KgzooError(f"This {self.model_name} model has no attention paths to show. Fit {models[self.task]}.")
        return Explanations(self.data, self._attention)


def _length(k: int) -> int:
    if not hasattr(k, "__index__") or k < 1:
        raise KgzooError(f"k must be a whole number of at least 1, not {k!r}.")
    return int(k)
