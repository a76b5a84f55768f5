"""Passes over a matrix by blocks of rows, for when it has too many rows for their Gram matrix.

No task holds more than one block and a few maps, and time is in proportion to the rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import Array, Stacked, spans
from unbraid_compute.numerics.footprint import READ_BYTES, search_width
from unbraid_compute.numerics.gram import refuse_non_finite
from unbraid_compute.numerics.kernels import kernel

SHARES = 64
PASSES = 10
SETTLED = 1e-4
"""The search ends when half a pass adds less than this share to each wanted eigenvalue."""
SPAN = 1e-11
"""Float32 products of the data with maps resolve eigenvalues down to this share of the largest."""
_TILE = 2**18
"""Values that are turned into float64 at once."""


@dataclass(frozen=True)
class Cleaned:
    """(some rows of a matrix - nuisance @ coefficients - row means) x scale, made as it is read."""

    values: Array
    rows: np.ndarray | None
    nuisance: np.ndarray
    centre_rows: bool
    coefficients: np.ndarray
    """(terms x columns)"""
    scale: float = 1.0
    """A power of two that keeps squares within the range of float32."""

    def shares(self, output_bytes: int) -> list[slice]:
        """The rows of each task: so many that it reads four times as much as it returns."""
        height, width = self.values.shape
        blocks = max(-(-height // (self._step * SHARES)), output_bytes // (self._step * width), 1)
        return spans(height, self._step * blocks)

    @property
    def _step(self) -> int:
        return max(1, READ_BYTES // (8 * self.values.shape[1]))

    def raw(self, share: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Blocks as they are stored, each after the places of its rows among those in use."""
        for start in range(share.start, share.stop, self._step):
            tasks.checkpoint()
            stop = min(start + self._step, share.stop)
            if self.rows is None:
                yield np.arange(start, stop), self.values[start:stop]
            elif (places := np.flatnonzero((self.rows >= start) & (self.rows < stop))).size:
                yield places, self.values[start:stop][self.rows[places] - start]

    def blocks(self, share: slice, dtype: type) -> Iterator[tuple[np.ndarray, ...]]:
        """The places, the cleaned block, and the row means that it lost."""
        is_clean = not (self.nuisance.size or self.centre_rows) and self.scale == 1
        for places, raw in self.raw(share):
            if is_clean:
                yield places, raw.astype(dtype, copy=False), np.zeros(len(raw))
                continue
            terms = np.flatnonzero(self.nuisance[places].any(axis=0))
            basis, fitted = self.nuisance[places].take(terms, axis=1), self.coefficients[terms]
            raw = np.require(raw, np.result_type(raw.dtype, np.float32), ["C"])
            block: np.ndarray = np.empty(raw.shape, dtype)
            means = np.zeros(len(raw))
            if self.centre_rows:
                means = _row_means(raw) - basis @ fitted.mean(axis=1)
            _clean(raw, means, basis, fitted, self.scale, block)
            yield places, block, means


@kernel
def _row_means(raw: np.ndarray) -> np.ndarray:
    means = np.empty(len(raw))
    for i in range(len(raw)):
        row, total = raw[i], 0.0
        for j in range(row.size):
            total += row[j]
        means[i] = total / row.size
    return means


@kernel
def _clean(
    raw: np.ndarray,
    means: np.ndarray,
    basis: np.ndarray,
    fitted: np.ndarray,
    scale: float,
    out: np.ndarray,
) -> None:
    """out = (raw - means - basis @ fitted) x scale, in float64 until it is stored."""
    line = np.empty(1024)
    for start in range(0, raw.shape[1], line.size):
        used = min(line.size, raw.shape[1] - start)
        for i in range(len(raw)):
            row, target, mean = raw[i, start:], out[i, start:], means[i]
            for j in range(used):
                line[j] = row[j] - mean
            for term in range(len(fitted)):
                own, weight = fitted[term, start:], basis[i, term]
                for j in range(used if weight else 0):
                    line[j] -= weight * own[j]
            for j in range(used):
                target[j] = line[j] * scale


@dataclass(frozen=True)
class Survey:
    cleaned: Cleaned
    column_means: np.ndarray
    magnitude: float
    """The mean square of the raw values times scale squared, which bounds their rounding error."""


@dataclass(frozen=True)
class Scores:
    """Some rows of the cleaned matrix times maps. Parts stay in the store until they are read."""

    places: Stacked
    values: Stacked
    """(rows x maps)"""
    row_means: Stacked


@dataclass(frozen=True)
class Search:
    """Leading singular vectors of the cleaned matrix, as far as they have been found."""

    maps: np.ndarray
    """(found x columns) float32, orthonormal."""
    squares: np.ndarray
    """(found,): squared singular values, largest first."""
    total: float
    """The sum of squares of the whole matrix."""
    settled: bool
    scores: list[Scores]
    rotation: np.ndarray
    """scores @ rotation are orthonormal, and they combine the rows into the maps."""


def survey(
    values: Array, rows: np.ndarray | None, nuisance: np.ndarray, centre_rows: bool
) -> Survey:
    """A driver. One pass fits the nuisance, which is orthonormal (rows x terms), to each column."""
    unfitted = Cleaned(values, rows, nuisance, centre_rows, np.empty(0))
    parts = tasks.map("survey", partial(_fit_nuisance, unfitted), unfitted.shares(0))
    return tasks.call("survey", _join_fits, unfitted, parts)


def column_gram(cleaned: Cleaned) -> np.ndarray:
    """A driver. The Gram matrix of the columns, in float64."""
    shares = cleaned.shares(8 * cleaned.values.shape[1] ** 2)
    return tasks.call("gram", _total, tasks.map("gram", partial(_gram, cleaned), shares))


def scores(cleaned: Cleaned, maps: np.ndarray) -> list[Scores]:
    """A driver. The cleaned rows times `maps` (maps x columns)."""
    parts = tasks.map("project", partial(_scores, cleaned, maps), cleaned.shares(0))
    return [own for part in parts for own in part]


def gather(parts: list[Scores], rotation: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """All scores @ rotation, and the row means, in the order of the rows in use."""
    joined, means = np.empty((height, rotation.shape[1])), np.empty(height)
    for part in parts:
        places = np.asarray(part.places)
        joined[places], means[places] = np.asarray(part.values) @ rotation, part.row_means
    return joined, means


def search(cleaned: Cleaned, count: int, keep_scores: bool, spare_count: int = 0) -> Search:
    """A driver. Subspace iteration (Halko, Martinsson and Tropp 2011) from a fixed start.

    Where eigenvalues are too close to be told apart in `PASSES` passes, as those of noise are, the
    maps are mixtures of their vectors that explain nearly as much. The last `spare_count` of
    the `count` maps need not converge.
    """
    width, count = max(search_width(count - spare_count), count + 8), count - spare_count
    columns = cleaned.values.shape[1]
    maps = tasks.call("search", _start, cleaned, width)
    shares = cleaned.shares(4 * width * columns)
    for done in range(PASSES):
        parts = tasks.map("search", partial(_multiply, cleaned, maps, keep_scores), shares)
        found = tasks.call("search", _improve, parts, count)
        if (found.settled and done) or not found.maps.shape[0]:
            break
        maps = found.maps
    return found


def _tiles(matrix: np.ndarray) -> list[slice]:
    return spans(matrix.shape[1], max(256, _TILE // max(len(matrix), 1)))


@dataclass(frozen=True)
class _Fit:
    terms: np.ndarray
    sums: Stacked
    """(terms + 1) x columns. The last row is the plain sum."""
    squares: float


def _fit_nuisance(cleaned: Cleaned, share: slice) -> _Fit:
    rows = np.arange(len(cleaned.nuisance)) if cleaned.rows is None else cleaned.rows
    used = cleaned.nuisance[(rows >= share.start) & (rows < share.stop)]
    terms = np.flatnonzero(used.any(axis=0))
    sums, squares = np.zeros((terms.size + 1, cleaned.values.shape[1])), 0.0
    for places, raw in cleaned.raw(share):
        weights = np.vstack([cleaned.nuisance[places][:, terms].T, np.ones(len(places))])
        for span in _tiles(raw):
            tile = raw[:, span].astype(float, order="C")
            if not np.isfinite(square := np.vdot(tile, tile)):
                refuse_non_finite(tile, span.start, rows[places])
            sums[:, span] += weights @ tile
            squares += float(square)
    return _Fit(terms, Stacked([sums]), squares)


def _join_fits(unfitted: Cleaned, parts: list[_Fit]) -> Survey:
    (height, terms), columns = unfitted.nuisance.shape, unfitted.values.shape[1]
    sums = np.zeros((terms + 1, columns))
    for part in parts:
        sums[[*part.terms, terms]] += np.asarray(part.sums)
    square = sum(part.squares for part in parts) / (height * columns)
    needs_scale = 0 < square < np.inf and not 1e-3 < square < 1e3
    scale = float(2.0 ** -np.ceil(np.log2(square) / 2)) if needs_scale else 1.0
    cleaned = replace(unfitted, coefficients=sums[:-1], scale=scale)
    return Survey(cleaned, sums[-1] / height, square * scale**2)


def _gram(cleaned: Cleaned, share: slice) -> Stacked:
    gram = np.zeros((cleaned.values.shape[1],) * 2)
    for _, block, _ in cleaned.blocks(share, np.float64):
        gram += block.T @ block
    return Stacked([gram])


def _total(parts: list[Stacked]) -> np.ndarray:
    total = np.zeros(parts[0].shape, parts[0].dtype)
    for part in parts:
        tasks.checkpoint()
        total += np.asarray(part)
    return total


def _pack(pieces: Sequence[tuple[np.ndarray, ...]]) -> list[Scores]:
    """One for all the blocks of a share, or none if no row of it is in use."""
    joined = [Stacked([np.concatenate(own)]) for own in zip(*pieces, strict=True)]
    return [Scores(*joined)] if pieces else []


def _scores(cleaned: Cleaned, maps: np.ndarray, share: slice) -> list[Scores]:
    blocks = cleaned.blocks(share, maps.dtype.type)
    return _pack([(places, block @ maps.T, means) for places, block, means in blocks])


def _start(cleaned: Cleaned, width: int) -> np.ndarray:
    """Random maps, plus random combinations of the first rows, which save a pass.

    Those rows are left out if one direction dominates them, since float32 would lose the weak ones.
    """
    rng = np.random.default_rng(0)
    maps = rng.standard_normal((width, cleaned.values.shape[1]), np.float32)
    first_rows = slice(0, min(8 * width, cleaned.values.shape[0]))
    for _, block, _ in islice(cleaned.blocks(first_rows, np.float32), 1):
        sketch = rng.standard_normal((width, len(block)), np.float32) @ block
        eigenvalues = np.linalg.eigvalsh(sketch @ sketch.T)
        if eigenvalues[0] > 1e-3 * eigenvalues[-1]:
            maps += sketch * (10 / sketch.std())
    return maps


@dataclass(frozen=True)
class _Product:
    scores: list[Scores]
    gram: np.ndarray
    """Of the scores."""
    maps: Stacked
    """scores.T @ rows"""
    total: float


def _multiply(cleaned: Cleaned, maps: np.ndarray, keep_scores: bool, share: slice) -> _Product:
    gram, product, total, pieces = np.zeros((len(maps),) * 2), np.zeros_like(maps), 0.0, []
    for places, block, means in cleaned.blocks(share, np.float32):
        own = block @ maps.T
        for span in _tiles(maps):
            product[:, span] += own.T @ block[:, span]
        gram += own.T.astype(float) @ own
        total += float(np.vecdot(block, block).sum(dtype=float))
        if keep_scores:
            pieces.append((places, own, means))
    return _Product(_pack(pieces), gram, Stacked([product]), total)


def _improve(parts: list[_Product], count: int) -> Search:
    """The singular vectors of the matrix within the span of the scores."""
    maps = _total([part.maps for part in parts])
    before, axes = np.linalg.eigh(sum(part.gram for part in parts))
    real = before > SPAN * before[-1]
    rotation, gram = axes[:, real] / np.sqrt(before[real]), np.zeros((real.sum(),) * 2)
    for span in _tiles(maps):
        tile = rotation.T @ maps[:, span]
        gram += tile @ tile.T
    squares, axes = np.linalg.eigh(gram)
    squares, rotation = squares[::-1], rotation @ axes[:, ::-1]
    for span in _tiles(maps):
        maps[: len(squares), span] = (rotation / np.sqrt(squares)).T @ maps[:, span]
    wanted = squares[:count]
    return Search(
        maps=maps[: len(squares)],
        squares=squares,
        total=sum(part.total for part in parts),
        settled=bool(np.all(before[::-1][: len(wanted)] > (1 - SETTLED) * wanted)),
        scores=[own for part in parts for own in part.scores],
        rotation=rotation,
    )
