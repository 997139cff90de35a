"""A matrix product for use inside kernels, on blocks that lie in the CPU's cache."""

from typing import Any

from numba.extending import register_jitable

from kgzoo.ops.cpu.simd import accumulate, load, prefetch, splat, splat_at, store
from kgzoo.ops.dispatch import LANES

# Six rows of sums fill twelve of AVX2's sixteen registers.
TILE_ROWS = 6


@register_jitable
def block_product(
    left: Any, transposed: bool, right: Any, out: Any, rows: int, depth: int, add: bool, soon: Any
) -> None:
    """Set or `add` to out[:rows] the product of left[:rows, :depth], or left[:depth, :rows].T, and right[:depth].

    The arrays are contiguous float32 matrices. The width of `right` and `out` is a multiple of `LANES`.
    The start of `soon`, as many numbers as the product has, is fetched into the cache meanwhile.
    """
    width, last = right.shape[1], rows - 1
    row_step, step = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    for column in range(0, width, LANES):
        for row in range(0, rows, TILE_ROWS):
            # The last tile repeats the last row, and stores it once.
            at0, at1, at2 = row * row_step, min(row + 1, last) * row_step, min(row + 2, last) * row_step
            at3, at4, at5 = min(row + 3, last) * row_step, min(row + 4, last) * row_step, min(row + 5, last) * row_step
            for line in range(TILE_ROWS):
                prefetch(soon, column * rows + (row + line) * LANES)
            a = b = c = d = e = f = splat(0.0)
            for k in range(depth):
                factor, along = load(right, k * width + column), k * step
                a += splat_at(left, at0 + along) * factor
                b += splat_at(left, at1 + along) * factor
                c += splat_at(left, at2 + along) * factor
                d += splat_at(left, at3 + along) * factor
                e += splat_at(left, at4 + along) * factor
                f += splat_at(left, at5 + along) * factor
            sums = a, b, c, d, e, f
            for line in range(TILE_ROWS):
                if row + line <= last:
                    if add:
                        accumulate(out, (row + line) * width + column, sums[line])
                    else:
                        store(out, (row + line) * width + column, sums[line])
