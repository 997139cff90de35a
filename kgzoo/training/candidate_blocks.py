"""A sampled softmax for networks that pay for each (user, item) pair."""

import math

import torch
from torch import Tensor

from kgzoo.ops import Adjacency
from kgzoo.ops.adjacency import inverse_permutation
from kgzoo.ops.softmax import EXCLUDED


class CandidateBlocks:
    """Splits a step's candidates into equal blocks at random, and scores each user against one block.

    One small sample for all users would cost the same, but would leave most items without a gradient in a step.

    Args:
        excluded: For each user, the candidates that are no negatives.
        per_user: The most candidates in a block.

    Attributes:
        users: The users, with those of one block next to each other.
        candidates: [users, block size], the positions of the candidates for each of `users`.
    """

    def __init__(self, excluded: Adjacency, per_user: int) -> None:
        num_users, self.num_candidates, device = excluded.num_targets, excluded.num_sources, excluded.ptr.device
        count = math.ceil(self.num_candidates / per_user)
        size = self.num_candidates // count
        order, self.users = torch.randperm(self.num_candidates, device=device), torch.randperm(num_users, device=device)
        self._rows = inverse_permutation(self.users)
        block_of = self._rows * min(num_users, count) // num_users
        self.candidates = order[: count * size].view(count, size).index_select(0, block_of.index_select(0, self.users))
        positions = inverse_permutation(order).index_select(0, excluded.sources)
        in_block = positions // size == block_of.index_select(0, excluded.targets)
        self._excluded_cells = excluded.targets[in_block] * size + positions[in_block] % size

    def log_totals(self, scores: Tensor) -> Tensor:
        """Estimate each user's log Σ exp over all candidates, from the scores of `candidates`."""
        cells = scores.index_select(0, self._rows).flatten().index_fill(0, self._excluded_cells, EXCLUDED)
        return cells.view_as(scores).logsumexp(1) + math.log(self.num_candidates / scores.size(1))
