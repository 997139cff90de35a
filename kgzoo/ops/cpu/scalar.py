"""Functions of one number, written so that LLVM vectorises the loops that call them."""

from typing import Any

import numpy as np
from numba import float32

from kgzoo.ops.cpu.launch import inlined

_LOWEST_EXPONENT = -87.0


@inlined
def exp(x: Any) -> Any:
    """For x below 88, to about six digits. It keeps a NaN."""
    bounded = float32(_LOWEST_EXPONENT) if x < float32(_LOWEST_EXPONENT) else x
    # exp(x) = 2ⁿ exp(r) with |r| ≤ ln(2) / 2. Adding 2²³ leaves the exponent n + 127 in the lowest bits.
    twos = np.rint(bounded * float32(1.442695041))
    r = bounded - twos * float32(0.6931471806)
    scale = np.int32(np.float32(twos + float32(2**23 + 127)).view(np.int32) << 23).view(np.float32)
    series = float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720))
    series = float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * (float32(1 / 6) + r * series)))
    return float32(0) if x < float32(_LOWEST_EXPONENT) else series * scale
