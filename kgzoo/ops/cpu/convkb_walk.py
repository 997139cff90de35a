"""Exact ConvKB scores of every candidate, in O(width · (candidates + filters · log candidates)) a query.

For a fixed query the score is a sum over coordinates of a piecewise-linear function of the candidate's value, with one
breakpoint per filter. So each coordinate of the candidates is sorted once, and a query walks it segment by segment.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgzoo.ops.convkb import Queries
from kgzoo.ops.convkb_rank import Candidates
from kgzoo.ops.cpu.buffers import aligned_zeros
from kgzoo.ops.cpu.launch import parallel, partition
from kgzoo.ops.cpu.simd import accumulate, load, prefetch, splat
from kgzoo.ops.dispatch import LANES

# Queries that walk together, one in each lane.
_GROUP = 64
# Small tiles of candidates keep their sums in cache, but each tile pays for all breakpoints again.
_TILE_A_FILTER = 512
_AHEAD = 12


def score_all(queries: Queries, candidates: Candidates) -> Tensor:
    size, vectors = _TILE_A_FILTER * max(4, len(queries.filters)), candidates.vectors.detach()
    if size not in candidates.sorted_tiles:
        tiles = vectors.tensor_split(max(1, round(len(vectors) / size)))
        candidates.sorted_tiles[size] = [_sort_rows(tile.T.float().contiguous().numpy()) for tile in tiles]
    scores, done = torch.empty(len(queries.first), len(vectors), dtype=torch.float32), 0
    for values, order in candidates.sorted_tiles[size]:
        _walk(tuple(part.contiguous() for part in queries), (values, order), done, scores)
        done += values.shape[1]
    return scores


def _sort_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's values in rising order, and their columns."""
    # Sorting one integer a value, its rank-preserving bits above its index, is several times faster than argsort.
    bits = rows.view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)
    keys <<= 32
    keys |= np.arange(rows.shape[1])
    keys.sort(axis=1)
    order = keys.astype(np.int32)
    return np.take_along_axis(rows, order, 1), order


@parallel
def _walk(thread: int, threads: int, inputs: Any, tile: Any, first_column: int, scores: Any) -> None:
    (first, second, keep, filters, weight), (values, order) = inputs, tile
    count, width = weight.shape
    queries, candidates = len(scores), values.shape[1]
    for group in range(*partition(thread, threads, (queries + _GROUP - 1) // _GROUP)):
        start = group * _GROUP
        members = min(_GROUP, queries - start)
        lanes = 1 if members == 1 else (members + LANES - 1) // LANES * LANES
        sums = aligned_zeros(candidates * lanes)
        # Per lane, the current segment. Float64 keeps rounding from piling up over the breakpoints.
        slope, intercept, active = np.zeros(lanes), np.zeros(lanes), np.zeros(lanes, np.int64)
        slope32, intercept32 = np.zeros(lanes, np.float32), np.zeros(lanes, np.float32)
        known, corners = np.empty(members * count, np.float32), np.empty(members * count, np.float32)
        position = np.empty(members * count, np.int32)
        # The breakpoints that fall just before each sorted candidate, as linked lists.
        latest, earlier = np.empty(candidates + 1, np.int32), np.empty(members * count, np.int32)
        for d in range(width):
            column, owners = values[d], order[d]
            for f in range(count):
                a, b, c, bias = filters[f, 0], filters[f, 1], filters[f, 2], filters[f, 3]
                for lane in range(members):
                    u = a * first[start + lane, d] + b * second[start + lane, d] + bias
                    known[f * members + lane] = u
                    corners[f * members + lane] = -u / c if c != 0 else np.inf
            # All binary searches advance together, so that none waits for its own last load.
            position[:] = 0
            remaining = candidates
            while remaining > 0:
                half = (remaining + 1) // 2
                for event in range(len(position)):
                    probe = np.uint32(position[event] + half - 1)
                    position[event] += half * (column[probe] < corners[event])
                remaining -= half
            latest.fill(-1)
            slope[:], intercept[:], active[:] = 0, 0, 0
            for f in range(count):
                c = filters[f, 2]
                for lane in range(members):
                    event = f * members + lane
                    if c < 0 or (c == 0 and known[event] > 0):
                        w = np.float64(weight[f, d]) * keep[start + lane, d]
                        slope[lane] += w * c
                        intercept[lane] += w * known[event]
                        active[lane] += 1
                    if c != 0:
                        earlier[event], latest[position[event]] = latest[position[event]], f * _GROUP + lane
            for lane in range(members):
                slope32[lane], intercept32[lane] = slope[lane], intercept[lane]

            rank, end = np.uint64(0), np.uint64(candidates)
            while rank < end:
                link = latest[rank]
                while link >= 0:
                    f, lane = link // _GROUP, link % _GROUP
                    event, c = f * members + lane, filters[f, 2]
                    turn = 1 if c > 0 else -1
                    w = np.float64(weight[f, d]) * keep[start + lane, d] * turn
                    active[lane] += turn
                    # Exactly zero where no filter is active, so that ConvKB's many true ties stay ties.
                    alive = active[lane] > 0
                    slope[lane] = (slope[lane] + w * c) * alive
                    intercept[lane] = (intercept[lane] + w * known[event]) * alive
                    slope32[lane], intercept32[lane] = slope[lane], intercept[lane]
                    link = earlier[event]
                if lanes == 1:  # A lone query's sums fit in the nearest cache, which beats filling a vector.
                    rise, level, latest[rank] = slope32[0], intercept32[0], -1
                    while rank < end and latest[rank] < 0:
                        sums[np.uint32(owners[rank])] += rise * column[rank] + level
                        rank += np.uint64(1)
                else:
                    t, row = splat(column[rank]), owners[rank] * lanes
                    ahead = owners[min(np.int64(rank) + _AHEAD, candidates - 1)] * lanes
                    for lane in range(0, lanes, LANES):
                        prefetch(sums, ahead + lane)
                        accumulate(sums, row + lane, load(slope32, lane) * t + load(intercept32, lane))
                    rank += np.uint64(1)
        for block in range(0, candidates, LANES):
            for lane in range(members):
                for n in range(block, min(block + LANES, candidates)):
                    scores[start + lane, first_column + n] = sums[n * lanes + lane]
