"""The reasons for a recommendation, by name and in words that a customer can be shown. They name no other user."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kgzoo.data.dataset import InteractionData
from kgzoo.predictors.base import to_numpy
from kgzoo.predictors.ranking import rank_of
from kgzoo.queries.explain import Named, by_relation, named, paths_table, step

if TYPE_CHECKING:
    import pandas as pd

_SAMPLED_USERS = 64
_WORD = "word"


class Reasons:
    """`verb` says what a user does in a positive row."""

    def __init__(self, data: InteractionData, predictor: Any, verb: str) -> None:
        self.data, self.predictor, self.verb = data, predictor, verb

    def of_pair(self, user: int, item: int, known: np.ndarray, k: int) -> pd.DataFrame:
        """`known` are the items that the user's list leaves out."""
        predictor = self.predictor.without([user], [item])
        reasons = [reason for reason in predictor.reasons(0, item) if reason.weight > 0]
        total, shown = sum(reason.weight for reason in reasons), reasons[:k]
        described = [self._described(reason, user, item) for reason in shown]
        table = paths_table([(reason.weight, steps) for reason, (_, steps) in zip(shown, described, strict=True)])
        scores = to_numpy(predictor.score_items([0]))[0]
        standing = {"score": float(scores[item]), "item_rank": rank_of(scores, item, known)}
        table.insert(2, "share", table["weight"] / (total or 1))
        table.insert(3, "reason", [text for text, _ in described])
        table = table.assign(**standing)
        table.attrs.update(standing)
        return table

    def by_relation(self) -> pd.DataFrame:
        """Over the paths through attributes from a sample of users to their candidates."""
        users = np.arange(0, len(self.data.users), -(-len(self.data.users) // _SAMPLED_USERS))
        relations, weights, degrees = map(to_numpy, self.predictor.attention(users))
        names, count = [*self.data.relations.labels_at(np.arange(len(self.data.relations))), _WORD], self._relations
        is_word, directed = relations == 4 * count, relations % max(1, 2 * count)
        return by_relation(names, np.where(is_word, count, directed + (directed >= count)), weights, degrees)

    @property
    def _relations(self) -> int:
        return self.predictor.num_relations

    def _described(self, reason: Any, user: int, item: int) -> tuple[str, list[dict[str, Any]]]:
        data = self.data
        start, end = named(data.users, user), named(data.items, item)

        def path(*parts: Any) -> list[dict[str, Any]]:
            """From (relation, node, whether it points forward) after the start."""
            nodes = [start, *(node for _, node, _ in parts)]
            return [
                step(nodes[n], _plain(relation), node, forward, reason.weight)
                for n, (relation, node, forward) in enumerate(parts)
            ]

        if reason.kind == "item":
            text = self._about_item(item)
            return text, path(("is among", _plain("all users"), True), (text.removeprefix("it "), end, True))
        if reason.kind == "user":
            assert data.user_values is not None
            value = named(data.user_values, reason.source)
            text = "it is popular with people whose {} is {}".format(*value[1].partition("=")[::2])
            return text, path(("has", value, True), ("favours", end, True))
        source = named(data.items, reason.source)
        if reason.kind == "second step":
            text = f"it is often chosen with {source[1]}, which suits you too"
            return text, path(("may like", source, True), ("chosen with", end, True))
        verb = self.verb if self.predictor.has_chosen(user, reason.source) else "came across"
        if reason.kind == "own":
            return f"because you {verb} it before", path((verb, end, True))
        because, first = f"because you {verb} {source[1]}", (verb, source, True)
        if reason.kind == "together":
            return f"{because}, and others {self.verb} both", path(first, ("chosen with", end, True))
        if reason.kind == "taste":
            return f"{because}, which suits the same tastes", path(first, ("same tastes", end, True))
        if reason.kind == "triple":
            relation, forward = self._relation(reason.relation)
            return f"{because}, linked to it by {relation[1]}", path(first, (relation, end, forward))
        more = f" (and {reason.others} more in common)" * bool(reason.others)
        if reason.relation == 4 * self._relations:
            assert data.words is not None
            word = named(data.words, reason.value)
            text = f"{because}, with the same word: {word[1]}{more}"
            return text, path(first, (_WORD, word, True), (_WORD, end, False))
        (relation, forward), entity = self._relation(reason.relation), self.predictor.entity(reason.value)
        value = named(data.items if entity < len(data.items) else data.entities, entity)
        text = f"{because}, with the same {relation[1]}: {value[1].removeprefix(f'{relation[1]}=')}{more}"
        if reason.relation >= 2 * self._relations:  # An entity lies between each item and this one.
            relation = relation[0], f"… {relation[1]}"
        return text, path(first, (relation, value, forward), (relation, end, not forward))

    def _about_item(self, item: int) -> str:
        sales = self.data.bestsellers
        if not self.data.popularity[item]:
            return "it is new"
        if sales[item] < np.median(sales):
            return "it does well for an item of its kind"
        return "it sells well now" if self.data.is_cut_by_date else "it is popular"

    def _relation(self, number: int) -> tuple[Named, bool]:
        is_inverse, relation = divmod(number % (2 * self._relations), self._relations)
        return named(self.data.relations, relation), not is_inverse


def _plain(name: str | Named) -> Named:
    return (name, name) if isinstance(name, str) else name
