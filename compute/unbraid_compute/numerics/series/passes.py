"""Streaming passes over one run (volumes x columns), in float32 blocks that stay in cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import Array, spans
from unbraid_compute.errors import InvalidInput, NumericalError
from unbraid_compute.numerics.gram import read_width, refuse_non_finite

BLOCK_VALUES = 2**17
RESOLVED_SHARE = 1e-6
"""Float32 resolves a residual sum of squares down to this share of the total."""


@dataclass(frozen=True)
class ColumnMoments:
    means: np.ndarray
    """(columns,), of the raw values."""
    squares: np.ndarray
    """(columns,): the sums of squares once the nuisance is removed."""
    coefficients: np.ndarray
    """(extra regressors x columns)"""
    map_products: np.ndarray
    """(volumes x maps), as `multiply_rows` gives them."""

    @cached_property
    def median_squares(self) -> float:
        return compute_median_variation(self.squares)


def compute_median_variation(squares: np.ndarray) -> float:
    """The median of the sums of squares (columns,), among the columns that vary."""
    if not squares.any():
        raise InvalidInput("data: nothing varies once means, trends and confounds are removed.")
    return float(select_median(squares[squares > 0]))


def select_median(values: np.ndarray) -> np.ndarray:
    """The upper median along the last axis, which takes a third of the time of `np.median`."""
    middle = values.shape[-1] // 2
    return np.partition(values, middle)[..., middle]


def spans_constant(nuisance: np.ndarray) -> bool:
    """Whether removing an orthonormal basis (volumes x terms) removes each column's mean."""
    return bool(np.sum(nuisance.sum(axis=0) ** 2) > (1 - 1e-9) * len(nuisance))


def iterate_blocks(
    values: Array, subtract_first: bool
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """The columns of each block, the block, and the row that it lost. Blocks share one buffer.

    Subtracting the first row spends float32 on the variation and not on the mean.
    """
    width = max(256, BLOCK_VALUES // values.shape[0] // 64 * 64)
    buffer = np.empty(values.shape[0] * width, np.float32)
    for read in spans(values.shape[1], read_width(values)):
        tasks.checkpoint()
        chunk = values[:, read]
        first = chunk[0].astype(np.result_type(chunk.dtype, np.float32))
        first = first if subtract_first else np.zeros_like(first)
        for span in spans(chunk.shape[1], width):
            block = buffer[: len(chunk) * (span.stop - span.start)].reshape(len(chunk), -1)
            np.subtract(chunk[:, span], first[span], out=block)
            yield slice(read.start + span.start, read.start + span.stop), block, first[span]


def measure_columns(
    values: Array,
    nuisance: np.ndarray,
    extra: np.ndarray | None = None,
    maps: np.ndarray | None = None,
) -> ColumnMoments:
    """`nuisance` is an orthonormal basis, and `extra` (volumes x terms) is orthogonal to it.

    The rows are multiplied by `maps` (maps x columns, float32) in the same pass.
    """
    (row_count, column_count), term_count = values.shape, nuisance.shape[1]
    extra = np.empty((row_count, 0)) if extra is None else extra
    weights = np.vstack([nuisance.T, extra.T, np.full(row_count, 1 / row_count)], dtype=np.float32)
    means, squares = np.empty(column_count), np.empty(column_count)
    coefficients = np.empty((extra.shape[1], column_count), np.float32)
    map_products = np.zeros((row_count, 0 if maps is None else len(maps)))
    with np.errstate(invalid="ignore", over="ignore"):
        for span, block, first in iterate_blocks(values, spans_constant(nuisance)):
            products, total = weights @ block, np.einsum("ij,ij->j", block, block)
            if not np.isfinite(total).all():
                refuse_non_finite(values[:, span], span.start)
                raise NumericalError("data: the squares of the values overflow. Rescale them.")
            fitted = np.einsum("ij,ij->j", products[:term_count], products[:term_count])
            squares[span] = np.maximum(total - fitted, RESOLVED_SHARE * total)
            means[span], coefficients[:, span] = first + products[-1], products[term_count:-1]
            if maps is not None:
                map_products += block @ maps[:, span].T
    return ColumnMoments(means, squares, coefficients, map_products)


def multiply_rows(values: Array, weights: np.ndarray, subtract_first: bool) -> np.ndarray:
    """values @ weights.T (volumes x maps), for `weights` (maps x columns) in float32."""
    products = np.zeros((values.shape[0], len(weights)))
    for span, block, _ in iterate_blocks(values, subtract_first):
        products += block @ weights[:, span].T
    return products
