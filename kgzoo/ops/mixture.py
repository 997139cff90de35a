"""KGCN's layer for (user, target) pairs: a mean of the target's values, weighted by the user's logits."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kgzoo.ops.adjacency import Adjacency
from kgzoo.ops.chunks import in_chunks
from kgzoo.ops.dispatch import find_kernel
from kgzoo.ops.sparse import aggregate, edge_softmax
from kgzoo.ops.tanh import tanh

# exp underflows near -87. Within this range of logits, the kernel's one exp for each (user, relation) is exact.
_SAFE_LOGIT_RANGE = 60


class Mixture(NamedTuple):
    """For a user's logits and the target v: own[v] + Σ softmax(logits[relation] + log count) values[source].

    The sum is over the edges into v. `relations` and `counts` have an entry for each edge.
    """

    edges: Adjacency
    relations: Tensor
    counts: Tensor
    values: Tensor
    own: Tensor


def mix(mixture: Mixture, logits: Tensor, user_rows: Tensor, targets: Tensor) -> Tensor:
    """The mixture [pairs, width] of `targets[i]` under `logits[user_rows[i]]`. Shapes: logits [users, relations]."""
    ptr, edges = mixture.edges.edges_into(targets)
    pairs = Adjacency(ptr, mixture.edges.sources.index_select(0, edges), len(mixture.values))
    cells = user_rows.index_select(0, pairs.targets) * logits.size(1) + mixture.relations.index_select(0, edges)
    weights = edge_softmax(pairs, logits.flatten().index_select(0, cells) + mixture.counts.index_select(0, edges).log())
    return mixture.own.index_select(0, targets) + aggregate(pairs, weights, mixture.values).to(mixture.own.dtype)


def mixture_scores(
    mixture: Mixture,
    logits: Tensor,
    activate: Callable[[Tensor], Tensor],
    users: Tensor,
    user_rows: Tensor,
    targets: Tensor,
) -> tuple[Tensor, Tensor]:
    """`scores_and_squares` of the activated mixtures. No logit is above 0, and the indices must be in range."""
    tensors, size = (logits, users, mixture.values, mixture.own), targets.numel() * users.size(1)
    suits = activate is tanh and users.size(1) == mixture.own.size(1) and targets.numel()
    if suits and (kernel := find_kernel("mixture", size, *tensors)) and logits.min() > -_SAFE_LOGIT_RANGE:
        return kernel.mixture_scores(mixture, logits.exp(), users, user_rows, targets)
    return scores_and_squares(lambda *pairs: activate(mix(mixture, logits, *pairs)), users, user_rows, targets)


def scores_and_squares(
    outputs: Callable[[Tensor, Tensor], Tensor], users: Tensor, user_rows: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """uᵀ output for u = `users[user_rows[i]]` at each of `targets[i]`, and each row's sum of squares of the outputs.

    `outputs(user_rows, targets)` gives a vector for each pair. It gets a bounded number of rows at a time.
    """

    def score(some: slice) -> Tensor:
        rows, chosen = user_rows[some], targets[some]
        vectors = outputs(rows.repeat_interleave(chosen.size(1)), chosen.flatten()).unflatten(0, chosen.shape)
        scores = (vectors * users.index_select(0, rows)[:, None]).sum(2)
        return torch.cat([scores, vectors.square().sum((1, 2))[:, None]], 1)

    both = in_chunks(len(targets), targets.size(1) * users.size(1), users.device, score)
    return both[:, :-1], both[:, -1]
