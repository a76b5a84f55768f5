import numpy as np
import pytest

import unbraid as ub
from tests.lattices import enumerate_fields, free_statistics
from unbraid_compute.methods.mrf.diagnostics import mixing

NEAREST = [(1, 0), (0, 1)]


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("positions", [NEAREST, [(1, 0), (0, 1), (1, -1), (-2, 1), (0, 2)]])
def test_chain_agrees_with_enumeration_for_asymmetric_potentials(positions, holes):
    theta = np.random.default_rng(1).normal(0, 0.5, (3, 3, len(positions)))
    initial, fixed = np.arange(9.0).reshape(3, 3) % 3, np.zeros((3, 3), bool)
    if holes:
        initial[0, 1], fixed[1, 1] = np.nan, True
    free = ~fixed & ~np.isnan(initial)
    _, counts, chances = enumerate_fields(initial, free, positions, theta)
    spec = ub.MRFSample(positions=positions, theta=theta, family="free", draws=6000, thinning=1)
    table = ub.run(spec, {"initial": initial, "fixed": fixed})["mixing"]
    errors = table["deviation"] / np.sqrt(table["effective_draws"])
    assert np.all(np.abs(table["mean"] - chances @ free_statistics(counts)) < 4 * errors + 1e-3)


@pytest.mark.parametrize("labels", [2, 5, 40])
def test_rows_of_a_long_lattice_are_independent_draws(labels):
    theta = np.random.default_rng(2).normal(0, 0.7, (labels, labels, 1))
    spec = ub.MRFSample(shape=(100_000, 2), positions=[(0, 1)], theta=theta, sweeps=12)
    field = ub.run(spec)["field"]
    counts = ub.mrf.cooccurrence(field, [(0, 1)])
    expected = len(field) * np.exp(theta) / np.exp(theta).sum()
    freedom = labels**2 - 1
    assert np.sum((counts - expected) ** 2 / expected) < freedom + 5 * np.sqrt(2 * freedom)
    assert abs(np.corrcoef(field[1:, 0], field[:-1, 0])[0, 1]) < 0.015


def test_forbidden_pairs_never_occur():
    theta = [[0, 0], [0, -1000]]
    for positions in (1, 3):
        field = ub.run(ub.MRFSample(shape=(60, 50), positions=positions, theta=theta))["field"]
        assert field.any()
        assert not ub.mrf.cooccurrence(field, positions)[1, 1].any()


def test_region_fixed_pixels_and_labels_are_kept():
    rng = np.random.default_rng(0)
    region, fixed = rng.random((2, 30, 40)) < [[[0.8]], [[0.3]]]
    initial = rng.choice([3, 7, 10], (30, 40))
    data = {"initial": initial, "region": region, "fixed": fixed}
    field = ub.run(ub.MRFSample(theta=-0.5), data)["field"]
    assert np.array_equal(np.isnan(field), ~region)
    assert np.array_equal(field[region & fixed], initial[region & fixed])
    assert set(field[region]) == {3, 7, 10}
    assert np.mean(field[region & ~fixed] != initial[region & ~fixed]) > 0.4


def test_fields_of_a_stack_differ():
    fields = ub.run(ub.MRFSample(shape=(9, 11), theta=0, labels=3, fields=4))["field"]
    assert fields.shape == (4, 9, 11)
    assert len(np.unique(fields, axis=0)) == 4


def test_reruns_tell_mixed_chains_from_stuck_ones():
    mixed = ub.run(ub.MRFSample(shape=(20, 20), theta=-0.3, labels=2), reruns=4)
    assert mixed["chains"].shape == (4, 100, 1)
    assert mixed.summary["converged"]
    assert mixed.summary["r_hat"] < 1.05
    assert "Chains" in mixed.report()
    stuck = ub.run(ub.MRFSample(shape=(20, 20), theta=-3, labels=2, family="free"), reruns=6)
    assert not stuck.summary["converged"]


def test_effective_draws_match_an_autoregression():
    chains = np.random.default_rng(0).normal(size=(4, 5000, 1))
    for step in range(1, 5000):
        chains[:, step] += 0.8 * chains[:, step - 1]
    assert mixing(chains).effective_draws[0] == pytest.approx(20_000 / 9, rel=0.2)


@pytest.mark.parametrize(
    ("fields", "data", "message"),
    [
        ({"theta": -1, "labels": 2}, None, "shape"),
        ({"theta": -1, "shape": (5, 5)}, None, "labels"),
        ({"theta": np.zeros((2, 2, 3)), "shape": (5, 5)}, None, "theta"),
        ({"theta": [1, 2, 3], "labels": 2, "shape": (5, 5)}, None, "family"),
        ({"theta": np.nan, "labels": 2, "shape": (5, 5)}, None, "theta"),
        ({"theta": -1, "shape": (5, 5)}, np.eye(4), "shape"),
        ({"theta": -1, "labels": 2}, {"fixed": np.eye(4)}, "initial"),
        ({"theta": -1, "labels": 2}, {"mask": np.eye(4)}, "region"),
        ({"theta": -1, "labels": 2, "shape": (10**5, 10**5)}, None, "at most"),
    ],
)
def test_bad_input_is_named(fields, data, message):
    with pytest.raises(ub.InvalidInput, match=message):
        ub.run(ub.MRFSample(**fields), data)
