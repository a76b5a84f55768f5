import json

import numpy as np
import pytest
from scipy.optimize import brentq

import unbraid as ub
from tests.lattices import enumerate_fields
from unbraid_compute.methods.mrf import pseudo

TEXTURE = [(1, 0), (0, 1), (3, 2)]
TRUTH = [-0.8, -0.5, 0.4]
SIMULATED = "stochastic_approximation"


def draw(shape=(80, 80), seed=0, **fields):
    settings = {"positions": TEXTURE, "family": "oneeach", "theta": TRUTH, "labels": 3} | fields
    return ub.run(ub.MRFSample(shape=shape, **settings), seed=seed)["field"]


@pytest.fixture(scope="module")
def field():
    return draw()


def test_intervals_cover_the_truth():
    fields = draw((40, 40), fields=200)
    fit = ub.run(ub.MRFFit(positions=TEXTURE, family="oneeach"), ub.lattice(fields))
    assert (
        0.91 <= np.mean(np.abs(fit["parameters"] - TRUTH) < 1.96 * fit["standard_errors"]) <= 0.98
    )


def test_blocks_and_the_pilot_fit_change_nothing(field, monkeypatch):
    spec = ub.MRFFit(positions=TEXTURE, family="absdif")
    whole = ub.run(spec, field)
    monkeypatch.setattr(pseudo, "BLOCK_VALUES", 2**9)
    monkeypatch.setattr(pseudo, "PILOT", 1)
    pieces = ub.run(spec, field)
    for name in ("parameters", "standard_errors"):
        assert pieces[name] == pytest.approx(whole[name], abs=1e-5)


def test_stochastic_approximation_finds_the_exact_likelihood_estimate():
    # Separated by missing pixels, the tiles are independent copies of a lattice of 3 x 3.
    region = np.tile(np.pad(np.ones((3, 3), bool), (0, 1)), (12, 12))
    field = ub.run(ub.MRFSample(theta=-0.9, labels=2), {"region": region})["field"]
    observed = ub.mrf.statistics(field, 1, "onepar")[0] / 144

    def moments(parameter):
        theta = ub.mrf.expand(parameter, "onepar", 1, 2)
        _, counts, chances = enumerate_fields(np.eye(3), region[:3, :3], TEXTURE[:2], theta)
        unequal = (counts[:, 0, 1] + counts[:, 1, 0]).sum(axis=1)
        return chances @ unequal, chances @ (unequal - chances @ unequal) ** 2

    exact = brentq(lambda parameter: moments(parameter)[0] - observed, -3, 1)
    error = (144 * moments(exact)[1]) ** -0.5
    fit = ub.run(ub.MRFFit(estimator=SIMULATED), field)
    assert fit.summary["converged"]
    assert fit["parameters"][0] == pytest.approx(exact, abs=0.4 * error)
    assert fit["standard_errors"][0] == pytest.approx(error, rel=0.15)


def test_stochastic_approximation_needs_no_tuning_for_a_large_family():
    fit = ub.run(ub.MRFFit(positions=TEXTURE, family="free", estimator=SIMULATED), draw((50, 50)))
    truth = ub.mrf.contrasts(ub.mrf.expand(TRUTH, "oneeach", TEXTURE, 3))
    assert fit.summary["converged"]
    assert np.all(np.abs(fit["contrasts"] - truth) <= 4 * fit["contrast_errors"])


def test_chains_of_stochastic_approximation_agree(field):
    spec = ub.MRFFit(positions=TEXTURE, family="oneeach", estimator=SIMULATED)
    fit = ub.run(spec, field, reruns=3)
    assert fit.summary["converged"]
    assert fit.summary["r_hat"] < 1.2
    assert 0 < fit.summary["spread_in_errors"] < 0.5
    assert "Stochastic approximation" in fit.report()
    with pytest.raises(ub.InvalidInput, match="reruns"):
        ub.run(ub.MRFFit(), field, reruns=3)


@pytest.mark.parametrize("estimator", ["pseudo_likelihood", SIMULATED])
@pytest.mark.parametrize(
    "pattern", [np.indices((20, 20)).sum(0) % 2, np.indices((20, 20))[0] // 10]
)
def test_a_maximum_at_infinity_is_reported(pattern, estimator):
    fit = ub.run(ub.MRFFit(estimator=estimator, steps=30), pattern)
    assert not fit.summary["converged"]
    assert any("infinity" in note for note in fit.summary["notes"])
    assert fit.table_columns["estimates"]["standard_error"] == [None]
    json.dumps([fit.summary, fit.table_columns], allow_nan=False)


def test_a_position_without_pairs_gets_no_error(field):
    striped = np.where(np.indices(field.shape)[0] % 2, np.nan, field)
    fit = ub.run(ub.MRFFit(family="oneeach"), striped)
    assert np.isnan(fit["standard_errors"]).tolist() == [True, False]
    assert fit.summary["notes"] == [
        "The field does not determine the parameters that have no error."
    ]


def test_grid_ranks_the_true_model_first(field):
    grid = {
        "positions": [1, ub.mrf.neighbourhood(2), TEXTURE],
        "family": ["onepar", "oneeach", "free"],
    }
    spec = ub.run(ub.MRFFit(), field, grid=grid).spec
    assert (spec.family, list(spec.neighbourhood)) == ("oneeach", TEXTURE)


@pytest.mark.parametrize("family", ["oneeach", "absdif"])
def test_search_selects_the_true_positions(field, family):
    candidates = ub.mrf.neighbourhood(3, "m")
    fit = ub.run(ub.MRFFit(positions=candidates, family=family, select=True), field)
    assert [candidates[k] for k in np.flatnonzero(fit["selected"])] == TEXTURE
    assert not fit["theta"][..., ~fit["selected"]].any()
    plain = ub.run(ub.MRFFit(positions=TEXTURE, family=family), field)
    assert np.array_equal(fit["theta"][..., fit["selected"]], plain["theta"])


@pytest.mark.parametrize("estimator", ["pseudo_likelihood", SIMULATED])
def test_search_selects_nothing_in_noise(estimator):
    spec = ub.MRFFit(positions=3, family="oneeach", select=True, estimator=estimator)
    fit = ub.run(spec, draw(theta=0))
    assert not fit["selected"].any()
    assert "independent" in fit.report()


def test_a_stack_shares_its_labels_and_skips_empty_lattices(field):
    stack = np.array([field + 1, np.full(field.shape, np.nan), np.ones(field.shape), field % 2 + 1])
    fit = ub.run(ub.MRFFit(), ub.lattice(stack))
    assert fit.summary["labels"] == [1, 2, 3]
    assert fit.table_columns["lattices"]["converged"] == [True, None, None, True]
    assert np.array_equal(fit["theta"][0], ub.run(ub.MRFFit(), field)["theta"])
    assert np.isnan(fit["theta"][1:3]).all()
    assert "2 of 4 lattices" in fit.report()


@pytest.mark.parametrize(
    ("fields", "data", "message"),
    [
        ({}, np.random.default_rng(0).normal(size=(9, 9)), "HiddenMRF"),
        ({}, np.arange(400).reshape(20, 20), "HiddenMRF"),
        ({}, np.zeros((9, 9)), "only the label 0"),
        ({}, np.where(np.eye(9), np.inf, 0), "infinite"),
        ({"labels": [0, 2]}, np.eye(9), "labels"),
        ({"positions": [(9, 0)]}, np.eye(9), "pairs no pixels"),
        ({"select": True}, np.eye(9), "oneeach"),
        ({"family": "free"}, np.arange(64).reshape(8, 8), "limit"),
    ],
)
def test_bad_input_is_named(fields, data, message):
    with pytest.raises(ub.InvalidInput, match=message):
        ub.run(ub.MRFFit(**fields), data)


def test_real_fields_give_the_estimates_of_mrf2d(real_data):
    potts = ub.run(ub.MRFFit(), ub.lattice(real_data / "mrf" / "Z_potts.csv"))
    assert potts["parameters"] == pytest.approx([-0.99067], abs=1e-4)
    assert potts.summary["log_pseudo_likelihood"] == pytest.approx(-10707.555, abs=1e-3)
    spec = ub.MRFFit(positions=[(1, 0), (0, 1), (4, 4)], family="oneeach")
    texture = ub.run(spec, real_data / "mrf" / "field1.csv")
    assert texture["parameters"] == pytest.approx([-0.9927, -1.0213, 0.1832], abs=2e-4)
