"""Principal components of a matrix, scaled to unit variance over its columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from unbraid_compute import tasks
from unbraid_compute.data.matrix import Array, size_of
from unbraid_compute.errors import InvalidInput, NumericalError
from unbraid_compute.numerics import gram, rowwise
from unbraid_compute.numerics.footprint import GRAM_SIDE, is_searched

FLOAT32_SPAN = 1e-5
"""Float32 products resolve eigenvalues down to this share of the largest."""
_TOO_WIDE = "The values of the data span too many orders of magnitude."


@dataclass(frozen=True)
class Spectrum:
    """The eigenpairs of the rows' covariance, once nuisance and row means are removed."""

    values: np.ndarray
    """(rank,), largest first, in the data's units squared. Only the leading ones if cut short."""
    vectors: np.ndarray
    """(rows x len(values)), each signed so that its largest entry is positive."""
    total: float
    """The sum of all eigenvalues."""
    dimensions: int
    """The largest rank that the shape and the nuisance allow."""
    samples: int
    resolved: int
    """How many of the values the arithmetic has resolved."""


@dataclass(frozen=True)
class Whitened:
    """data = dewhitening @ values + nuisance + row_means + residual."""

    values: np.ndarray
    """(components x columns) float32. Rows have mean 0 and variance 1, and are uncorrelated."""
    vectors: np.ndarray
    """(rows x components)"""
    eigenvalues: np.ndarray
    """The kept ones first. With a rule for the order, all others follow."""
    total: float
    dimensions: int
    column_means: np.ndarray
    """(columns,), of the raw data."""
    row_means: np.ndarray
    """(rows,), once the nuisance is removed."""
    whole_spectrum: bool = False
    """Whether `eigenvalues` holds one for each dimension, all of them resolved."""

    @property
    def components(self) -> int:
        return self.vectors.shape[1]

    @property
    def offsets(self) -> np.ndarray:
        """(components,): the means that the rows of `values` would have with the row means kept."""
        return self.row_means @ self.vectors / np.sqrt(self.eigenvalues[: self.components])

    @property
    def dewhitening(self) -> np.ndarray:
        """(rows x components)"""
        return self.vectors * np.sqrt(self.eigenvalues[: self.components])


Order = int | Callable[[Spectrum], int]
"""A number of components, or a rule that picks one. A rule is sent along with tasks."""


def whiten(
    values: Array,
    order: Order,
    nuisance: np.ndarray | None = None,
    *,
    rows: np.ndarray | None = None,
    centre_rows: bool = True,
    field: str = "components",
    at_most: bool = False,
    loadings: bool = True,
    input_noise: float = 0.0,
    row_vectors: bool = False,
    spare_count: int = 0,
) -> Whitened:
    """A driver that streams over `values` (rows x columns).

    `nuisance` is an orthonormal basis (rows x terms) to remove from each column, and `rows` picks
    the rows to use. More components than the rank are refused, in the name of `field`, unless the
    order is `at_most`. Without `loadings`, `vectors` and `row_means` may come with no rows.
    `input_noise` is the eigenvalue of any rounding before `values` were centred. With
    `row_vectors`, a rule gets the eigenvectors even of a tall matrix of up to `GRAM_SIDE` rows. An
    iterative search does not wait for the last `spare_count` components to converge.
    """
    height = values.shape[0] if rows is None else len(rows)
    nuisance = np.empty((height, 0)) if nuisance is None else nuisance
    job = _Whitening(
        values, order, nuisance, rows, centre_rows, field, at_most, loadings, input_noise
    )
    is_tall = height > max(values.shape[1], GRAM_SIDE * row_vectors)
    exact = job.tall if is_tall else job.wide
    is_iterative = is_searched((height, values.shape[1]), order)
    driver = partial(job.searched, spare_count) if is_iterative else exact
    return tasks.fuse("whiten", driver, size=size_of(values))


@dataclass(frozen=True)
class _Whitening:
    values: Array
    order: Order
    nuisance: np.ndarray
    rows: np.ndarray | None
    centre_rows: bool
    field: str
    at_most: bool
    loadings: bool
    input_noise: float

    def wide(self) -> Whitened:
        centring = tasks.call("whiten", self._centring)
        for dtype in (np.float32, np.float64):
            moments = gram.moments(self.values, centring, dtype)
            plan = tasks.call("whiten", self._plan, moments, centring, dtype)
            if plan:
                break
        assert plan
        complete, weights, shift = plan
        white, column_means = gram.project(self.values, centring, weights, shift, dtype)
        return complete(values=white, column_means=column_means)

    def _centring(self) -> gram.Centring:
        ones = np.ones(len(self.nuisance))
        by_column = bool(np.abs(self._clean(ones)).max() < 1e-9)
        return gram.estimate_centring(self.values, self.rows, by_column)

    def _clean(self, matrix: np.ndarray) -> np.ndarray:
        return matrix - self.nuisance @ (self.nuisance.T @ matrix)

    def _plan(
        self, moments: gram.Moments, centring: gram.Centring, dtype: type
    ) -> tuple[Callable[..., Whitened], np.ndarray, np.ndarray] | None:
        """The projection that whitens, or None if float32 was too coarse to find it."""
        if not np.isfinite(moments.gram).all():
            if dtype is np.float32:
                return None
            raise NumericalError(_TOO_WIDE)
        samples = self.values.shape[1]
        drift = moments.sums / samples
        means = drift + centring.offsets * centring.scale
        covariance = moments.gram / samples - np.outer(drift, drift)
        largest = float(np.trace(moments.gram)) / samples
        if not self.centre_rows:
            covariance += np.outer(means, means)
        covariance = self._clean(self._clean(covariance).T)
        spectrum = self._spectrum(covariance, largest, centring.magnitude, centring.scale, dtype)
        count = self._count(spectrum, dtype)
        if count is None:
            return None
        vectors = self._clean(spectrum.vectors[:, :count])
        weights = (vectors / np.sqrt(spectrum.values[:count])).T / centring.scale
        shift = weights @ (drift if self.centre_rows else drift - means)
        row_means = self._clean(means) / centring.scale * self.centre_rows
        return self._partly(spectrum, vectors, row_means), weights, shift

    def tall(self) -> Whitened:
        """More rows than columns: the smaller Gram matrix is that of the columns."""
        survey = rowwise.survey(self.values, self.rows, self.nuisance, self.centre_rows)
        products = rowwise.column_gram(survey.cleaned)
        spectrum, maps = tasks.call("whiten", self._column_axes, products, survey)
        scores = rowwise.scores(survey.cleaned, maps) if self.loadings else []
        return tasks.call("whiten", self._from_maps, survey, spectrum, maps, scores)

    def _column_axes(
        self, products: np.ndarray, survey: rowwise.Survey
    ) -> tuple[Spectrum, np.ndarray]:
        if not np.isfinite(products).all():
            raise NumericalError(_TOO_WIDE)
        covariance, scale = products / len(products), survey.cleaned.scale
        spectrum = self._spectrum(covariance, np.trace(covariance), survey.magnitude, scale, float)
        maps = spectrum.vectors[:, : self._count(spectrum, float)].T
        return replace(spectrum, vectors=np.empty(0)), np.ascontiguousarray(maps)

    def searched(self, spare_count: int) -> Whitened:
        """Too many rows and columns for either Gram matrix."""
        assert isinstance(self.order, int)
        survey = rowwise.survey(self.values, self.rows, self.nuisance, self.centre_rows)
        found = rowwise.search(survey.cleaned, self.order, self.loadings, spare_count)
        # The last task has no use for the nuisance's coefficients, which may be large.
        cleaned = replace(survey.cleaned, coefficients=np.empty(0))
        return tasks.call("whiten", self._from_search, replace(survey, cleaned=cleaned), found)

    def _from_search(self, survey: rowwise.Survey, found: rowwise.Search) -> Whitened:
        samples, scale = self.values.shape[1], survey.cleaned.scale
        values, total = found.squares / samples, found.total / samples
        rank = int(
            np.sum(values > rowwise.SPAN * total + self._input_noise(survey.magnitude, scale))
        )
        values, total = values[:rank] / scale**2, total / scale**2
        spectrum = Spectrum(values, np.empty(0), total, self._dimensions, samples, rank)
        count = self._count(spectrum, float)
        rotation = found.rotation[:, :count]
        return self._from_maps(survey, spectrum, found.maps[:count], found.scores, rotation)

    def _from_maps(
        self,
        survey: rowwise.Survey,
        spectrum: Spectrum,
        maps: np.ndarray,
        scores: list[rowwise.Scores],
        rotation: np.ndarray | None = None,
    ) -> Whitened:
        rotation = np.eye(len(maps)) if rotation is None else rotation
        vectors, row_means = rowwise.gather(scores, rotation, len(self.nuisance) * self.loadings)
        signs = _signs(vectors if self.loadings else maps.T)
        vectors *= signs / (np.linalg.norm(vectors, axis=0) if self.loadings else 1)
        white = np.multiply(maps, signs[:, None] * np.sqrt(maps.shape[1]), dtype=np.float32)
        complete = self._partly(spectrum, vectors, row_means)
        return complete(values=white, column_means=survey.column_means)

    @property
    def _dimensions(self) -> int:
        height, terms = self.nuisance.shape
        return max(min(height - terms, self.values.shape[1] - self.centre_rows), 0)

    def _input_noise(self, magnitude: float, scale: float) -> float:
        """The largest eigenvalue that the rounding of the input alone can give."""
        precision = np.finfo(self.values.dtype).eps if self.values.dtype.kind == "f" else 0.0
        height, samples = len(self.nuisance), self.values.shape[1]
        noise = magnitude * float(precision) ** 2 * max(1.0, height / samples)
        return noise + self.input_noise * scale**2

    def _spectrum(
        self, covariance: np.ndarray, largest: float, magnitude: float, scale: float, dtype: type
    ) -> Spectrum:
        size, dimensions, samples = len(covariance), self._dimensions, self.values.shape[1]
        wanted = min(self.order, size) if isinstance(self.order, int) else size
        few = size > 100 and wanted < size // 4
        values, vectors = scipy.linalg.eigh(
            covariance,
            subset_by_index=(size - wanted, size - 1) if few else None,
            driver="evr" if few else "evd",
            check_finite=False,
        )
        values, vectors = values[::-1][:dimensions], vectors[:, ::-1][:, :dimensions]
        # Below this floor an eigenvalue is rounding error, of the arithmetic or of the input.
        rank = int(np.sum(values > 1e-14 * largest + self._input_noise(magnitude, scale)))
        resolved = int(np.sum(values > FLOAT32_SPAN * largest)) if dtype is np.float32 else rank
        vectors = vectors[:, :rank] * _signs(vectors[:, :rank])
        total = float(np.trace(covariance)) / scale**2
        return Spectrum(
            values[:rank] / scale**2, vectors, total, dimensions, samples, min(resolved, rank)
        )

    def _count(self, spectrum: Spectrum, dtype: type) -> int | None:
        """The number of components, or None if only float64 can tell."""
        rank = len(spectrum.values)
        needed = self.order if isinstance(self.order, int) else spectrum.dimensions
        needed = min(needed, spectrum.dimensions) if self.at_most else needed
        if dtype is np.float32 and needed > spectrum.resolved:
            return None
        if not rank:
            raise InvalidInput("data: nothing varies once means, trends and confounds are removed.")
        count = self.order if isinstance(self.order, int) else self.order(spectrum)
        if count > rank and not self.at_most:
            raise InvalidInput(
                f"{self.field}: {count} were asked for, but the data has rank {rank} once means, "
                f"trends and confounds are removed. Ask for at most {rank}."
            )
        return min(count, rank)

    @staticmethod
    def _partly(
        spectrum: Spectrum, vectors: np.ndarray, row_means: np.ndarray
    ) -> Callable[..., Whitened]:
        return partial(
            Whitened,
            vectors=np.ascontiguousarray(vectors),
            eigenvalues=spectrum.values,
            total=spectrum.total,
            dimensions=spectrum.dimensions,
            row_means=row_means,
            whole_spectrum=spectrum.resolved == spectrum.dimensions,
        )


def _signs(vectors: np.ndarray) -> np.ndarray:
    return np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])
