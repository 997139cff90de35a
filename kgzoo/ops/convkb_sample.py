"""Negatives drawn from nearly ConvKB's own softmax over all candidates, at a cost that ignores the filter count.

With each coordinate of the candidates rounded to 16 levels, a query's score is a sum of lookups in one small table per
coordinate. Those scores only propose. The importance weights that come with the draws make Σ weight · exp(score) an
unbiased estimate of the exact softmax denominator, so a few dozen exact scores stand for all of them.
"""

import math

import torch
from torch import Tensor

from kgzoo.ops.chunks import chunk_size, in_chunks
from kgzoo.ops.convkb import Queries
from kgzoo.ops.dispatch import find_kernel

LEVELS = 16
_LEVELS_PER_DEVIATION = 2.8


@torch.no_grad()
def sample_negatives(queries: Queries, candidates: Tensor, excluded: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` candidates for each query and their log importance weights, both [queries, count].

    `excluded` holds one candidate a query that is never drawn, or -1. A weight is -inf where nothing else is left.
    """
    # A query's draws are evenly spaced from one random offset, which has less variance than independent draws.
    offsets = torch.rand(len(queries.first), device=candidates.device)
    if kernel := find_kernel("convkb_sample", len(offsets) * len(candidates), *queries, candidates):
        return kernel.sample_negatives(queries, candidates, excluded, count, offsets)
    # The lookups as a product with one-hot codes.
    levels, codes = quantise(candidates)
    each_code, draws = torch.arange(LEVELS, device=codes.device), torch.arange(count, device=codes.device)
    chosen, log_weight = [], []
    chunk = chunk_size(max(len(candidates), LEVELS * queries.weight.numel()), codes.device)
    for start in range(0, max(1, len(offsets)), chunk):
        rows = slice(start, start + chunk)
        tables = queries.rows(rows).dense_scores(levels.T[None]).transpose(1, 2).flatten(1)

        def look_up(part: slice, tables: Tensor = tables) -> Tensor:
            return tables @ (codes[part, :, None] == each_code).flatten(1).to(tables.dtype).T

        scores = in_chunks(len(codes), levels.numel(), codes.device, look_up, dim=1).float()
        mask = excluded[rows, None] == torch.arange(len(candidates), device=codes.device)
        mass = scores.masked_fill(mask, -math.inf).softmax(1).nan_to_num().clamp(min=1e-18).masked_fill(mask, 0)
        running = mass.cumsum(1)
        points = ((offsets[rows, None] + draws) / count * running[:, -1:]).contiguous()
        drawn = torch.searchsorted(running, points, right=True).clamp(max=len(candidates) - 1)
        drawn_mass = mass.gather(1, drawn)
        chosen.append(drawn)
        log_weight.append(torch.where(drawn_mass > 0, (running[:, -1:] / (count * drawn_mass)).log(), -math.inf))
    return torch.cat(chosen), torch.cat(log_weight)


def quantise(candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Each coordinate's evenly spaced levels, [width, LEVELS], and each candidate's nearest ones as bytes."""
    some = candidates[:: max(1, len(candidates) // 512)]
    mean = some.mean(0)
    step = (some - mean).square().mean(0).sqrt().clamp(min=1e-6) / _LEVELS_PER_DEVIATION
    lowest = mean - step * (LEVELS - 1) / 2
    codes = torch.addcdiv(0.5 - lowest / step, candidates, step).nan_to_num_().clamp_(0, LEVELS - 1).to(torch.uint8)
    return lowest[:, None] + step[:, None] * torch.arange(LEVELS, device=step.device), codes
