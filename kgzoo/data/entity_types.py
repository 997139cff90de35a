"""Which candidates the types of a graph's entities leave for a query."""

import numpy as np

from kgzoo.data.dataset import TripleData

UNTYPED = -1


class TypeRules:
    """A relation takes, at each end, the types that it has there in train. An entity without a type fits anywhere."""

    def __init__(self, data: TripleData) -> None:
        assert data.types is not None and data.entity_types is not None
        self.types = data.entity_types
        heads, relations, tails = data.splits.train.T
        # [relations, types] for each end. The last column is that of UNTYPED.
        self.takes = {end: np.zeros((len(data.relations), len(data.types) + 1), bool) for end in ("head", "tail")}
        for takes, entities in zip(self.takes.values(), (heads, tails), strict=True):
            takes[relations, self.types[entities]] = takes[:, UNTYPED] = True

    @classmethod
    def of(cls, data: TripleData) -> TypeRules | None:
        return None if data.types is None else cls(data)

    def fits(self, part: str, first: np.ndarray, second: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
        """[queries, candidates] for the missing `part`, given the other two in the triple's order."""
        chosen = slice(None) if among is None else among
        if part == "relation":
            return (self.takes["head"][:, self.types[first]] & self.takes["tail"][:, self.types[second]]).T[:, chosen]
        return self.takes[part][first if part == "head" else second].take(self.types[chosen], axis=1)

    def allows(self, triples: np.ndarray) -> np.ndarray:
        """Whether each triple's relation takes both of its entities."""
        heads, relations, tails = triples.T
        return self.takes["head"][relations, self.types[heads]] & self.takes["tail"][relations, self.types[tails]]
