"""Sums of lookups in 16-entry byte tables, which a CPU does 32 at a time with one shuffle instruction."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

from kgzoo.ops.convkb_sample import LEVELS
from kgzoo.ops.cpu.simd import address, shuffle
from kgzoo.ops.cpu.threads import intrinsic

TILE = 64
RUN = 8
LARGEST_ENTRY = 255 // RUN


def _has_byte_shuffle(context: Any) -> bool:
    return "+avx2" in context.codegen().magic_tuple()[2]


def _look_up(context: Any, builder: Any, table: Any, codes: Any) -> Any:
    """IR for table[codes], with 16 bytes of table and 32 of codes."""
    if _has_byte_shuffle(context):
        signature = ir.FunctionType(codes.type, [codes.type] * 2)
        byte_shuffle = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.avx2.pshuf.b")
        return builder.call(byte_shuffle, [shuffle(builder, table, table, [*range(LEVELS)] * 2), codes])
    halves = []
    for start in (0, LEVELS):
        half = shuffle(builder, codes, codes, list(range(start, start + LEVELS)))
        half, found = builder.and_(half, ir.Constant(half.type, [LEVELS - 1] * LEVELS)), table
        for lane in map(ir.IntType(32), range(LEVELS)):
            entry = builder.extract_element(table, builder.extract_element(half, lane))
            found = builder.insert_element(found, entry, lane)
        halves.append(found)
    return shuffle(builder, halves[0], halves[1], list(range(2 * LEVELS)))


@intrinsic
def sum_lookups(_context: Any, tables: Any, row: Any, codes: Any, tile: Any, out: Any) -> Any:
    """out[q, tile * TILE + n] = Σ_d tables[q, d, codes[tile, d, n]] for q = row and row + 1.

    `tables` is uint8 [rows, width, LEVELS] with entries up to LARGEST_ENTRY, so that RUN of them add up within a byte.
    `codes` is uint8 [tiles, width, TILE], `out` is uint16 [rows, tiles * TILE], and the width is a multiple of RUN.
    """
    byte, half_tile = ir.IntType(8), TILE // 2
    table_type, bytes_type = ir.VectorType(byte, LEVELS), ir.VectorType(byte, half_tile)
    words_type = ir.VectorType(ir.IntType(16), half_tile // 2)
    eight = ir.Constant(words_type, [8] * words_type.count)
    parts = [(query, half) for query in (0, 1) for half in (0, 1)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        tables_value, first_row, codes_value, tile_index, out_value = values
        width = builder.extract_value(context.make_array(codes)(context, builder, codes_value).shape, 1)
        out_width = builder.extract_value(context.make_array(out)(context, builder, out_value).shape, 1)

        def at(major: Any, stride: Any, minor: Any) -> Any:
            stride, minor = (width.type(n) if isinstance(n, int) else n for n in (stride, minor))
            return builder.add(builder.mul(major, stride), minor)

        def read(array_type: Any, array: Any, offset: Any, pointee: Any) -> Any:
            return builder.load(address(context, builder, array_type, array, offset, pointee), align=1)

        # Byte sums are widened by reading them as words: one total of whole words, and one of their high bytes.
        sums = {part: [cgutils.alloca_once_value(builder, words_type(None)) for _ in range(2)] for part in parts}
        with cgutils.for_range(builder, builder.udiv(width, width.type(RUN))) as loop:
            runs = dict.fromkeys(parts, bytes_type(None))
            for step in range(RUN):
                d = at(loop.index, RUN, step)
                for query, half in parts:
                    table_at = at(at(at(first_row, 1, query), width, d), LEVELS, 0)
                    codes_at = at(at(tile_index, width, d), TILE, half * half_tile)
                    table = read(tables, tables_value, table_at, table_type)
                    found = _look_up(context, builder, table, read(codes, codes_value, codes_at, bytes_type))
                    runs[query, half] = builder.add(runs[query, half], found)
            for part, (whole, high) in sums.items():
                words = builder.bitcast(runs[part], words_type)
                builder.store(builder.add(builder.load(whole), words), whole)
                builder.store(builder.add(builder.load(high), builder.lshr(words, eight)), high)
        for (query, half), (whole, high) in sums.items():
            odd = builder.load(high)
            even = builder.sub(builder.load(whole), builder.shl(odd, eight))
            both = shuffle(builder, even, odd, [n // 2 + n % 2 * words_type.count for n in range(half_tile)])
            offset = at(at(first_row, 1, query), out_width, at(tile_index, TILE, half * half_tile))
            builder.store(both, address(context, builder, out, out_value, offset, both.type), align=2)

    return numba.void(tables, numba.intp, codes, numba.intp, out), generate
