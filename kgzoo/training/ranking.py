"""The batches and losses of recommenders."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from kgzoo.checks import require_choice, require_not_negative, require_positive
from kgzoo.evaluation.base import ALONE, Processes
from kgzoo.evaluation.recommendation import EvaluationSettings
from kgzoo.nn.networks import InteractionGraph, Query, Vectors
from kgzoo.nn.sampling import NegativeSampler
from kgzoo.ops.adjacency import Adjacency, distinct, inverse_permutation, offsets
from kgzoo.ops.softmax_loss import picked_loss, softmax_loss
from kgzoo.ops.sparse import pair_dots
from kgzoo.ops.unit_rows import unit_rows
from kgzoo.training.candidate_blocks import CandidateBlocks
from kgzoo.training.stage import Losses, Network, shuffled

Loss = Literal["softmax", "bpr", "bce"]


@dataclass(frozen=True)
class RankingSettings(EvaluationSettings):
    """How a recommender is trained.

    Args:
        loss: `softmax` over the items, `bpr` against one sampled item, or `bce`, the cross-entropy of a sigmoid. `bce`
            uses the rows labelled 0 if there are any, and else samples one for each positive.
        epochs: The most epochs to train.
        lr: Adam's learning rate.
        lr_decay: Lower the rate along half a cosine.
        batch_size: Interactions a step, over all processes. By default it follows the size of the data.
        l2: Weight of the L2 penalty on the embeddings that a batch uses.
        weight_decay: AdamW's decoupled weight decay.
        negatives: The softmax uses all items up to this many, and else a new sample of this many each step.
        user_balance: Each row is weighted by its user's number of rows to the power of minus this. With 0 all rows
            count alike, and with 1 all users do, as they do in the metrics.
        patience: Validations without a gain that stop training.
        check_every: Epochs between validations.
    """

    loss: Loss = "softmax"
    epochs: int = 30
    lr: float = 0.05
    lr_decay: bool = True
    batch_size: int | None = None
    l2: float = 0.0
    weight_decay: float = 0.6
    negatives: int = 4096
    user_balance: float = 0.7
    patience: int = 15
    check_every: int = 1
    betas = (0.9, 0.999)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(Loss, loss=self.loss)
        require_positive(epochs=self.epochs, lr=self.lr, batch_size=self.batch_size, negatives=self.negatives)
        require_positive(patience=self.patience, check_every=self.check_every)
        require_not_negative(l2=self.l2, weight_decay=self.weight_decay, user_balance=self.user_balance)


def usual_temperature(items: int) -> float:
    return 1.07 / math.log(max(items, 100))


class TrainingRows:
    """A graph's interactions and then its rejections, with what sampling negatives for them takes.

    An item that nobody chose or rejected is no negative, since nothing says that users passed it over.
    """

    def __init__(self, graph: InteractionGraph) -> None:
        self.pairs = torch.cat([graph.interactions, graph.rejections])
        self.warm_items, users = graph.is_warm.nonzero().flatten(), graph.interactions[:, 0]
        among_warm = (graph.is_warm.cumsum(0) - 1)[graph.interactions[:, 1]]
        self.sampler = NegativeSampler(users, among_warm, graph.num_users, len(self.warm_items))
        self.histories, _ = Adjacency.sort(among_warm, users, len(self.warm_items), graph.num_users)

    def negatives(self, users: Tensor) -> tuple[Tensor, Tensor]:
        """An item that each user has not chosen, and whether there is one."""
        drawn, possible = self.sampler(users)
        return self.warm_items[drawn], possible

    def candidates(self, users: Tensor, most: int) -> tuple[Tensor, Adjacency]:
        """The items of a step's softmax, and which of them each user has chosen, since those are no negatives."""
        histories = self.histories if len(users) == self.histories.num_targets else self.histories.select(users)
        if len(self.warm_items) <= most:
            return self.warm_items, histories
        order = torch.randperm(len(self.warm_items), device=users.device)
        positions = inverse_permutation(order).index_select(0, histories.sources)
        drawn = positions < most
        return self.warm_items[order[:most]], Adjacency(offsets(drawn)[histories.ptr], positions[drawn], most)


class _Batch(NamedTuple):
    users: Tensor
    """The distinct users, in rising order."""
    user_of_row: Tensor
    """[rows], positions in `users`."""
    items: Tensor
    """[rows, n]. The first column is the row's own item, and any second one a sampled negative."""
    softmax: tuple[Tensor, Adjacency] | None
    """The softmax's candidates, and for each user the positions of those that they have chosen."""


class _Scored(NamedTuple):
    pairs: Tensor
    squares: Tensor
    """The sum of squares that `l2` weighs."""
    softmax_loss: Callable[[Tensor, Tensor], Tensor] | None
    """Takes each row's own score and its weight."""


@dataclass(frozen=True)
class _Ranking:
    settings: RankingSettings

    def batches(self, graph: InteractionGraph, generator: torch.Generator) -> Sequence[Tensor]:
        """A step passes over the graph whatever its batch, so by default an epoch has few steps at any size."""
        count = len(graph.interactions) + len(graph.rejections)
        return shuffled(count, self.settings.batch_size or min(math.ceil(count / 4), 2**18), generator)

    def loss(self, network: Network, graph: InteractionGraph, rows: Tensor, processes: Processes = ALONE) -> Losses:
        settings, training, positives = self.settings, graph.once(TrainingRows), len(graph.interactions)
        hidden, share = rows[rows < positives] if len(graph.rejections) else rows, 1.0
        if 1 < processes.size <= len(rows):  # Divided by user, since each user costs a softmax.
            own = rows[training.pairs[rows, 0].argsort(stable=True)].tensor_split(processes.size)[processes.rank]
            rows, share = own, len(own) * processes.size / len(rows)
        users, items = training.pairs.index_select(0, rows).T.contiguous()
        batch = _Batch(*distinct(users, graph.num_users), items[:, None], None)
        if settings.loss == "softmax":
            batch = batch._replace(softmax=training.candidates(batch.users, settings.negatives))
        elif not len(graph.rejections):
            negatives, possible = training.negatives(users)
            batch = batch._replace(items=torch.stack([items, negatives], 1))
        scored = self._score(network, graph.hiding(hidden), batch)
        own, *others = scored.pairs.float().unbind(1)
        weights = graph.once(_row_weights, settings.user_balance).index_select(0, rows) / len(rows)
        if scored.softmax_loss is not None and batch.softmax is not None:
            # A sample of the items estimates the whole sum.
            loss = scored.softmax_loss(own - math.log(len(training.warm_items) / len(batch.softmax[0])), weights)
        elif not others:
            loss = binary_cross_entropy_with_logits(own, (rows < positives).float(), weights, reduction="sum")
        elif settings.loss == "bpr":
            loss = (softplus(others[0] - own) * possible * weights).sum()
        else:
            loss = ((softplus(-own) + softplus(others[0]) * possible) / 2 * weights).sum()
        penalty = {"l2": settings.l2 * scored.squares / (2 * len(rows)) * share} if settings.l2 else {}
        return {"ranking": loss * share} | penalty

    def _score(self, network: Network, graph: InteractionGraph, batch: _Batch) -> _Scored:
        raise NotImplementedError


@dataclass(frozen=True)
class VectorRanking(_Ranking):
    """For a network that answers with `Vectors`. With a `temperature`, a score is their cosine divided by it."""

    temperature: float | None

    def scaled(self, vectors: Vectors) -> Vectors:
        if self.temperature is None:
            return vectors
        return Vectors(unit_rows(vectors.users) / self.temperature, unit_rows(vectors.items))

    def _score(self, network: Network, graph: InteractionGraph, batch: _Batch) -> _Scored:
        own = batch.items.flatten()
        items, positions = distinct(torch.cat([own, *(batch.softmax or ())[:1]]), graph.num_items)
        own, shared = positions[: len(own)], positions[len(own) :]
        raw = network(graph, Query(batch.users, items))
        users, items = self.scaled(raw)
        pairs = pair_dots(users, batch.user_of_row.repeat_interleave(batch.items.size(1)), items, own)
        squares = users.new_zeros(())
        if self.settings.l2:
            squares = _squares(raw.users, batch.user_of_row) + _squares(raw.items, own)
        softmax = batch.softmax and partial(
            softmax_loss, users, items.index_select(0, shared), batch.softmax[1], batch.user_of_row
        )
        return _Scored(pairs.view(batch.items.shape), squares, softmax)


@dataclass(frozen=True)
class PairRanking(_Ranking):
    """For a network that answers with `Scores`.

    Attributes:
        negatives_per_user: Each user's softmax sees this many of a step's candidates.
        encode: Does the network's work that is the same for all queries of a step.
        parameters: Gives what the L2 penalty weighs if the network answers with no squares, or with `penalise_all`.
    """

    negatives_per_user: int
    encode: Callable[[InteractionGraph], Any]
    parameters: Callable[[], Iterable[Tensor]]
    penalise_all: bool = False

    def _score(self, network: Network, graph: InteractionGraph, batch: _Batch) -> _Scored:
        encoded, softmax = self.encode(graph), None
        if batch.softmax is not None:
            blocks = CandidateBlocks(batch.softmax[1], self.negatives_per_user)
            scores = network(encoded, Query(batch.users[blocks.users], batch.softmax[0].take(blocks.candidates))).pairs
            softmax = partial(picked_loss, blocks.log_totals(scores), batch.user_of_row)
        pairs, squares = network(encoded, Query(batch.users.index_select(0, batch.user_of_row), batch.items))
        if self.settings.l2 and (squares is None or self.penalise_all):
            squares = len(pairs) * torch.stack([value.square().sum() for value in self.parameters()])
        return _Scored(pairs, pairs.new_zeros(()) if squares is None else squares.sum(), softmax)


def _row_weights(graph: InteractionGraph, user_balance: float) -> Tensor:
    users = graph.once(TrainingRows).pairs[:, 0]
    weights = users.bincount()[users].float() ** -user_balance
    return weights / weights.mean()


def _squares(vectors: Tensor, rows: Tensor) -> Tensor:
    return vectors.square().sum(1).index_select(0, rows).sum()
