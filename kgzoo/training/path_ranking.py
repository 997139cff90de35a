"""The batches and the loss of the network that ranks items by their paths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from kgzoo.checks import require_not_negative, require_positive
from kgzoo.evaluation.base import ALONE, Processes
from kgzoo.evaluation.recommendation import EvaluationSettings
from kgzoo.nn.ranker.histories import EventGraph
from kgzoo.nn.ranker.network import RankerNetwork
from kgzoo.nn.ranker.queries import Users
from kgzoo.ops.adjacency import Adjacency, sorted_set, starts_in
from kgzoo.ops.frontier import positions
from kgzoo.ops.paths import sum_at
from kgzoo.training.folds import Fold
from kgzoo.training.stage import Losses

_SURE, _SAMPLED = 20, 8
_MISSED = 0.1
"""The weight of an answer that was not proposed. Those teach the order far down a list."""
_LIST = 20
_FEWEST_USERS, _MOST_USERS = 2048, 20_480


@dataclass(frozen=True)
class RankerSettings(EvaluationSettings):
    """How the paths are trained.

    Args:
        epochs: The most epochs to train.
        steps: Batches in an epoch. By default an epoch has as many users as the data, within 2,048 and 20,480.
        batch_size: Users a step, over all processes. By default 64 for each of up to four, and 128 on large data.
        lr: Adam's learning rate.
        lr_decay: Lower the rate along half a cosine.
        weight_decay: AdamW's decoupled weight decay, on the relations and on the network that gives the score.
        patience: Validations without a gain that stop training.
        check_every: Epochs between validations.
    """

    epochs: int = 8
    steps: int | None = None
    batch_size: int | None = None
    lr: float = 0.01
    lr_decay: bool = True
    weight_decay: float = 0.3
    patience: int = 4
    check_every: int = 4
    betas = (0.9, 0.99)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(epochs=self.epochs, steps=self.steps, batch_size=self.batch_size, lr=self.lr)
        require_positive(patience=self.patience, check_every=self.check_every)
        require_not_negative(weight_decay=self.weight_decay)


@dataclass(frozen=True)
class FoldRanking:
    """A batch is a fold's number and some of its users. The loss takes the folds' graphs from `graph.fold(number)`."""

    settings: RankerSettings
    network: RankerNetwork
    folds_of: Callable[[EventGraph], list[Fold]]
    processes: Processes = ALONE

    def batches(self, graph: EventGraph, generator: torch.Generator) -> Sequence[tuple[int, Fold, Tensor]]:
        folds, settings = self.folds_of(graph), self.settings
        users = min(max(graph.num_users, _FEWEST_USERS), _MOST_USERS)
        size = settings.batch_size or self.processes.batch(64 if users < _MOST_USERS / 2 else 128)
        steps, turns = settings.steps or users // size, [n for n, fold in enumerate(folds) if len(fold.users)]
        random: dict[str, Any] = {"generator": generator, "device": graph.device}
        first = int(torch.randint(max(1, len(turns)), (), **random))
        numbers = [turns[(first + step) % len(turns)] for step in range(steps if turns else 0)]
        return [(n, folds[n], torch.randperm(len(folds[n].users), **random)[:size]) for n in numbers]

    def loss(self, _model: Any, graph: Any, rows: tuple[int, Fold, Tensor], processes: Processes = ALONE) -> Losses:
        (number, fold, users_of_fold), network = rows, self.network
        own, graph = users_of_fold[processes.rank % len(users_of_fold) :: processes.size], graph.fold(number)
        users, answers = Users.of(graph, fold.users[own], network.is_dated), fold.answers.select(own)
        walk = network.walk(graph, users)
        items, negatives, is_answer, is_proposed = _sample(walk.proposals, answers, users.excluded)
        evidence = network.evidence(graph, walk, items)
        ideal = (1 / torch.arange(2, _LIST + 2, device=graph.device).log2()).cumsum(0)
        worth = (1 / ideal[answers.degrees.clamp(max=_LIST) - 1])[items.targets] * is_answer
        positives = worth / worth.sum() * torch.where(is_proposed, 1.0, _MISSED)
        scores = {
            "ranking": network.score(graph, users, items, evidence),
            "proposal": network.proposal_scores(graph, items, evidence),
        }
        answered = positives.nonzero().flatten()
        return {name: _softmax_loss(each, items, answered, positives, negatives) for name, each in scores.items()}


def _sample(proposals: Adjacency, answers: Adjacency, excluded: Adjacency | None) -> tuple[Any, ...]:
    """The answers, the first proposals, and samples of the later ones and of all items.

    Also how many wrong items each stands for, and whether it is an answer, and a proposal.
    """
    size, count, device = proposals.num_sources, proposals.num_targets, proposals.ptr.device
    proposed, wanted = (rows.targets * size + rows.sources for rows in (proposals, answers))
    ranks = torch.arange(len(proposed), device=device) - proposals.ptr[proposals.targets]
    chances = (_SURE / (ranks + 1)).clamp(max=1)
    is_kept = torch.rand(len(chances), device=device) < chances
    others = torch.arange(count, device=device)[:, None] * size + torch.randint(size, (count, _SAMPLED), device=device)
    is_free = positions(proposed, others := others.flatten()) < 0
    if excluded is not None:
        is_free &= positions(excluded.targets * size + excluded.sources, others) < 0
    keys = sorted_set(torch.cat([wanted, torch.cat([proposed, others])[torch.cat([is_kept, is_free])]]))
    items = Adjacency(starts_in(keys // size, count), keys % size, size)
    found, is_answer = positions(proposed, keys), positions(wanted, keys) >= 0
    stands_for = pad(1 / chances, (0, 1), value=_MISSED * max(1, size / _SAMPLED))[found]
    return items, stands_for * ~is_answer, is_answer, found >= 0


def _softmax_loss(scores: Tensor, items: Adjacency, rows: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The answers' `rows`, each against its user's wrong items. The two vectors weigh each entry as either."""
    owners, scores = items.targets, scores.to(positives.dtype if scores.itemsize < 4 else scores.dtype)
    top = scores.new_zeros(items.num_targets).scatter_reduce_(0, owners, scores.detach(), "amax", include_self=False)
    totals = sum_at((scores - top.gather(0, owners)).exp() * negatives, owners, len(top)).add(1e-12).log() + top
    return (softplus(totals.gather(0, owners[rows]) - scores.gather(0, rows)) * positives[rows]).sum()
