"""Filtered ranks in which ties get their mean rank, and the figures made from them."""

import numpy as np
import torch
from torch import Tensor

from kgzoo.predictors.ranking import require_finite

HITS_AT = (1, 3, 10)


def filtered_ranks(scores: Tensor, answers: Tensor, known: tuple[Tensor, Tensor]) -> Tensor:
    """The rank of each row's answer, from 1, among the columns that are not `known` to be true as well.

    Args:
        scores: [queries, candidates], higher for likelier ones. It is overwritten.
        answers: [queries] columns.
        known: The (rows, columns) to leave out. They may include the answers.
    """
    require_finite(scores)
    own = scores.gather(1, answers[:, None])
    scores[known] = -torch.inf
    scores.scatter_(1, answers[:, None], -torch.inf)
    # A higher score counts 1, a tie ½ and a lower one 0. Float32 adds whole numbers exactly up to 2²⁴.
    signs = scores.sub_(own).sign_().sum(1, dtype=torch.float32 if scores.size(1) <= 2**24 else torch.float64)
    return 1 + (signs.double() + scores.size(1)) / 2


def rank_metrics(ranks: np.ndarray, candidates: int) -> dict[str, float]:
    """MRR, mean rank and Hits@k. An infinite rank is a miss, and in the mean rank it follows all `candidates`."""
    return {
        "mrr": float((1 / ranks).mean()),
        "mean_rank": float(np.minimum(ranks, candidates + 1).mean()),
        **{f"hits@{k}": float((ranks <= k).mean()) for k in HITS_AT},
    }
