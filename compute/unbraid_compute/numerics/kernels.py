"""How kernels are compiled, and float32 functions that vectorise where libm's do not."""

from typing import Any

import numba
import numpy as np
from numba import extending

kernel = numba.njit(
    cache=True,
    nogil=True,
    forceinline=True,
    error_model="numpy",
    fastmath={"reassoc", "contract", "nsz", "arcp"},
)
"""Cached, free of the GIL, and allowed to reorder sums. NaN and infinity keep their meaning.

A kernel that calls another always inlines it. Otherwise a fresh process would call the callee's own
code and a cached one the caller's copy, whose sums are reordered differently, so that the first run
after installing would differ from all later ones.
"""

intrinsic: Any = extending.intrinsic

f32 = np.float32


@intrinsic
def _from_bits(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float32))

    return numba.float32(numba.int32), generate


@intrinsic
def difference(_: Any, a: Any, b: Any, c: Any) -> Any:
    """(a - b) - c in just that order, which a kernel would otherwise be free to change."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.fsub(arguments[0], arguments[1], flags=["nsz"])
        return builder.fsub(first, arguments[2], flags=["nsz"])

    return a(a, a, a), generate


@kernel
def exp_negative(x: np.float32) -> np.float32:
    """e**x for x <= 0, to a relative error near 1e-7 (1 + |x|). It never falls below e**-60."""
    x = (x if x > f32(-60) else f32(-60)) * f32(1.4426950408889634)
    whole = np.floor(x + f32(0.5))
    r = x - whole
    # 2**r on [-1/2, 1/2], interpolated at Chebyshev nodes.
    p = f32(0.000154531629)
    p = p * r + f32(0.00133908634)
    p = p * r + f32(0.00961808256)
    p = p * r + f32(0.0555035711)
    p = p * r + f32(0.240226508)
    p = p * r + f32(0.693147188)
    return (p * r + f32(1)) * _from_bits(np.int32((np.int32(whole) + np.int32(127)) << 23))


@kernel
def tanh(x: np.float32) -> np.float32:
    """To an absolute error below 4e-7, nearly all of it rounding, which cancels in a sum."""
    x = min(max(x, f32(-8)), f32(8))
    s = x * x
    # The minimax rational function of degrees 9 and 8 on [-8, 8].
    p = ((f32(1.5209107e-8) * s + f32(2.187965e-5)) * s + f32(0.003570695)) * s + f32(0.1344374)
    q = ((f32(8.5138487e-7) * s + f32(3.4098097e-4)) * s + f32(0.026161015)) * s + f32(0.4677707)
    return x * (p * s + f32(1)) / (q * s + f32(1))


@kernel
def log_one_plus(x: np.float32) -> np.float32:
    """log(1 + x) for 0 <= x <= 1, to an absolute error near 1e-7."""
    p = f32(-0.00837115255)
    p = p * x + f32(0.0434938998)
    p = p * x + f32(-0.106850029)
    p = p * x + f32(0.176874767)
    p = p * x + f32(-0.244747742)
    p = p * x + f32(0.332719284)
    p = p * x + f32(-0.499971745)
    return (p * x + f32(0.999999781)) * x
