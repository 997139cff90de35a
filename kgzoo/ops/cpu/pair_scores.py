"""The CPU kernels of `kgzoo.ops.pair_scores`. Widths are multiples of `LANES`.

In a backward kernel each task adds to gradients of its own, which lie along the first axis. Unsigned indices spare
numba's test for negative ones. `most` is the highest number of slots of a target, and `order` lists the pairs
by target.
"""

from typing import Any

import numpy as np
from numba import float32, uint64

from kgzoo.ops.cpu.launch import inlined, parallel, partition
from kgzoo.ops.cpu.scalar import tanh
from kgzoo.ops.cpu.simd import (
    accumulate,
    load,
    prefetch,
    splat,
    store,
    total,
)
from kgzoo.ops.dispatch import LANES

Array = np.ndarray
# Rows that have the same targets take each in turn, while its values are in the cache.
_ROWS_A_BLOCK = 32
_PAIRS_A_TASK = 256
_LOOK_AHEAD = 8


@inlined
def _weigh(first: int, count: int, relations: Array, counts: Array, powers: Array, user: int, weights: Array) -> Any:
    """Write the slots' weights, and return 1 over their sum."""
    whole = float32(count == 0)
    for slot in range(count):
        weights[slot] = counts[uint64(first + slot)] * powers[uint64(user), uint64(relations[uint64(first + slot)])]
        whole += weights[slot]
    return float32(1) / whole


@inlined
def _weighted_sum(first: int, count: int, sources: Array, weights: Array, values: Array, column: int) -> Any:
    lanes = splat(float32(0))
    for slot in range(count):
        lanes += splat(weights[slot]) * load(values, sources[uint64(first + slot)] * values.shape[1] + column)
    return lanes


@inlined
def _spread(
    first: int,
    count: int,
    sources: Array,
    relations: Array,
    counts: Array,
    user: int,
    weights: Array,
    scale: Any,
    values: Array,
    grad: Array,
    start: int,
    powers_grad: Array,
    values_grad: Array,
) -> None:
    """Pass on a mixture's gradient, which lies at the flat offset `start` of `grad`. Overwrites `weights`."""
    width, along_mean = values.shape[1], float32(0)
    for slot in range(count):
        offset, weight, lanes = sources[uint64(first + slot)] * width, scale * weights[slot], splat(float32(0))
        for column in range(0, width, LANES):
            part = load(grad, start + column)
            lanes += part * load(values, offset + column)
            accumulate(values_grad, offset + column, splat(weight) * part)
        weights[slot] = total(lanes)
        along_mean += weight * weights[slot]
    for slot in range(count):
        edge = uint64(first + slot)
        powers_grad[uint64(user), uint64(relations[edge])] += scale * counts[edge] * (weights[slot] - along_mean)


@inlined
def _fetch_row(table: Array, row: int) -> None:
    for column in range(0, table.shape[1], LANES):
        prefetch(table, row * table.shape[1] + column)


@inlined
def _fetch_slots(ptr: Array, sources: Array, added: Array, target: int, table: Array) -> None:
    for edge in range(ptr[target], ptr[target + 1]):
        _fetch_row(table, sources[edge])
    if len(added):
        _fetch_row(table, added[target])


@parallel
def mix_forward(
    thread: int,
    threads: int,
    ptr: Array,
    sources: Array,
    relations: Array,
    counts: Array,
    user_rows: Array,
    targets: Array,
    most: int,
    added: Array,
    order: Array,
    powers: Array,
    values: Array,
    out: Array,
) -> None:
    pairs, width, flat = len(out), out.shape[1], targets.ravel()
    for task in range(*partition(thread, threads, (pairs + _PAIRS_A_TASK - 1) // _PAIRS_A_TASK)):
        weights = np.empty(most, np.float32)
        for turn in range(task * _PAIRS_A_TASK, min((task + 1) * _PAIRS_A_TASK, pairs)):
            pair, ahead = order[turn], order[min(turn + _LOOK_AHEAD, pairs - 1)]
            _fetch_row(out, ahead)
            if flat[ahead] != flat[order[min(turn + _LOOK_AHEAD, pairs) - 1]]:
                _fetch_slots(ptr, sources, added, flat[ahead], values)
            user, target = user_rows[pair // targets.shape[1]], flat[pair]
            first, count = ptr[target], ptr[target + 1] - ptr[target]
            scale = splat(_weigh(first, count, relations, counts, powers, user, weights))
            for column in range(0, width, LANES):
                lanes = scale * _weighted_sum(first, count, sources, weights, values, column)
                if len(added):
                    lanes += load(values, added[target] * width + column)
                store(out, pair * width + column, lanes)


@parallel
def mix_backward(
    thread: int,
    threads: int,
    ptr: Array,
    sources: Array,
    relations: Array,
    counts: Array,
    user_rows: Array,
    targets: Array,
    most: int,
    added: Array,
    order: Array,
    powers: Array,
    values: Array,
    grad: Array,
    powers_grads: Array,
    values_grads: Array,
) -> None:
    pairs, width, flat, tasks = len(grad), grad.shape[1], targets.ravel(), len(values_grads)
    for task in range(*partition(thread, threads, tasks)):
        weights, powers_grad, values_grad = np.empty(most, np.float32), powers_grads[task], values_grads[task]
        for turn in range(pairs * task // tasks, pairs * (task + 1) // tasks):
            pair, ahead = order[turn], order[min(turn + _LOOK_AHEAD, pairs - 1)]
            _fetch_row(grad, ahead)
            if flat[ahead] != flat[order[min(turn + _LOOK_AHEAD, pairs) - 1]]:
                _fetch_slots(ptr, sources, added, flat[ahead], values)
                _fetch_slots(ptr, sources, added, flat[ahead], values_grad)
            user, target, start = user_rows[pair // targets.shape[1]], flat[pair], pair * width
            first, count = ptr[target], ptr[target + 1] - ptr[target]
            scale = _weigh(first, count, relations, counts, powers, user, weights)
            _spread(
                first,
                count,
                sources,
                relations,
                counts,
                user,
                weights,
                scale,
                values,
                grad,
                start,
                powers_grad,
                values_grad,
            )
            if len(added):
                for column in range(0, width, LANES):
                    accumulate(values_grad, added[target] * width + column, load(grad, start + column))


@parallel
def score_forward(
    thread: int,
    threads: int,
    ptr: Array,
    sources: Array,
    relations: Array,
    counts: Array,
    user_rows: Array,
    targets: Array,
    most: int,
    powers: Array,
    values: Array,
    own: Array,
    users: Array,
    scores: Array,
    squares: Array,
) -> None:
    rows, width = len(targets), users.shape[1]
    for block in range(*partition(thread, threads, (rows + _ROWS_A_BLOCK - 1) // _ROWS_A_BLOCK)):
        weights, inner = np.empty(most, np.float32), np.empty(width, np.float32)
        for place in range(targets.shape[1]):
            for row in range(block * _ROWS_A_BLOCK, min((block + 1) * _ROWS_A_BLOCK, rows)):
                user, target = user_rows[row], targets[row, place]
                first, count = ptr[target], ptr[target + 1] - ptr[target]
                scale = _weigh(first, count, relations, counts, powers, user, weights)
                for column in range(0, width, LANES):
                    lanes = splat(scale) * _weighted_sum(first, count, sources, weights, values, column)
                    store(inner, column, lanes + load(own, target * width + column))
                score = square = float32(0)
                for column in range(width):
                    out = tanh(inner[column])
                    score += out * users[uint64(user), column]
                    square += out * out
                scores[row, place] = score
                squares[row] += square


@parallel
def score_backward(
    thread: int,
    threads: int,
    ptr: Array,
    sources: Array,
    relations: Array,
    counts: Array,
    user_rows: Array,
    targets: Array,
    most: int,
    powers: Array,
    values: Array,
    own: Array,
    users: Array,
    scores_grad: Array,
    squares_grad: Array,
    powers_grads: Array,
    values_grads: Array,
    own_grads: Array,
    users_grads: Array,
) -> None:
    rows, width, tasks = len(targets), users.shape[1], len(users_grads)
    for task in range(*partition(thread, threads, tasks)):
        powers_grad, values_grad, own_grad = powers_grads[task], values_grads[task], own_grads[task]
        users_grad, stop = users_grads[task], rows * (task + 1) // tasks
        weights, inner = np.empty(most, np.float32), np.empty(width, np.float32)
        for start in range(rows * task // tasks, stop, _ROWS_A_BLOCK):
            for place in range(targets.shape[1]):
                for row in range(start, min(start + _ROWS_A_BLOCK, stop)):
                    user, target = user_rows[row], targets[row, place]
                    first, count = ptr[target], ptr[target + 1] - ptr[target]
                    scale = _weigh(first, count, relations, counts, powers, user, weights)
                    for column in range(0, width, LANES):
                        lanes = splat(scale) * _weighted_sum(first, count, sources, weights, values, column)
                        store(inner, column, lanes + load(own, target * width + column))
                    for column in range(width):
                        inner[column] = tanh(inner[column])
                    by_score, by_square = splat(scores_grad[row, place]), splat(float32(2) * squares_grad[row])
                    for column in range(0, width, LANES):
                        out = load(inner, column)
                        slope = splat(float32(1)) + splat(float32(-1)) * out * out
                        grad = slope * (by_score * load(users, user * width + column) + by_square * out)
                        store(inner, column, grad)
                        accumulate(own_grad, target * width + column, grad)
                        accumulate(users_grad, user * width + column, by_score * out)
                    _spread(
                        first,
                        count,
                        sources,
                        relations,
                        counts,
                        user,
                        weights,
                        scale,
                        values,
                        inner,
                        0,
                        powers_grad,
                        values_grad,
                    )
