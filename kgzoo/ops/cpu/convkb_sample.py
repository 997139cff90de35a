"""`kgzoo.ops.convkb_sample.sample_negatives` with tables of bytes, which a CPU looks up 32 at a time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from kgzoo.ops.convkb import Queries
from kgzoo.ops.convkb_sample import LEVELS, quantise
from kgzoo.ops.cpu.buffers import pad_width
from kgzoo.ops.cpu.convkb_chosen import padded
from kgzoo.ops.cpu.launch import parallel
from kgzoo.ops.cpu.simd import highest, load, lowest, maximum, splat, store, total
from kgzoo.ops.cpu.simd_lookup import LARGEST_ENTRY, TILE, sum_lookups
from kgzoo.ops.dispatch import LANES

# Queries whose tables stay in cache while the candidates stream past.
_GROUP = 32


def sample_negatives(
    queries: Queries, candidates: Tensor, excluded: Tensor, count: int, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    queries, candidates = padded(queries), pad_width(candidates)
    levels, codes = quantise(candidates)
    codes = pad(codes, (0, 0, 0, -len(codes) % TILE)).unflatten(0, (-1, TILE)).mT.contiguous()
    chosen = torch.zeros(len(offsets), count, dtype=torch.int64)
    log_weight = torch.full(chosen.shape, -math.inf, dtype=torch.float32)
    _sample(queries, (levels, codes, len(candidates)), excluded.contiguous(), offsets, (chosen, log_weight))
    return chosen, log_weight


@parallel
def _sample(thread: int, threads: int, inputs: Any, pool: Any, excluded: Any, offsets: Any, results: Any) -> None:
    """Shapes: levels [width, LEVELS], codes [tiles, width, TILE]."""
    (first, second, keep, filters, weight), (levels, codes, candidates), (chosen, log_weight) = inputs, pool, results
    count, width = weight.shape
    queries, size = chosen.shape
    tiles = len(codes)
    largest_entry = np.float32(max(1, min(LARGEST_ENTRY, 65535 // width)))
    exact, known = np.empty(width * LEVELS, np.float32), np.empty((count, width), np.float32)
    slopes = filters[:, 2].copy()
    tables, units = np.zeros((_GROUP, width, LEVELS), np.uint8), np.empty(_GROUP, np.float32)
    scores = np.empty((_GROUP, tiles * TILE), np.uint16)
    mass, tile_mass = np.zeros(tiles * TILE, np.float32), np.empty(tiles, np.float64)
    mass_bits = mass.view(np.int32)
    for start in range(thread * _GROUP, queries, threads * _GROUP):
        members = min(_GROUP, queries - start)
        for member in range(members):
            q, span = start + member, np.float32(1e-20)
            for f in range(count):
                a, b, bias = filters[f, 0], filters[f, 1], filters[f, 3]
                for d in range(width):
                    known[f, d] = a * first[q, d] + b * second[q, d] + bias
            for d in range(0, width, 2):
                t, next_t = load(levels, d * LEVELS), load(levels, (d + 1) * LEVELS)
                zero = table = next_table = splat(0.0)
                for f in range(count):
                    c = splat(slopes[f])
                    table = table + splat(weight[f, d]) * maximum(zero, splat(known[f, d]) + c * t)
                    next_table = next_table + splat(weight[f, d + 1]) * maximum(
                        zero, splat(known[f, d + 1]) + c * next_t
                    )
                store(exact, d * LEVELS, table * splat(keep[q, d]))
                store(exact, (d + 1) * LEVELS, next_table * splat(keep[q, d + 1]))
            for d in range(width):
                table = load(exact, d * LEVELS)
                table = table + splat(-lowest(table))
                store(exact, d * LEVELS, table)
                span = max(span, highest(table))
            units[member] = span / largest_entry
            for d in range(width):
                entries = load(exact, d * LEVELS) * splat(largest_entry / span) + splat(0.5)
                store(tables, (member * width + d) * LEVELS, entries)

        for tile in range(tiles):
            for member in range(0, members, 2):
                sum_lookups(tables, member, codes, tile, scores)

        for member in range(members):
            q, row = start + member, scores[member]
            if excluded[q] >= 0:
                row[excluded[q]] = 0
            best = np.uint16(0)
            for n in range(candidates):
                best = max(best, row[n])
            # exp to within 6%, by writing its argument into a float's exponent. Any known proposal will do.
            to_bits = units[member] * np.float32(2**23 / math.log(2))
            for n in range(candidates):
                bits = (np.float32(row[n]) - np.float32(best)) * to_bits + np.float32(127 * 2**23)
                mass_bits[n] = np.int32(bits if bits > np.float32(2**29) else np.float32(2**29))
            if excluded[q] >= 0:
                mass[excluded[q]] = 0
            whole = 0.0
            for tile in range(tiles):
                lanes = splat(0.0)
                for n in range(0, TILE, LANES):
                    lanes = lanes + load(mass, tile * TILE + n)
                tile_mass[tile] = total(lanes)
                whole = whole + tile_mass[tile]
            if not whole > 0:
                continue
            tile, passed = 0, 0.0
            for k in range(size):
                point = (offsets[q] + k) / size * whole
                while tile < tiles - 1 and passed + tile_mass[tile] <= point:
                    passed, tile = passed + tile_mass[tile], tile + 1
                remaining = np.float32(point - passed)
                for n in range(tile * TILE, (tile + 1) * TILE):
                    remaining = remaining - mass[n]
                    if remaining < 0:
                        chosen[q, k], log_weight[q, k] = n, math.log(whole / (size * mass[n]))
                        break
