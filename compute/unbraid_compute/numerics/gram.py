"""The two passes over a wide matrix: its Gram matrix, and its projection on a few directions.

Both walk over the columns in blocks that stay in cache, and centre each block before it is rounded
to float32, because scanner data has means far larger than its variation.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import CHUNK_COLUMNS, Array, size_of, spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.footprint import READ_BYTES
from unbraid_compute.numerics.kernels import difference, kernel
from unbraid_compute.numerics.products import STEP, add_products, multiply, new_block

BLAS_HEIGHT = 384
"""A taller block does not stay in cache, and BLAS, which copies panels of it, is faster."""


@dataclass(frozen=True)
class Centring:
    """Each value becomes (value - its column's mean, if asked - its row's offset) x scale."""

    rows: np.ndarray | None
    """The rows to use, in order; None for all."""
    by_column: bool
    offsets: np.ndarray
    scale: float
    """A power of two that keeps squares within the range of float32."""
    magnitude: float
    """The mean square of the raw values times scale squared, which bounds their rounding error."""


@dataclass(frozen=True)
class Moments:
    """Sums over the columns of the centred matrix."""

    gram: np.ndarray
    sums: np.ndarray


def estimate_centring(values: Array, rows: np.ndarray | None, by_column: bool) -> Centring:
    """Offsets and scale from a sample. They need only be near; the sums correct for the rest."""
    middle = values.shape[1] // 2
    middle -= middle % CHUNK_COLUMNS
    chunk = _read(values, rows, slice(middle, middle + read_width(values)))
    sample = chunk[:, :: max(1, chunk.shape[1] // 256)].astype(np.float64)
    sample[~np.isfinite(sample)] = 0
    centred = sample - sample.mean(axis=0) if by_column else sample
    offsets = centred.mean(axis=1).astype(np.result_type(chunk.dtype, np.float32)).astype(float)
    spread = np.abs(centred - offsets[:, None]).max()
    scale = float(2.0 ** -np.ceil(np.log2(spread))) if spread > 0 else 1.0
    return Centring(rows, by_column, offsets, scale, float(np.mean((sample * scale) ** 2)))


def moments(values: Array, centring: Centring, dtype: type) -> Moments:
    """A driver. Products are formed in `dtype` and added up in float64, in a fixed order."""
    shares = _shares(values)
    parts = tasks.map("gram", partial(_moments, values, centring, dtype), shares)
    return tasks.call("gram", _add, parts)


def project(
    values: Array, centring: Centring, weights: np.ndarray, shift: np.ndarray, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """A driver. Returns weights @ centred - shift in float32, and the raw column means."""
    shares = _shares(values)
    if size_of(values) <= tasks.FUSE_BYTES:
        # Small data is fused into one process, where all shares can write to the same array.
        out = _allocate(len(weights), values.shape[1])
        fill = partial(_project_into, out, 0, values, centring, weights, shift, dtype)
        tasks.map("project", fill, shares)
        return out
    parts = tasks.map("project", partial(_project, values, centring, weights, shift, dtype), shares)
    return tasks.call("project", _join, parts)


def _shares(values: Array) -> list[slice]:
    """The columns of each task. They depend on the shape alone, and so does the order of sums."""
    width = read_width(values)
    reads = -(-values.shape[1] // width)
    most = int(np.clip(2**27 // (8 * values.shape[0] ** 2), 1, 16))
    return spans(values.shape[1], width * -(-reads // most))


def read_width(values: Array) -> int:
    width = CHUNK_COLUMNS
    while width > 256 and width * values.shape[0] * 4 > READ_BYTES:
        width //= 2
    return width


def _read(values: Array, rows: np.ndarray | None, span: slice) -> np.ndarray:
    chunk = values[:, span]
    return chunk if rows is None else chunk[rows]


def _chunks(
    values: Array, centring: Centring, share: slice
) -> Iterator[tuple[slice, tuple[np.ndarray, int, bool, np.ndarray, np.ndarray]]]:
    """The columns of each read, and the arguments that `_centre` needs for them."""
    parts = getattr(values, "parts", [values])
    whole = parts[0] if len(parts) == 1 and centring.rows is None else None
    in_place = (
        isinstance(whole, np.ndarray) and whole.flags.c_contiguous and whole.dtype.kind == "f"
    )
    for span in spans(share.stop - share.start, read_width(values)):
        tasks.checkpoint()
        columns = slice(share.start + span.start, share.start + span.stop)
        chunk = np.asarray(whole) if in_place else _read(values, centring.rows, columns)
        chunk = np.ascontiguousarray(chunk, np.result_type(chunk.dtype, np.float32))
        offsets, scale = (
            centring.offsets.astype(chunk.dtype),
            np.array([centring.scale], chunk.dtype),
        )
        yield columns, (chunk, columns.start if in_place else 0, centring.by_column, offsets, scale)


def _new_block(height: int, dtype: type) -> np.ndarray:
    return new_block(height, 1024 if height <= BLAS_HEIGHT else 2048, np.dtype(dtype))


@kernel
def _centre(source: Any, skip: int, block: np.ndarray, means: np.ndarray, sums: np.ndarray) -> int:
    """Fill `block` with centred columns, and `means` with their means. Returns the padded width.

    Rounding a column's mean leaves a constant in that column, which is removed with the nuisance.
    """
    chunk, start, by_column, offsets, scale = source
    height, used, start, factor = len(chunk), means.size, start + skip, scale[0]
    first, centre = chunk[0, start : start + used], np.zeros(used, chunk.dtype)
    for i in range(1, height):
        row = chunk[i, start : start + used]
        for j in range(used):
            centre[j] += row[j] - first[j]
    for j in range(used):
        means[j] = first[j] + centre[j] / height
        centre[j] = means[j] if by_column else 0
    for i in range(height):
        sums[i] += _subtract(chunk[i, start : start + used], centre, offsets[i], factor, block[i])
        block[i, used:] = 0
    return -(-used // STEP) * STEP


@kernel
def _subtract(
    row: np.ndarray, centre: np.ndarray, offset: float, factor: float, out: np.ndarray
) -> float:
    total = out.dtype.type(0)
    for j in range(row.size):
        out[j] = difference(row[j], centre[j], offset) * factor
        total += out[j]
    return total


@kernel
def _add_moments(
    source: Any, block: np.ndarray, means: np.ndarray, gram: np.ndarray, sums: np.ndarray
) -> None:
    step = block.shape[1] // STEP * STEP
    for skip in range(0, means.size, step):
        width = _centre(source, skip, block, means[skip : skip + step], sums)
        add_products(block, block, width, True, gram)


def _add_tall_moments(
    source: Any, block: np.ndarray, means: np.ndarray, gram: np.ndarray, sums: np.ndarray
) -> None:
    for span in spans(means.size, block.shape[1] // STEP * STEP):
        tasks.checkpoint()
        used = block[:, : _centre(source, span.start, block, means[span], sums)]
        with np.errstate(over="ignore", invalid="ignore"):
            gram += used @ used.T


@kernel
def _add_projection(
    source: Any,
    block: np.ndarray,
    weights: np.ndarray,
    shift: np.ndarray,
    means: np.ndarray,
    out: np.ndarray,
    start: int,
) -> None:
    step, sums = block.shape[1] // STEP * STEP, np.zeros(len(block))
    product = new_block(len(weights), step, block.dtype)
    for skip in range(0, means.size, step):
        used = min(step, means.size - skip)
        multiply(weights, block, _centre(source, skip, block, means[skip:][:used], sums), product)
        for i in range(len(weights)):
            row, target, amount = product[i], out[i, start + skip :], shift[i]
            for j in range(used):
                target[j] = row[j] - amount


def _moments(values: Array, centring: Centring, dtype: type, share: slice) -> Moments:
    height = len(centring.offsets)
    gram, sums, block = np.zeros((height, height)), np.zeros(height), _new_block(height, dtype)
    add = _add_moments if height <= BLAS_HEIGHT else _add_tall_moments
    for columns, source in _chunks(values, centring, share):
        means = np.empty(columns.stop - columns.start)
        add(source, block, means, gram, sums)
        if not np.isfinite(means).all():
            refuse_non_finite(_read(values, centring.rows, columns), columns.start, centring.rows)
    return Moments(gram, sums)


def refuse_non_finite(
    block: np.ndarray, first_column: int = 0, rows: np.ndarray | None = None
) -> None:
    for row, column in np.argwhere(~np.isfinite(block))[:1]:
        raise InvalidInput(
            f"data: row {row if rows is None else rows[row]}, column {first_column + column} is "
            f"{block[row, column]}. Fill in or leave out the values that are not finite."
        )


def _add(parts: list[Moments]) -> Moments:
    """Add up the shares, of whose Gram matrices only the lower triangles are filled."""
    lower = np.tril(reduce(np.add, (part.gram for part in parts)))
    return Moments(lower + np.tril(lower, -1).T, reduce(np.add, (part.sums for part in parts)))


def _allocate(components: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    return np.empty((components, columns), np.float32), np.empty(columns)


def _project_into(
    out: tuple[np.ndarray, np.ndarray],
    origin: int,
    values: Array,
    centring: Centring,
    weights: np.ndarray,
    shift: np.ndarray,
    dtype: type,
    share: slice,
) -> None:
    weights, shift = np.ascontiguousarray(weights, dtype), shift.astype(dtype)
    block = _new_block(weights.shape[1], dtype)
    for columns, source in _chunks(values, centring, share):
        span = slice(columns.start - origin, columns.stop - origin)
        _add_projection(source, block, weights, shift, out[1][span], out[0], span.start)


def _project(
    values: Array,
    centring: Centring,
    weights: np.ndarray,
    shift: np.ndarray,
    dtype: type,
    share: slice,
) -> tuple[np.ndarray, np.ndarray]:
    out = _allocate(len(weights), share.stop - share.start)
    _project_into(out, share.start, values, centring, weights, shift, dtype, share)
    return out


def _join(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    return np.hstack([part[0] for part in parts]), np.hstack([part[1] for part in parts])
