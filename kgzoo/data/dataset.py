"""Indexed data: what every reader ends in, and what a run folder keeps."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from kgzoo.data.events import Events
from kgzoo.data.known import Known
from kgzoo.data.vocabulary import Vocabulary


class Splits(NamedTuple):
    """Distinct int64 rows of indices. `valid` and `test` may be empty.

    A held-out id that is not in the vocabulary has an index past its end, one for each such id.
    """

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, kw_only=True)
class TripleData:
    """A graph to complete. Rows are (head, relation, tail). `negatives` holds those labelled false, if any.

    Attributes:
        unseen_entities: The ids of the indices past the end of `entities`, which an update may bring in.
        fitted: The training triples from before any update. None until there is one.
        entity_types: Each entity's index in `types`, or -1.
        target_relations: The relations that are validated and reported on. By default all are.
        holds_out_pairs: kgzoo made the validation split, so train joins none of its pairs of entities.
    """

    entities: Vocabulary
    relations: Vocabulary
    splits: Splits
    negatives: Splits | None = None
    unseen_entities: Vocabulary | None = None
    fitted: np.ndarray | None = None
    types: Vocabulary | None = None
    entity_types: np.ndarray | None = None
    target_relations: list[int] | None = None
    holds_out_pairs: bool = False
    notes: list[str] = field(default_factory=list)

    def of_targets(self, triples: np.ndarray) -> np.ndarray:
        return triples if self.target_relations is None else triples[np.isin(triples[:, 1], self.target_relations)]


@dataclass(frozen=True, kw_only=True)
class InteractionData:
    """Interactions and the graph about their items. Rows of `splits` are the positive (user, item) pairs.

    Item i is entity i, so the items are the first entities. `negatives` holds the rows labelled 0, if there are any.

    `events` has every row as it was read, repeats and returns too. The codes of its users and items are their indices.
    It covers all splits, so a model may read only the rows whose `split` is train. A run loads it only on request.

    Attributes:
        repeats: An item may be chosen again, so a pair may be in several splits.
        personal_entities: Those that stand for users, in a graph that repeats the interactions.
        item_numbers: (item, relation, number) rows of the attributes that the triples hold only as ranges.
        item_words: (item, word) rows.
        user_facts: (user, relation, value) rows, over `user_relations` and `user_values`.
        user_numbers: As `item_numbers`.
        recent_sales: Each item's users in train, the recent ones counting more. Only for dated rows.
        columns: For each kind of table, the header that it had and the position of each role, for an update.
    """

    users: Vocabulary
    items: Vocabulary
    entities: Vocabulary
    relations: Vocabulary
    triples: np.ndarray
    splits: Splits
    negatives: Splits | None = None
    negatives_are_sampled: bool = False
    is_cut_by_date: bool = False
    repeats: bool = False
    personal_entities: np.ndarray | None = None
    item_numbers: np.ndarray | None = None
    words: Vocabulary | None = None
    item_words: np.ndarray | None = None
    user_relations: Vocabulary | None = None
    user_values: Vocabulary | None = None
    user_facts: np.ndarray | None = None
    user_numbers: np.ndarray | None = None
    recent_sales: np.ndarray | None = None
    events: pa.Table | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def has_history(self) -> np.ndarray:
        """Whether each user has a positive in train. No model knows anything of one who has none."""
        return np.bincount(self.splits.train[:, 0], minlength=len(self.users)) > 0

    @cached_property
    def histories(self) -> Known:
        """Each user's positives in train."""
        return Known(*self.splits.train.T)

    @cached_property
    def popularity(self) -> np.ndarray:
        """Each item's positives in train."""
        return np.bincount(self.splits.train[:, 1], minlength=len(self.items)).astype(np.float32)

    @cached_property
    def training_events(self) -> Events:
        return Events.of(self)

    @property
    def bestsellers(self) -> np.ndarray:
        """The scores for a user of whom a model knows nothing."""
        return self.popularity if self.recent_sales is None else self.recent_sales

    def impersonal(self) -> Self:
        """Without the triples of the `personal_entities`."""
        if self.personal_entities is None:
            return self
        return replace(self, triples=self.triples[~np.isin(self.triples[:, ::2], self.personal_entities).any(1)])


Dataset = InteractionData | TripleData
