"""Dice, matching and clustering, against their plain definitions."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid_compute.numerics import consensus, matching


def plain_signs(maps):
    size = np.abs(maps)
    return np.sign(maps) * (size > np.percentile(size, 95, axis=1, keepdims=True))


def plain_dice(a, b):
    same = max(np.sum((a == sign * b) & (a != 0)) for sign in (1, -1))
    return 2 * same / max(np.count_nonzero(a) + np.count_nonzero(b), 1)


@given(st.integers(0, 999), st.integers(1, 700), st.booleans(), st.sampled_from(["f4", "f8"]))
def test_signs_and_dice_follow_the_definition(seed, columns, tied, dtype):
    maps = np.random.default_rng(seed).laplace(size=(5, columns)).astype(dtype)
    maps[3] = maps[4] - 2 * maps[0]
    maps = np.round(maps / 2) if tied else maps
    expected, signs = plain_signs(maps.astype(float)), matching.signs_of(maps)
    np.testing.assert_array_equal(matching.unpack(signs, columns), expected)
    np.testing.assert_array_equal(matching.pack(expected), signs)
    plain = [[plain_dice(a, b) for b in expected[1:]] for a in expected]
    np.testing.assert_allclose(matching.dice(signs, signs[1:]), plain, atol=1e-15)


def test_greedy_takes_the_best_pair_and_optimal_the_best_sum():
    similarity = np.array([[0.9, 0.8, 0.0], [0.7, 0.1, 0.0]])
    assert similarity[matching.match(similarity)].tolist() == [0.9, 0.1]
    assert similarity[matching.match(similarity, "optimal")].tolist() == [0.8, 0.7]


def test_sketches_keep_correlations():
    rng = np.random.default_rng(0)
    for columns, error in [(3000, 1e-5), (100_000, 0.04)]:
        maps = 5 + rng.standard_normal((6, 4)) @ rng.laplace(size=(4, columns)).cumsum(axis=1)
        points = consensus.sketch(maps)
        lengths = np.linalg.norm(points, axis=1)
        np.testing.assert_allclose(lengths, maps.std(axis=1), rtol=1e-5)
        found = points @ points.T / np.outer(lengths, lengths)
        np.testing.assert_allclose(found, np.corrcoef(maps), atol=error)


def shuffled(truth, runs, rng):
    count = len(truth)
    scales = rng.choice([-3, -1, 0.5, 2], (runs, count, 1))
    return np.array([truth[rng.permutation(count)] for _ in range(runs)]) * scales


def mixed(points, clusters):
    return np.einsum("krc,rcd->kd", clusters.mixture, points)


def test_equal_runs_are_their_own_consensus_even_if_their_maps_correlate():
    rng = np.random.default_rng(0)
    points = shuffled(rng.standard_normal((4, 50)) + 2 * rng.standard_normal(50), 6, rng)
    clusters = consensus.cluster(points, 2)
    np.testing.assert_allclose(mixed(points, clusters), points[2], atol=1e-9)
    assert clusters.share.tolist() == [1] * 4


@pytest.mark.parametrize("linked", [1500, 20])
def test_quality_is_similarity_inside_minus_outside(linked, monkeypatch):
    monkeypatch.setattr(consensus, "LINKED_MAPS", linked)
    rng = np.random.default_rng(1)
    truth = np.eye(3, 40)
    points = truth + rng.standard_normal((12, 3, 40)) * [[0.01], [0.05], [0.1]]
    clusters = consensus.cluster(points, 11)
    unit = points / np.linalg.norm(points, axis=2, keepdims=True)
    for k in range(3):
        inside = np.mean([abs(a @ b) for a, b in itertools.combinations(unit[:, k], 2)])
        outside = np.abs(np.delete(unit, k, axis=1) @ unit[:, k].T).mean()
        assert clusters.quality[k] == pytest.approx(inside - outside)
    found = mixed(points, clusters)
    assert (found.diagonal() / np.linalg.norm(found, axis=1)).min() > 0.97


def test_optima_share_a_vote_and_better_ones_weigh_more():
    rng = np.random.default_rng(3)
    first, second, third = (np.eye(3, 30) + 0.05 * rng.standard_normal((3, 30)) for _ in range(3))
    points = np.concatenate([shuffled(first, 4, rng), [second, third]])
    votes = consensus.run_weights(points, np.array([-3.0] * 4 + [-1, -5]))
    np.testing.assert_allclose(votes / votes[4], [np.exp(-1) / 4] * 4 + [1, np.exp(-2)])
    found = mixed(points, consensus.cluster(points, 4, votes))
    assert np.linalg.norm(found - second) < 0.5 * np.linalg.norm(found - first)


def test_a_component_that_runs_lose_has_a_lower_share():
    rng = np.random.default_rng(2)
    points = np.eye(4, 30) + 0.01 * rng.standard_normal((8, 4, 30))
    points[:2, 1] = points[:, 3] = 0
    clusters = consensus.cluster(points, int(consensus.closeness(points).argmax()))
    assert clusters.share.tolist() == [1, 0.75, 1, 0]
    assert clusters.quality[3] == 0
    assert not mixed(points, clusters)[3].any()
