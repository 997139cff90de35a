"""Filtered ranks in which ties get their mean rank, and the figures made from them."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from kgzoo.predictors.base import Array
from kgzoo.predictors.ranking import Cells, require_finite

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


class SparseRanks:
    """`filtered_ranks` for rows of scores that differ from a `common` one in few cells. Those cells are all the work.

    `fits` marks the candidates that are ranked at all.
    """

    def __init__(self, common: np.ndarray, fits: np.ndarray | None = None) -> None:
        require_finite(common)
        self.fits = np.ones(len(common), bool) if fits is None else fits
        self.common = np.where(self.fits, common, -np.inf)
        self.rising = np.sort(self.common)

    def __call__(self, own: Iterable[np.ndarray], answers: np.ndarray, known: Cells) -> np.ndarray:
        """`own` has the row, the column and the score of each cell that differs."""
        (rows, columns, scores), size, count = own, len(self.common), len(answers)
        require_finite(np.append(scores, 0))
        listed = np.arange(count) * size + answers, known[0] * size + known[1], rows * size + columns
        keys, cells = np.unique(np.concatenate(listed), return_inverse=True)
        (owners, candidates), (asked, left_out, changed) = (
            np.divmod(keys, size),
            np.split(cells, [count, count + len(known[0])]),
        )
        before, after = self.common[candidates], self.common[candidates]
        after[changed] = np.where(self.fits[columns], scores, -np.inf)
        bar = np.nan_to_num(after[asked])
        after[asked] = after[left_out] = -np.inf
        signs = size - self.rising.searchsorted(bar) - self.rising.searchsorted(bar, "right")
        signs = signs + np.bincount(owners, np.sign(after - bar[owners]) - np.sign(before - bar[owners]), count)
        return np.where(self.fits[answers], 1 + (signs + size) / 2, np.inf)


def rank_metrics(ranks: np.ndarray, candidates: int) -> dict[str, float]:
    """MRR, mean rank and Hits@k. An infinite rank is a miss, and in the mean rank it follows all `candidates`."""
    return {
        "mrr": float((1 / ranks).mean()),
        "mean_rank": float(np.minimum(ranks, candidates + 1).mean()),
        **{f"hits@{k}": float((ranks <= k).mean()) for k in HITS_AT},
    }
