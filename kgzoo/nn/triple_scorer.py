"""What every triple scorer offers. A scorer owns no embeddings, so any encoder can feed it."""

import copy
import math
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from kgzoo.checks import require_choice
from kgzoo.errors import KgzooError
from kgzoo.nn.indices import index_bound
from kgzoo.ops import dropout
from kgzoo.ops.chunks import in_chunks
from kgzoo.ops.convkb_rank import Candidates
from kgzoo.ops.dispatch import uncompiled

Part = Literal["head", "relation", "tail"]
# The methods in which a scorer may rely on what its own `score` is.
_SHORTCUTS = "score_matrix", "parts", "usual_parts", "_queries", "_score_all", "_score_chosen", "_softmax_terms"
_FEW_CANDIDATES = 64
_QUERIES_A_POOL = 256


class TripleScorer(nn.Module):
    """Scores triples of vectors, higher for likelier ones. A subclass writes `score`, and inherits the rest.

    A query leaves one `part` of the triple open. `first` and `second` are its other two vectors in the triple's order,
    each [queries, channels]: (head, relation) for a tail, (relation, tail) for a head, (head, tail) for a relation.

    Args:
        channels: Width of all three vectors.
        dropout: Share of each query's coordinates to drop in training.

    Attributes:
        max_pool: Limits the `pool` of `softmax_loss` in a scorer that has only `score`.
    """

    max_pool = 256

    def __init__(self, channels: int, dropout: float = 0.0) -> None:
        super().__init__()
        if channels < 1 or not 0 <= dropout < 1:
            raise KgzooError(f"channels must be at least 1 and dropout in [0, 1), not {channels} and {dropout}.")
        self.channels, self.dropout = channels, dropout

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Discard the shortcuts that were written for a `score` which this class replaces."""
        super().__init_subclass__(**kwargs)
        for name in _SHORTCUTS:
            if name not in next(vars(base) for base in cls.__mro__ if {name, "score"} & vars(base).keys()):
                setattr(cls, name, getattr(TripleScorer, name))

    def reset_parameters(self) -> None:
        pass

    def score(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """The score of each triple, without dropout. The three broadcast to [..., channels]. Returns [...]."""
        raise NotImplementedError(f"{type(self).__name__} must define score(head, relation, tail).")

    def score_matrix(self, part: Part, first: Tensor, second: Tensor, candidates: Tensor) -> Tensor:
        """`score` as [queries, candidates]. Override it too if a matrix product or `torch.cdist` can compute it."""

        def of_queries(rows: slice) -> Tensor:
            query = part, first[rows], second[rows]
            each = query[1].numel()
            return in_chunks(len(candidates), each, first.device, lambda k: self._fill(*query, candidates[None, k]), 1)

        return in_chunks(len(first), candidates.numel(), first.device, of_queries)

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """`score`, with checks and dropout, and in bounded memory."""
        triple = head, relation, tail
        self._check_width(*triple)
        heads, relations, tails = (vectors.reshape(-1, self.channels) for vectors in triple)
        rows = [torch.arange(v.shape[:-1].numel(), device=v.device).view(v.shape[:-1]) for v in triple]
        try:
            rows = torch.broadcast_tensors(*rows)
        except RuntimeError:
            shapes = ", ".join(str(list(vectors.shape)) for vectors in triple)
            raise KgzooError(f"head, relation and tail must broadcast to one shape, but they have {shapes}.") from None
        h, r, t = (indices.flatten() for indices in rows)

        def of_triples(k: slice) -> Tensor:
            return self._score_chosen(self._prepare("tail", heads[h[k]], relations[r[k]], tails), tails, t[k, None])

        return in_chunks(len(t), self.channels, tail.device, of_triples).view(rows[0].shape)

    def score_all(self, part: Part, first: Tensor, second: Tensor, candidates: Tensor | Candidates) -> Tensor:
        """Every candidate as the open part: [queries, candidates]. `Candidates` is prepared only once."""
        candidates = candidates if isinstance(candidates, Candidates) else Candidates(candidates)
        return self._score_all(self._prepare(part, first, second, candidates.vectors), candidates)

    def score_chosen(self, part: Part, first: Tensor, second: Tensor, candidates: Tensor, chosen: Tensor) -> Tensor:
        """The rows `chosen` of `candidates`, [queries, k] indices, as the open part: [queries, k]."""
        queries = self._prepare(part, first, second, candidates)
        _check_indices("chosen", chosen, 2, len(first), len(candidates))
        return self._score_chosen(queries, candidates, chosen.long())

    def softmax_loss(
        self,
        part: Part,
        first: Tensor,
        second: Tensor,
        candidates: Tensor,
        answers: Tensor,
        negatives: int = 16,
        pool: int | None = None,
        hard_negatives: Tensor | None = None,
        *,
        suspects: Tensor | None = None,
    ) -> Tensor:
        """The cross-entropy of each query's answer among all `candidates`: [queries].

        Args:
            answers: [queries] indices into `candidates`.
            negatives: How many of the pool carry the gradient. They are drawn by their softmax probability, with
                importance weights. A `DotProductScorer` uses the whole pool instead.
            pool: With more candidates than this, each query is scored against a uniform sample of about this many.
            hard_negatives: [queries] or [queries, k] candidates that are likely to score high, such as the query's own
                entity. They are always scored, so that the sample cannot miss them.
            suspects: Another name for `hard_negatives`.
        """
        queries, count = self._prepare(part, first, second, candidates), len(candidates)
        _check_indices("answers", answers, 1, len(first), count)
        exact, hard = answers[:, None].long(), suspects if hard_negatives is None else hard_negatives
        if hard is not None:
            hard = hard[:, None] if hard.dim() == 1 else hard
            _check_indices("hard_negatives", hard, 2, len(first), count)
            exact = torch.cat([exact, hard.long()], 1)
        if negatives < 1 or (pool is not None and pool < 1):
            raise KgzooError(f"negatives and pool must each be at least 1, not {negatives} and {pool}.")
        scores, others = self._softmax_terms(queries, candidates, exact, min(pool or count, count), negatives)
        return torch.cat([scores.masked_fill(repeated(exact), -torch.inf), others], 1).logsumexp(1) - scores[:, 0]

    def cubed_norm(self, vectors: Tensor) -> Tensor:
        """Σ_d |x_d|³ of each row, which the N3 penalty weighs."""
        return vectors.abs().pow(3).sum(1)

    def parts(self, count: int) -> list[TripleScorer]:
        """Scorers for the `count` `pieces` of the vectors, whose mean score is this one's.

        They share this scorer's parameters. Training each on a loss of its own makes one model an ensemble.
        """
        member = copy.copy(self)
        member.channels = self.channels // count
        if not [*self.parameters(), *self.buffers()]:
            # Only a trial can tell whether a score is the mean of its pieces' scores.
            trial = torch.randn(3, 4, self.channels, generator=torch.Generator().manual_seed(0), device="cpu").double()
            pieces = zip(*(self.pieces(vectors, count) for vectors in trial), strict=True)
            if torch.stack([member.score(*piece) for piece in pieces]).mean(0).allclose(self.score(*trial)):
                return [member] * count
        if count > 1:
            raise KgzooError(f"{type(self).__name__}'s score does not split into {count} members. Set members to 1.")
        return [self]

    def pieces(self, vectors: Tensor, count: int) -> list[Tensor]:
        """What each of the `parts` reads of [rows, channels] vectors."""
        return [piece.contiguous() for piece in vectors.chunk(count, 1)]

    def usual_parts(self) -> int:
        return 1

    def require_divisible(self, parts: int) -> None:
        if self.channels % parts:
            raise KgzooError(f"members must divide the width, but they are {parts} and {self.channels}.")
        self.parts(parts)

    def _queries(self, part: Part, first: Tensor, second: Tensor) -> Any:
        """Whatever the three methods below need of the queries, with dropout applied: here, to the known entity."""
        if part == "head":
            return part, first, dropout(second, self.dropout, self.training)
        return part, dropout(first, self.dropout, self.training), second

    def _score_all(self, queries: Any, candidates: Candidates) -> Tensor:
        part, first, second = queries
        return self.score_matrix(part, first, second, candidates.vectors.to(first.dtype))

    def _score_chosen(self, queries: Any, candidates: Tensor, chosen: Tensor) -> Tensor:
        part, first, second = queries

        def of_queries(rows: slice) -> Tensor:
            return self._fill(part, first[rows], second[rows], embedding(chosen[rows], candidates).to(first.dtype))

        return in_chunks(len(chosen), chosen.size(1) * self.channels, chosen.device, of_queries)

    def _softmax_terms(
        self, queries: Any, candidates: Tensor, exact: Tensor, pool: int, negatives: int
    ) -> tuple[Tensor, Tensor]:
        """The scores of `exact`, and [queries, n] terms whose exponentials estimate those of all other candidates."""
        if len(candidates) <= _FEW_CANDIDATES or not len(exact):
            scores = self._score_all(queries, Candidates(candidates))
            return scores.gather(1, exact), scores.scatter(1, exact, -torch.inf)
        if type(self).score_matrix is TripleScorer.score_matrix:
            pool = min(pool, self.max_pool)
        part, first, second = queries
        drawn, log_weights = [], []
        # Each block has its own pool: one for all would give a few candidates a large gradient and the rest none.
        order = torch.randperm(len(candidates), device=exact.device)
        blocks = zip(*(rows.split(_QUERIES_A_POOL) for rows in (first, second, order.argsort()[exact])), strict=True)
        for index, (*known, positions) in enumerate(blocks):
            sample = order[(torch.arange(pool, device=order.device) + index * pool) % len(order)]
            with torch.no_grad():
                scores = self._score_all((part, *known), Candidates(candidates.index_select(0, sample)))
            columns, probabilities = _draw(scores.float(), (positions - index * pool) % len(order), negatives)
            drawn.append(sample[columns])
            log_weights.append(math.log(len(order) / pool / negatives) - probabilities.log())
        return self._weighted_terms(queries, candidates, exact, torch.cat(drawn), torch.cat(log_weights))

    def _weighted_terms(
        self, queries: Any, candidates: Tensor, exact: Tensor, drawn: Tensor, log_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`_softmax_terms` from importance samples."""
        scores = self._score_chosen(queries, candidates, torch.cat([exact, drawn], 1))
        own, sampled = scores.split([exact.size(1), drawn.size(1)], 1)
        return own, sampled + log_weight.masked_fill((drawn[:, :, None] == exact[:, None]).any(2), -torch.inf)

    def _fill(self, part: Part, first: Tensor, second: Tensor, candidates: Tensor) -> Tensor:
        """`score` with [queries or 1, k, channels] candidates as the open part."""
        triple = [first[:, None], second[:, None]]
        triple.insert(get_args(Part).index(part), candidates)
        scores = self.score(*triple)
        if scores.dim() != 2:
            raise KgzooError(f"{type(self).__name__}.score must reduce the last dimension and keep the others.")
        return scores.expand(len(first), candidates.size(1)).contiguous()

    def _prepare(self, part: Part, first: Tensor, second: Tensor, candidates: Tensor) -> Any:
        require_choice(Part, part=part)
        self._check_width(first, second, candidates)
        if first.dim() != 2 or first.shape != second.shape or candidates.dim() != 2:
            shapes = ", ".join(str(list(vectors.shape)) for vectors in (first, second, candidates))
            raise KgzooError(f"Expected two [queries, channels] tensors and [candidates, channels], not {shapes}.")
        # A score sums many small terms, which half precision would lose.
        first, second = (known.to(torch.promote_types(known.dtype, torch.float32)) for known in (first, second))
        return self._queries(part, first, second)

    def _check_width(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            if tensor.shape[-1:] != (self.channels,):
                raise KgzooError(f"This scorer takes vectors of width {self.channels}, not {list(tensor.shape)}.")

    def extra_repr(self) -> str:
        return str(self.channels)


def repeated(indices: Tensor) -> Tensor:
    """True where an index has stood earlier in its row."""
    return (indices[:, :, None] == indices[:, None]).tril_(-1).any(2)


def _draw(scores: Tensor, excluded: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` columns from each row's softmax, and their probabilities. `excluded` may name columns past the last."""
    last = scores.size(1) - 1
    probabilities = scores.scatter_add_(1, excluded.clamp(max=last), (excluded <= last) * -1e30).softmax(1)
    totals = probabilities.cumsum(1)
    # Evenly spaced from a random start, which varies less than independent draws.
    steps = torch.arange(1, count + 1, device=scores.device) - torch.rand_like(totals[:, :1])
    columns = torch.searchsorted(totals, steps / count * totals[:, -1:]).clamp_(max=last)
    return columns, probabilities.gather(1, columns)


@uncompiled
def _check_indices(name: str, indices: Tensor, dimensions: int, queries: int, candidates: int) -> None:
    if indices.dim() != dimensions or len(indices) != queries or indices.dtype not in (torch.int32, torch.int64):
        raise KgzooError(
            f"{name} must hold integers in {dimensions} dimensions, the first of length {queries}. "
            f"It is {indices.dtype} {list(indices.shape)}."
        )
    index_bound(name, indices, candidates, "candidates")
