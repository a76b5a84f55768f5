"""Mixtures against scipy's densities, scikit-learn's EM and known classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.mixture import GaussianMixture

from unbraid_compute.data.tensor_entries import FROBENIUS, as_entries
from unbraid_compute.numerics.mixtures import families
from unbraid_compute.numerics.mixtures.em import fit_mixture, log_likelihood
from unbraid_compute.numerics.mixtures.passes import add_class_sums, log_odds
from unbraid_compute.numerics.mixtures.statistics import Statistics


def chunks(statistics):
    return [np.ascontiguousarray(part, np.float32) for part in np.array_split(statistics, 2, 1)]


def fit(family, statistics, classes):
    rng, limits = np.random.default_rng(0), {"tolerance": 1e-6, "max_iterations": 500}
    fits = [fit_mixture(family, chunks(statistics), classes, rng, **limits) for _ in range(5)]
    return max(fits, key=lambda mixture: mixture.log_likelihood)


def assert_densities(family, mixture, statistics, densities):
    """`densities` (classes x columns) are scipy's logs, at the mixture's parameters."""
    joint = densities + np.log(mixture.shares)[:, None]
    odds = np.hstack([log_odds(chunk, mixture.scores(), 0.0) for chunk in chunks(statistics)])
    np.testing.assert_allclose(odds, joint[:-1] - joint[-1], rtol=1e-4, atol=2e-3)
    expected = special.logsumexp(joint, axis=0).mean()
    assert log_likelihood(family, mixture, chunks(statistics)) == pytest.approx(expected, abs=1e-3)


@given(st.integers(2, 25), st.integers(1, 12), st.integers(1, 1200), st.sampled_from([1, 100]))
def test_passes_follow_their_formulas(classes, size, columns, spread):
    rng = np.random.default_rng([classes, size, columns])
    statistics = rng.standard_normal((size, columns), np.float32)
    coefficients = spread * rng.standard_normal((classes, size + 1), np.float32)
    extended = np.vstack([statistics, np.ones(columns)])
    scores = coefficients @ extended
    weights = special.softmax(scores, axis=0)

    for bound in (300.0, 12.0):
        bounded = np.log((weights[:-1] + np.exp(-bound)) / (weights[-1] + np.exp(-bound)))
        np.testing.assert_allclose(log_odds(statistics, coefficients, bound), bounded, atol=1e-3)
    exact = scores[:-1] - scores[-1]
    np.testing.assert_allclose(log_odds(statistics, coefficients, 0.0), exact, atol=1e-3)
    for hard, shares, objective in [
        (False, weights, special.logsumexp(scores, axis=0)),
        (True, scores == scores.max(axis=0), scores.max(axis=0)),
    ]:
        sums = np.zeros(coefficients.shape)
        total = add_class_sums(statistics, coefficients, hard, sums)
        assert total == pytest.approx(objective.sum(), rel=1e-5, abs=1e-2)
        np.testing.assert_allclose(sums, shares @ extended.T, atol=5e-3)


def test_wisharts_are_recovered_in_order_of_determinant():
    truth = [(12, np.diag([3, 1, 1]) / 48), (60, (np.eye(3) + 0.5) / 60), (25, np.eye(3) / 10)]
    tensors = np.vstack([stats.wishart(*own).rvs(700, random_state=1) for own in truth[::-1]])
    statistics = np.vstack([(as_entries(tensors) * FROBENIUS).T, np.linalg.slogdet(tensors)[1]])
    family = families.Wishart(6)
    mixture = fit(family, statistics, 3)
    truth.sort(key=lambda own: np.linalg.det(own[1]))
    degrees, scales = mixture.parameters["degrees_of_freedom"], mixture.parameters["scales"]
    np.testing.assert_allclose(degrees, [own[0] for own in truth], rtol=0.08)
    for found, (_, scale) in zip(scales, truth, strict=True):
        np.testing.assert_allclose(found, scale, atol=0.1 * scale.max())
    densities = [stats.wishart(*own).logpdf(tensors.T) for own in zip(degrees, scales, strict=True)]
    assert_densities(family, mixture, statistics, np.array(densities))


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    centres = np.array([[3, 2, 1], [-2, -1, 0], [0, 3, -2]])[rng.choice(3, 1500, p=[0.5, 0.3, 0.2])]
    return (centres + rng.standard_normal((1500, 3)) * [1, 0.5, 0.8]).T


def test_gaussians_with_a_shared_diagonal(blobs):
    family = families.SharedDiagonal(3)
    mixture = fit(family, blobs, 3)
    means, variances = mixture.parameters["means"], mixture.parameters["variances"][0]
    np.testing.assert_allclose(means, [[-2, -1, 0], [0, 3, -2], [3, 2, 1]], atol=0.15)
    np.testing.assert_allclose(variances, [1, 0.25, 0.64], rtol=0.1)
    densities = [stats.multivariate_normal(mean, variances).logpdf(blobs.T) for mean in means]
    assert_densities(family, mixture, blobs, np.array(densities))


def test_full_covariances_equal_scikit_learns(blobs):
    family, statistics = families.FullCovariance(3, np.zeros(3)), families.with_products(blobs)
    mixture = fit(family, statistics, 3)
    peer = GaussianMixture(3, tol=1e-7, random_state=0).fit(blobs.T)
    order = np.argsort(peer.means_.mean(axis=1))
    np.testing.assert_allclose(mixture.parameters["means"], peer.means_[order], atol=2e-3)
    np.testing.assert_allclose(
        mixture.parameters["covariances"], peer.covariances_[order], atol=3e-3
    )
    assert mixture.log_likelihood == pytest.approx(peer.score(blobs.T), abs=1e-4)
    assert family.free_parameters(3) + 2 == peer._n_parameters()


def test_bernoullis():
    rng = np.random.default_rng(0)
    truth = rng.permuted(np.repeat([[0.9, 0.5], [0.7, 0.0]], 15, axis=1), axis=1)
    maps = rng.random((30, 2000)) < truth[np.arange(2000) % 2].T
    family = families.Bernoulli(30)
    mixture = fit(family, maps, 2)
    chances = mixture.parameters["probabilities"]
    np.testing.assert_allclose(chances, truth, atol=0.06)
    assert chances.min() > 0.005
    densities = stats.bernoulli(chances[:, :, None]).logpmf(maps).sum(axis=1)
    assert_densities(family, mixture, maps, densities)


def test_emptied_classes_restart_and_the_fit_still_ends():
    scales = np.repeat([1.0, 2.0, 4.0], 100)
    statistics = np.vstack([np.outer(as_entries(np.eye(3)), scales), 3 * np.log(scales)])
    mixture = fit(families.Wishart(6), statistics, 8)
    assert mixture.restarts > 0
    assert mixture.converged
    assert np.isfinite(mixture.scores()).all()


def test_statistics_pick_columns_across_chunks():
    values = np.arange(80_000.0).reshape(2, -1)
    positions = np.array([0, 5, 5, 39_000, 39_999])
    picked = Statistics(values, 2, np.negative).at(positions)
    np.testing.assert_array_equal(picked.gather(), -values[:, positions])
    np.testing.assert_array_equal(picked.at(np.array([2, 3])).gather(), -values[:, [5, 39_000]])
