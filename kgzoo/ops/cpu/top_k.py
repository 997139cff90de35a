"""Masking, checking and ranking scores in one pass."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import float32, uint64
from numba.extending import register_jitable

from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.cpu.simd import above, first_lane, load, splat, total
from kgzoo.ops.dispatch import LANES

LOWEST = float(np.finfo(np.float32).min)


def best_columns(blocks: Iterable[Any], rows: int, masked: tuple[np.ndarray, ...], k: int) -> tuple[np.ndarray, ...]:
    """The columns and scores of `kgzoo.predictors.ranking.top_k`, as [rows, k]. The column -1 fills a short list.

    Also returns a number for each row that is finite only if all its scores are.
    """
    values, columns = np.full((rows, k), LOWEST, np.float32), np.full((rows, k), -1)
    ptr, faults, first = np.searchsorted(masked[0], np.arange(rows + 1)), np.zeros(rows, np.float32), 0
    for block in blocks:
        merge_best(block.contiguous(), first, ptr, masked[1], (values, columns, faults))
        first += block.size(1)
    return columns, values, faults


@parallel
def merge_best(thread: int, threads: int, scores: Any, first: int, ptr: Any, masked: Any, lists: Any) -> None:
    """Merge `scores`, whose columns count from `first`, into each row's falling list of `values` and `columns`.

    Row i leaves out the columns masked[ptr[i]:ptr[i + 1]]. faults[i] turns NaN if one of its scores is not finite.
    """
    values, columns, faults = lists
    for row in range(*partition(thread, threads, len(scores))):
        faults[row] += _merge(scores[row], first, masked, ptr[row], ptr[row + 1], values[row], columns[row])


@register_jitable
def _merge(scores: Any, first: int, masked: Any, start: int, stop: int, values: Any, columns: Any) -> Any:
    fault, faults, zeros = float32(0), splat(0.0), splat(0.0)
    for entry in range(start, stop):
        column = uint64(masked[entry] - first)
        if column < uint64(len(scores)):
            fault += scores[column] * float32(0)
            scores[column] = LOWEST
    whole, bar = len(scores) // LANES * LANES, values[-1]
    for at in range(0, whole, LANES):
        lanes = load(scores, at)
        faults += lanes * zeros
        better = above(lanes, splat(bar))
        while better:
            column = at + first_lane(better)
            bar = _insert(scores[uint64(column)], first + column, values, columns)
            better &= better - np.uint16(1)
    for column in range(whole, len(scores)):
        fault += scores[column] * float32(0)
        _insert(scores[column], first + column, values, columns)
    return fault + total(faults)


@inlined
def _insert(score: Any, column: int, values: Any, columns: Any) -> Any:
    """Returns the list's last value, which a later score has to beat."""
    last = position = len(values) - 1
    if score > values[uint64(last)]:
        while position and score > values[uint64(position - 1)]:
            values[uint64(position)], columns[uint64(position)] = (
                values[uint64(position - 1)],
                columns[uint64(position - 1)],
            )
            position -= 1
        values[uint64(position)], columns[uint64(position)] = score, column
    return values[uint64(last)]
