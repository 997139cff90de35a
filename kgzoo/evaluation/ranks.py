"""Filtered ranks in which ties get their mean rank, and the figures made from them."""

import numpy as np
import torch
from torch import Tensor

from kgzoo.predictors.base import Array
from kgzoo.predictors.ranking import require_finite

HITS_AT = (1, 3, 10)


def filtered_ranks(scores: Tensor, answers: Array, known: tuple[Array, Array], fits: Array = None) -> Tensor:
    """The rank of each row's answer, from 1, among the columns that are not `known` to be true as well.

    Args:
        scores: [queries, candidates], higher for likelier ones. It is overwritten.
        answers: [queries] columns.
        known: The (rows, columns) to leave out. They may include the answers.
        fits: [queries, candidates], true for those that are ranked at all. Any other answer has an infinite rank.
    """
    require_finite(scores)
    answers, rows, columns = (torch.as_tensor(part, device=scores.device) for part in (answers, *known))
    own = scores.gather(1, answers[:, None])
    if fits is not None:
        fits = torch.as_tensor(fits, device=scores.device)
        scores.masked_fill_(~fits, -torch.inf)
    scores[rows, columns] = -torch.inf
    scores.scatter_(1, answers[:, None], -torch.inf)
    # A higher score counts 1, a tie ½ and a lower one 0. Float32 adds whole numbers exactly up to 2²⁴.
    signs = scores.sub_(own).sign_().sum(1, dtype=torch.float32 if scores.size(1) <= 2**24 else torch.float64)
    ranks = 1 + (signs.double() + scores.size(1)) / 2
    return ranks if fits is None else ranks.masked_fill_(~fits.gather(1, answers[:, None])[:, 0], torch.inf)


def rank_metrics(ranks: np.ndarray, candidates: int) -> dict[str, float]:
    """MRR, mean rank and Hits@k. An infinite rank is a miss, and in the mean rank it follows all `candidates`."""
    return {
        "mrr": float((1 / ranks).mean()),
        "mean_rank": float(np.minimum(ranks, candidates + 1).mean()),
        **{f"hits@{k}": float((ranks <= k).mean()) for k in HITS_AT},
    }
