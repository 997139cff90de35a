"""Vectors in registers, for numba kernels whose loops LLVM does not vectorise well by itself.

Offsets are flat positions in contiguous arrays and are not checked. The IR is generic, so any CPU runs it.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float32
from numba.extending import models, overload, register_model

from kgzoo.ops.cpu.launch import inlined
from kgzoo.ops.cpu.threads import intrinsic
from kgzoo.ops.dispatch import LANES
from kgzoo.ops.softmax import FLOOR

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_ZEROS = ir.Constant(_FLOATS, None)
_INT32 = ir.IntType(32)


class _Floats(numba.types.Type):
    """`LANES` float32 values."""


@register_model(_Floats)
class _FloatsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


floats = _Floats("kgzoo_floats")


def address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any, pointee: Any) -> Any:
    """IR for a pointer to `pointee` at a flat offset of an array."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    """IR for the given lanes of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes))


def _everywhere(builder: Any, value: Any) -> Any:
    zeros = ir.Constant(ir.VectorType(value.type, LANES), None)
    return shuffle(builder, builder.insert_element(zeros, value, _INT32(0)), zeros, [0] * LANES)


@intrinsic
def load(_context: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, array, values[0], values[1], _FLOATS), align=4)

    return floats(array, numba.intp), generate


@intrinsic
def store(_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write the lanes to a float32 array, or truncated to a uint8 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = values[2]
        if array.dtype == numba.uint8:
            whole = builder.fptosi(lanes, ir.VectorType(_INT32, LANES))
            lanes = builder.trunc(whole, ir.VectorType(ir.IntType(8), LANES))
        builder.store(lanes, address(context, builder, array, values[0], values[1], lanes.type), align=1)

    return numba.void(array, numba.intp, floats), generate


@intrinsic
def splat(_context: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _everywhere(builder, values[0])

    return floats(numba.float32), generate


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(_context: Any, first: Any, second: Any) -> Any:
        return floats(floats, floats), lambda context, builder, signature, values: emit(builder, *values)

    return operation


def _across_lanes(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = values[0]
        while (count := vector.type.count) > 1:
            halves = (list(range(count // 2)), list(range(count // 2, count)))
            vector = emit(builder, *(shuffle(builder, vector, vector, half) for half in halves))
        return builder.extract_element(vector, _INT32(0))

    @intrinsic
    def reduction(_context: Any, vector: Any) -> Any:
        return numba.float32(floats), generate

    return reduction


def _sum(builder: Any, first: Any, second: Any) -> Any:
    return builder.fadd(first, second, flags=["contract"])


def _product(builder: Any, first: Any, second: Any) -> Any:
    return builder.fmul(first, second, flags=["contract"])


def _larger(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _smaller(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), first, second)


def _second_where_first_is_positive(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, _ZEROS), second, _ZEROS)


maximum, minimum = _lanewise(_larger), _lanewise(_smaller)  # A NaN in the second argument is kept.
where_positive = _lanewise(_second_where_first_is_positive)
total, lowest, highest = _across_lanes(_sum), _across_lanes(_smaller), _across_lanes(_larger)


def _define_operator(symbols: list[Any], operation: Any) -> None:
    def implementation(first: Any, second: Any) -> Any:
        return (lambda first, second: operation(first, second)) if first == second == floats else None

    for symbol in symbols:
        overload(symbol, strict=False)(implementation)


_define_operator([operator.add, operator.iadd], _lanewise(_sum))
_define_operator([operator.mul], _lanewise(_product))
_define_operator([operator.truediv], _lanewise(lambda builder, first, second: builder.fdiv(first, second)))


@intrinsic
def accumulate(_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Add the lanes to a float32 array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = address(context, builder, array, values[0], values[1], _FLOATS)
        builder.store(_sum(builder, builder.load(pointer, align=4), values[2]), pointer, align=4)

    return numba.void(array, numba.intp, floats), generate


@intrinsic
def splat_at(_context: Any, array: Any, offset: Any) -> Any:
    """One element of a float32 array in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _everywhere(
            builder, builder.load(address(context, builder, array, values[0], values[1], ir.FloatType()))
        )

    return floats(array, numba.intp), generate


@intrinsic
def above(_context: Any, first: Any, second: Any) -> Any:
    """A bit for each lane, set where the first is the larger."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", *values), ir.IntType(LANES))

    return numba.uint16(floats, floats), generate


@intrinsic
def choose(_context: Any, bits: Any, first: Any, second: Any) -> Any:
    """The first in the lanes whose bit is set, and the second in the others."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.bitcast(values[0], ir.VectorType(ir.IntType(1), LANES)), *values[1:])

    return floats(numba.uint16, floats, floats), generate


@intrinsic
def uniform(_context: Any, key: Any, counter: Any) -> Any:
    """Random numbers in [0, 1): a hash of the key and of `counter` plus the lane, so any thread may draw any."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def each(value: Any) -> Any:
            return ir.Constant(ir.VectorType(_INT32, LANES), value)

        bits = builder.add(_everywhere(builder, values[1]), each(list(range(LANES))))
        bits = builder.xor(builder.mul(bits, each(0x9E3779B1)), _everywhere(builder, values[0]))
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):  # MurmurHash3's mixing constants.
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, each(shift))), each(factor))
        return builder.fmul(builder.sitofp(builder.lshr(bits, each(8)), _FLOATS), ir.Constant(_FLOATS, 2.0**-24))

    return floats(numba.uint32, numba.uint32), generate


@intrinsic
def first_lane(_context: Any, bits: Any) -> Any:
    """The lowest of the lanes whose bit is set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.Constant(ir.IntType(1), 0))

    return numba.uint16(numba.uint16), generate


@intrinsic
def prefetch(_context: Any, array: Any, offset: Any) -> Any:
    """Ask the CPU for the cache line at an offset."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = address(context, builder, array, values[0], values[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        declared = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(declared, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return numba.void(array, numba.intp), generate


@inlined
def tanh(x: Any) -> Any:
    """Within 1e-6. With tanh(x / 2) ≈ p / q from Lambert's continued fraction, tanh(x) = 2pq / (p² + q²)."""
    x = minimum(splat(9.0), maximum(splat(-9.0), x))
    s = x * x
    p = x * (splat(8648640.0) + s * (splat(277200.0) + s * (splat(1512.0) + s)))
    q = splat(17297280.0) + s * (splat(1995840.0) + s * (splat(25200.0) + s * splat(56.0)))
    return splat(2.0) * p * q / (p * p + q * q)


@inlined
def floored_exp(x: Any) -> Any:
    """exp(max(x, FLOOR)) to about six digits, in a form that LLVM vectorises. It keeps a NaN."""
    bounded = float32(FLOOR) if x < float32(FLOOR) else x
    # exp(x) = 2ⁿ exp(r) with |r| ≤ ln(2) / 2. Adding 2²³ leaves the exponent n + 127 in the lowest bits.
    twos = np.rint(bounded * float32(1.442695041))
    r = bounded - twos * float32(0.6931471806)
    scale = np.int32(np.float32(twos + float32(2**23 + 127)).view(np.int32) << 23).view(np.float32)
    series = float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720))
    series = float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * (float32(1 / 6) + r * series)))
    return series * scale
