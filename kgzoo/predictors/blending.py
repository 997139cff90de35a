"""Joining what paths and embeddings say about a query's candidates."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

_FAR_BELOW = -1e30


class Blend(NamedTuple):
    """What validation chooses.

    Attributes:
        entities: The weight of the paths for a head or a tail. The embeddings have the rest.
        relations: The same for a relation.
        shortlists: The embeddings score only the listed entities, and give the others the lowest of those scores.
    """

    entities: float = 1.0
    relations: float = 1.0
    shortlists: bool = False


class LogShares(NamedTuple):
    """[queries, candidates] arrays.

    Attributes:
        paths: Log-probabilities among the candidates that are not known answers.
        is_listed: Whether the query reached the candidate, or it is among those that suit the relation best.
        embedded: The embeddings' scores.
        has_vector: Whether those mean anything. None stands for all.
    """

    paths: Tensor
    is_known: Tensor
    is_listed: Tensor
    embedded: Tensor | None = None
    has_vector: Tensor | None = None

    def with_embeddings(self, scores: Tensor, has_vector: Tensor | None) -> Self:
        return self._replace(embedded=scores, has_vector=has_vector)

    def blended(self, weight: float, shortlists: bool) -> Tensor:
        if self.embedded is None or weight == 1:
            return self.paths.masked_fill(self.is_known, 0)
        left_out = self.is_known | ~self.is_listed if shortlists else self.is_known
        if self.has_vector is not None:
            left_out = left_out | ~self.has_vector
        embedded = log_shares(self.embedded, left_out)
        if shortlists:
            embedded = torch.where(left_out, embedded.masked_fill(left_out, 0).amin(1, keepdim=True), embedded)
        if self.has_vector is not None:
            # Without a vector, a candidate is taken to please the embeddings as the query's likely answers do.
            likely = self.paths.masked_fill(left_out, _FAR_BELOW).softmax(1)
            gap = (likely * (embedded - self.paths).masked_fill(left_out, 0)).sum(1, keepdim=True)
            guess = (self.paths + gap).clamp(max=0)
            guess = torch.where(self.is_listed, guess, torch.minimum(guess, embedded)) if shortlists else guess
            embedded = torch.where(self.has_vector, embedded, torch.where(left_out.all(1, True), self.paths, guess))
        return embedded.lerp_(self.paths, weight).masked_fill_(self.is_known, 0)


def log_shares(scores: Tensor, left_out: Tensor) -> Tensor:
    """The log-softmax of each row over the columns that are not left out. Those get a number far below any other."""
    return scores.masked_fill(left_out, _FAR_BELOW).log_softmax(1)
