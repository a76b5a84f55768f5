"""Every path of whitening against a plain SVD in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics import footprint, gram, order, rowwise
from unbraid_compute.numerics.nuisance import extended, trends
from unbraid_compute.numerics.whitening import whiten
from unbraid_compute.threads import on_threads

SHAPES = {
    "wide": (40, 3000),
    "wide_by_blas": (400, 2500),
    "tall": (900, 60),
    "searched": (500, 700),
}


@pytest.fixture(params=SHAPES)
def shape(request, monkeypatch):
    """Small blocks, so that small matrices take the paths of large ones."""
    monkeypatch.setattr(rowwise, "READ_BYTES", 2**17)
    monkeypatch.setattr(gram, "READ_BYTES", 2**17)
    monkeypatch.setattr(footprint, "GRAM_SIDE", 450)
    assert footprint.is_searched(SHAPES[request.param], 5) == (request.param == "searched")
    return SHAPES[request.param]


def low_rank(shape, sizes=(9, 7, 5, 4, 3), noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((shape[0], len(sizes))) * sizes
    return loadings @ rng.laplace(size=(len(sizes), shape[1])) + noise * rng.standard_normal(shape)


def two_runs(height):
    runs = [Run(name="a", length=height // 3), Run(name="b", length=height - height // 3)]
    design = np.random.default_rng(1).standard_normal((height, 2))
    return extended(trends(Rows.of_runs(runs), 1), design)


def assert_as_svd(white, values, nuisance, centre_rows=True, tolerance=2e-4):
    clean = values.astype(float) - nuisance @ (nuisance.T @ values)
    means = clean.mean(axis=1) * centre_rows
    left, singular, right = np.linalg.svd(clean - means[:, None], full_matrices=False)
    count, columns = white.values.shape
    signs = np.sign(left[np.abs(left).argmax(axis=0), np.arange(len(singular))])[:count]
    np.testing.assert_allclose(
        white.eigenvalues[:count], singular[:count] ** 2 / columns, tolerance
    )
    np.testing.assert_allclose(white.total, np.sum(singular**2) / columns, tolerance)
    np.testing.assert_allclose(white.vectors, left[:, :count] * signs, atol=tolerance)
    expected = right[:count] * signs[:, None] * np.sqrt(columns)
    np.testing.assert_allclose(white.values, expected, atol=10 * tolerance)
    np.testing.assert_allclose(white.row_means, means, atol=1e-4 * np.abs(clean).max())
    means = values.mean(axis=0, dtype=float)
    np.testing.assert_allclose(white.column_means, means, atol=1e-5 * np.abs(values).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_scanner_data_with_trends_and_confounds(shape, dtype):
    nuisance = two_runs(shape[0])
    drift = 300 * nuisance @ np.random.default_rng(2).standard_normal((nuisance.shape[1], shape[1]))
    values = (low_rank(shape) + drift + np.linspace(2e3, 2e4, shape[1])).astype(dtype)
    assert_as_svd(whiten(values, 5, nuisance), values, nuisance)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_squares_that_leave_float32(shape, scale):
    values = (scale * low_rank(shape)).astype(np.float32)
    assert_as_svd(whiten(values, 5), values, np.empty((shape[0], 0)))


def test_chosen_rows_of_a_stored_matrix_without_centring(shape):
    values = (low_rank((shape[0] + 300, shape[1])) + 2).astype(np.float32)
    rows = np.random.default_rng(3).permutation(shape[0] + 20)[: shape[0]]
    white = whiten(Stacked(np.array_split(values, 7)), 5, rows=rows, centre_rows=False)
    assert_as_svd(white, values[rows], np.empty((shape[0], 0)), centre_rows=False)


def test_parts_threads_and_memory_order_change_no_bit(shape):
    values, nuisance = low_rank(shape).astype(np.float32), two_runs(shape[0])
    with on_threads(1):
        expected = whiten(values, 5, nuisance)
    for other in [Stacked(np.array_split(values, 7)), np.asfortranarray(values)]:
        with on_threads(3):
            white = whiten(other, 5, nuisance)
        np.testing.assert_array_equal(white.values, expected.values)
        np.testing.assert_array_equal(white.vectors, expected.vectors)


def test_eigenvalues_that_span_more_than_float32_resolves(shape):
    values = low_rank(shape, sizes=(3e4, 100, 5, 2, 1), noise=0.01)
    assert_as_svd(whiten(values, 5), values, np.empty((shape[0], 0)), tolerance=5e-3)


def test_more_components_than_the_rank(shape):
    values = low_rank(shape, noise=0).astype(np.float32)
    with pytest.raises(InvalidInput, match=r"order: 7 were asked for.* rank 5 "):
        whiten(values, 7, field="order")
    assert whiten(values, 7, at_most=True).components == 5
    with pytest.raises(InvalidInput, match="nothing varies"):
        whiten(np.ones(shape, np.float32), 5)


def test_a_value_that_is_not_finite_is_named(shape):
    values = low_rank(shape).astype(np.float32)
    values[33, 57] = np.nan
    with pytest.raises(InvalidInput, match="row 33, column 57 is nan"):
        whiten(values, 5)


def test_a_search_into_the_noise_explains_nearly_as_much(monkeypatch):
    values = low_rank((500, 700)).astype(np.float32)
    exact = whiten(values, 12)
    monkeypatch.setattr(footprint, "GRAM_SIDE", 450)
    white = whiten(values, 12)
    np.testing.assert_allclose(white.eigenvalues[:12], exact.eigenvalues[:12], rtol=0.03)
    np.testing.assert_allclose(white.values @ white.values.T / 700, np.eye(12), atol=1e-5)
    centred = values - white.row_means[:, None]
    np.testing.assert_allclose(np.linalg.pinv(white.dewhitening) @ centred, white.values, atol=1e-3)


@given(st.integers(2, 70), st.integers(3, 1200), st.integers(0, 9))
def test_any_shape_comes_out_white(height, columns, seed):
    count = min(height, columns - 1, 1 + seed)
    white = whiten(low_rank((height, columns), seed=seed).astype(np.float32), count).values
    np.testing.assert_allclose(white @ white.T / columns, np.eye(count), atol=5e-3)
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=1e-4)


@pytest.mark.parametrize(("height", "noise"), [(30, 0.3), (30, 1e-4), (150, 0.3)])
def test_a_whitening_at_hand_gives_the_same_sample_size(height, noise):
    rng, none = np.random.default_rng(0), np.empty((height, 0))
    values = rng.normal(size=(height, 3)) @ rng.laplace(size=(3, 900))
    values += noise * rng.normal(size=(height, 300)).repeat(3, axis=1)
    white, columns = whiten(values, 3), Variables(count=900)
    assert white.whole_spectrum == ((height, noise) == (30, 0.3))
    fresh = order.independent_columns(values, columns, none)
    assert order.independent_columns(values, columns, none, white) == fresh < 900
