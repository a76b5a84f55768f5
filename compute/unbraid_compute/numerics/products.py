"""Products of a few long rows that are in cache, for use in kernels.

BLAS first copies its operands into panels, which for such thin matrices costs as much as the
arithmetic. These keep a tile of the result in vector registers and read the rows where they are.
All long operands come from `new_block`, and `width` is a multiple of `STEP`.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from unbraid_compute.numerics.kernels import intrinsic, kernel

STEP = 64
_TALL, _WIDE = 3, 4
"""Twelve sums and four operands fill the sixteen registers of AVX2."""
_PANEL = 72
"""So many rows of a block stay in the second-level cache while all others pass by."""


@kernel
def new_block(height: int, width: int, dtype: Any) -> np.ndarray:
    """Zeros, with rows that start on cache lines and do not compete for the same ones."""
    padded = -(-width // STEP) * STEP + 16
    flat = np.zeros(height * padded + 16, dtype)
    skip = -np.int64(flat.ctypes.data) % 64 // flat.itemsize
    return flat[skip : skip + height * padded].reshape(height, padded)


@kernel
def add_products(a: np.ndarray, b: np.ndarray, width: int, lower: bool, out: np.ndarray) -> None:
    """out += a[:, :width] @ b[:, :width].T. With `lower`, only the lower triangle is right."""
    tile = np.empty((_TALL, _WIDE), a.dtype)
    for top in range(0, len(a), _PANEL):
        bottom = min(top + _PANEL, len(a))
        for j in range(0, bottom if lower else len(b), _WIDE):
            for i in range(max(top, j if lower else 0), bottom, _TALL):
                _dot_tile(a, b, tile, i, j, width)
                for p in range(min(_TALL, bottom - i)):
                    for q in range(min(_WIDE, len(b) - j)):
                        out[i + p, j + q] += tile[p, q]


@kernel
def multiply(weights: np.ndarray, block: np.ndarray, width: int, out: np.ndarray) -> None:
    """out[:, :width] = weights @ block[:, :width]"""
    for j in range(0, width, _WIDE * _lanes(block)):
        for i in range(0, len(weights), _TALL):
            _multiply_tile(weights, block, out, i, j, len(block))


def _lane_count(dtype: Any) -> int:
    wide = (vars(numba.config)["CPU_FEATURES"] or binding.get_host_cpu_features().flatten()).count(
        "+avx512f"
    )
    return (512 if wide else 256) // dtype.bitwidth


@intrinsic
def _lanes(_: Any, array: Any) -> Any:
    count = _lane_count(array.dtype)
    return numba.intp(array), lambda context, *_: context.get_constant(numba.intp, count)


class _Tile:
    """Emits the instructions that both tiles are made of."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder, element = builder, signature.args[0].dtype
        self.lanes, self.bits = _lane_count(element), element.bitwidth
        self.vector = ir.VectorType(context.get_value_type(element), self.lanes)
        pairs = zip(signature.args[:3], arguments, strict=False)
        self.arrays = [context.make_array(kind)(context, builder, value) for kind, value in pairs]
        self.sums = {
            (p, q): cgutils.alloca_once_value(builder, self.vector(None))
            for p in range(_TALL)
            for q in range(_WIDE)
        }

    def plus(self, index: Any, amount: int) -> Any:
        return self.builder.add(index, index.type(amount))

    def at(self, array: int, row: Any, column: Any) -> Any:
        """A pointer into an operand. Rows past the end repeat the last, so edges need no code."""
        build, operand = self.builder, self.arrays[array]
        height, stride = cgutils.unpack_tuple(build, operand.shape)
        row = build.select(build.icmp_signed("<", row, height), row, self.plus(height, -1))
        return build.gep(operand.data, [build.add(build.mul(row, stride), column)])

    def wide(self, pointer: Any) -> Any:
        return self.builder.bitcast(pointer, self.vector.as_pointer())

    def load(self, pointer: Any) -> Any:
        return self.builder.load(self.wide(pointer), align=4)

    def splat(self, pointer: Any) -> Any:
        build, index = self.builder, ir.IntType(32)
        first = build.insert_element(self.vector(None), build.load(pointer), index(0))
        return build.shuffle_vector(first, first, ir.VectorType(index, self.lanes)(None))

    def accumulate(self, left: list[Any], right: list[Any]) -> None:
        build = self.builder
        for q in range(_WIDE):
            for p in range(_TALL):
                product = build.fmul(left[p], right[q], flags=["contract"])
                total = build.fadd(build.load(self.sums[p, q]), product, flags=["contract"])
                build.store(total, self.sums[p, q])

    def across(self, vector: Any) -> Any:
        """The sum of a vector's lanes."""
        scalar = self.vector.element
        name = f"llvm.vector.reduce.fadd.v{self.lanes}f{self.bits}"
        kind = ir.FunctionType(scalar, [scalar, self.vector])
        reduce = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(reduce, [scalar(-0.0), vector], fastmath=["reassoc"])


def _tile(emit: Callable[..., None]) -> Any:
    """An intrinsic of three C-ordered matrices of one type, a row, a column and a length."""

    def typed(_: Any, a: Any, b: Any, out: Any, i: Any, j: Any, length: Any) -> Any:
        if any(x.layout != "C" or x.ndim != 2 or x.dtype != a.dtype for x in (a, b, out)):
            return None

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit(_Tile(context, builder, signature, arguments), *arguments[3:])
            return context.get_dummy_value()

        return numba.void(a, b, out, numba.intp, numba.intp, numba.intp), generate

    return intrinsic(typed)


@_tile
def _dot_tile(tile: _Tile, i: Any, j: Any, width: Any) -> None:
    build, integer = tile.builder, width.type
    with cgutils.for_range_slice(build, integer(0), width, integer(tile.lanes)) as (column, _):
        tile.accumulate(
            [tile.load(tile.at(0, tile.plus(i, p), column)) for p in range(_TALL)],
            [tile.load(tile.at(1, tile.plus(j, q), column)) for q in range(_WIDE)],
        )
    for (p, q), total in tile.sums.items():
        build.store(tile.across(build.load(total)), tile.at(2, integer(p), integer(q)))


@_tile
def _multiply_tile(tile: _Tile, i: Any, j: Any, depth: Any) -> None:
    build = tile.builder
    columns = [tile.plus(j, q * tile.lanes) for q in range(_WIDE)]
    with cgutils.for_range(build, depth) as loop:
        tile.accumulate(
            [tile.splat(tile.at(0, tile.plus(i, p), loop.index)) for p in range(_TALL)],
            [tile.load(tile.at(1, loop.index, column)) for column in columns],
        )
    for (p, q), total in tile.sums.items():
        build.store(build.load(total), tile.wide(tile.at(2, tile.plus(i, p), columns[q])), align=4)
