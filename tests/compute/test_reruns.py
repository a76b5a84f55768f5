"""Ensembles and comparisons, through ICA."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.ica.solver import ICASolver
from unbraid_compute.methods.solver import Seed
from unbraid_compute.numerics import matching
from unbraid_compute.plans import agreement, overlap
from unbraid_compute.plans.report import blocks

RNG = np.random.default_rng(0)
TRUTH = RNG.laplace(size=(3, 2000))
DATA = RNG.standard_normal((20, 3)) @ TRUTH + 0.2 * RNG.standard_normal((20, 2000))
SPEC = ub.ICA(components=7)
"""Four of its components are noise."""
PLAN = ub.Reruns(6, vary="bootstrap")


@pytest.fixture(scope="module")
def result():
    return ub.run(SPEC, DATA, reruns=PLAN, threads=1)


@pytest.fixture
def without_basis(monkeypatch):
    """ICA as a method whose runs share no basis."""
    finish, basis, maps = ICASolver.finish_consensus, ICASolver.basis, ICASolver.maps

    def full(self, prepared, fit):
        return {"": maps(self, prepared, fit)[""] @ basis(self, prepared)[""]}

    def from_full(self, inputs, prepared, fit, found, seed):
        unmixing = found[""] @ np.linalg.pinv(basis(self, prepared)[""])
        return finish(self, inputs, prepared, fit, {"": unmixing}, seed)

    monkeypatch.delattr(ICASolver, "basis")
    monkeypatch.setattr(ICASolver, "maps", full)
    monkeypatch.setattr(ICASolver, "finish_consensus", from_full)


def test_true_components_are_stable_and_noise_is_not(result):
    assert recovery(TRUTH, result["sources"][:3]).min() > 0.99
    table = result["clusters"]
    np.testing.assert_array_equal(table["quality"], result["stability"])
    assert table["quality"][:3].min() > 0.9 > table["quality"][3:].max()
    assert table["median_dice"][:3].min() > 0.85 > table["median_dice"][3:].max()
    assert (table["share_of_reruns"][:3] == 1).all()


def test_loadings_are_the_regression_on_the_consensus(result):
    centred = DATA - DATA.mean(axis=1, keepdims=True)
    expected = np.linalg.lstsq(result["sources"].T, centred.T)[0].T
    np.testing.assert_allclose(result["loadings"], expected, atol=1e-4)


def test_dice_and_partners_describe_the_stored_reruns(result):
    maps = result["rerun_unmixing"].astype(np.float32) @ result["rerun_basis"]
    assert result["dice"].shape == (7, 15)
    for pair, (a, b) in enumerate(itertools.combinations(maps, 2)):
        np.testing.assert_array_equal(result["dice"][:, pair], ub.compare(a, b)["dice"].ravel())
    for run, own in enumerate(result["rerun_components"]):
        found = matching.correlations(maps[run, own], result["sources"]).diagonal()
        np.testing.assert_allclose(result["rerun_correlations"][run], found, atol=1e-4)


def test_threads_and_tiles_change_nothing(result, monkeypatch):
    for module in (agreement, overlap):
        monkeypatch.setattr(module, "TILE_BYTES", 1)
    monkeypatch.setattr(overlap, "LEAST_TILE", 4)
    assert_identical(result, ub.run(SPEC, DATA, reruns=PLAN, threads=3))


@pytest.mark.usefixtures("without_basis")
def test_full_maps_give_what_unmixing_matrices_give(result):
    other = ub.run(SPEC, DATA, reruns=PLAN)
    assert "rerun_signs" in other
    for name in ("sources", "stability", "dice"):
        np.testing.assert_allclose(other[name], result[name], atol=0.011, err_msg=name)
    np.testing.assert_allclose(ub.compare(other, result).dice.diagonal(0, 1, 2), 1, atol=0.011)


def test_merit_is_the_likelihood_behind_the_criterion():
    inputs = Inputs({"data": ub.Dataset.of_array(DATA)})
    solver = SPEC.resolve(inputs).solver()
    prepared = solver.prepare(inputs, Seed(0))
    fit = solver.fit(prepared, Seed(0))
    fits = [fit, replace(fit, log_likelihood=0), replace(fit, sub_gaussian=~fit.sub_gaussian)]
    bics = [solver.score(inputs, prepared, one, Seed(0))["bic"] for one in fits]
    assert np.corrcoef(bics, [*map(solver.merit, fits)])[0, 1] == pytest.approx(-1, abs=1e-9)


def test_reruns_that_stop_early_are_counted_and_shown():
    stopped = ub.run(SPEC.replace(max_iterations=1), DATA, reruns=3)
    assert stopped.summary["reruns_not_converged"] == 3
    assert not stopped.summary["converged"]
    assert "3 did not converge" in blocks(stopped)[0].body


def test_a_failed_rerun_is_left_out_and_too_many_end_the_job(monkeypatch):
    rerun = ICASolver.rerun

    def fragile(self, inputs, prepared, which):
        fit = rerun(self, inputs, prepared, which)
        return replace(fit, matrix=fit.matrix * np.nan) if which.seed.path[-1] == 1 else fit

    monkeypatch.setattr(ICASolver, "rerun", fragile)
    result = ub.run(SPEC, DATA, reruns=4)
    assert result["dice"].shape == (7, 3)
    assert result.summary["reruns_failed"] == 1
    assert "not finite" in result["reruns"]["error"][1]
    with pytest.raises(ub.NumericalError, match="1 of 2 reruns failed"):
        ub.run(SPEC, DATA, reruns=2)


def test_an_ensemble_in_which_nothing_varies_is_refused(monkeypatch):
    with pytest.raises(ub.InvalidInput, match="nothing varies"):
        ub.run(ub.ICA(components=1), DATA, reruns=3)
    monkeypatch.setattr(ICASolver, "rerun", lambda self, _, ready, which: self.fit(ready, Seed(0)))
    with pytest.raises(ub.InvalidInput, match="exactly the same maps"):
        ub.run(SPEC, DATA, reruns=3)


@pytest.mark.parametrize("reruns", [0, 1, True, 2.5, "many", 10**9, [3], {"vary": "start"}])
def test_bad_counts_are_refused(reruns):
    with pytest.raises(ub.InvalidInput, match="reruns"):
        ub.run(SPEC, DATA, reruns=reruns)


def test_a_method_may_combine_its_own_reruns(monkeypatch):
    def combine(self, inputs, prepared, fits, seed):
        combined = self.finish(inputs, prepared, fits[0], seed)
        combined.summary["combined"] = len(fits)
        return combined

    monkeypatch.delattr(ICASolver, "maps")
    monkeypatch.setattr(ICASolver, "combine", combine, raising=False)
    result = ub.run(SPEC, DATA, reruns=np.int64(3))
    assert result.summary["combined"] == result.summary["reruns"] == 3
    np.testing.assert_array_equal(result["sources"], ub.run(SPEC, DATA)["sources"])


def test_saved_ensembles_have_their_figures_and_compare(result, tmp_path):
    loaded = ub.load(result.save(tmp_path))
    figures = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert {"stability", "components_0", "reruns_0", "reruns_6"} <= figures
    comparison = ub.compare(loaded, ub.run(ub.ICA(components=3), DATA, reruns=4))
    assert comparison["dice"].shape == (3, 6, 4)
    assert comparison.summary["median_dice"] > 0.9
    assert sorted(comparison["matches"]["first"]) == [0, 1, 2]
    assert comparison.plot().axes


def named(values, names):
    dataset = ub.Dataset.of_array(values)
    columns = Variables(count=len(names), names=names)
    return ub.Dataset(values, dataset.layout.model_copy(update={"columns": columns}))


@pytest.mark.parametrize("signs", [False, True])
def test_columns_are_compared_by_name(signs, request):
    if signs:
        request.getfixturevalue("without_basis")
    names, spec = [f"v{index}" for index in range(2000)], ub.ICA(components=3)
    first = ub.run(spec, named(DATA, names))
    turned = ub.run(spec, named(DATA[:, ::-1], names[::-1]), reruns=ub.Reruns(2, vary="start"))
    assert ub.compare(first, turned)["dice"].min() > 0.97
    with pytest.raises(ub.InvalidInput, match="not the same ones"):
        ub.compare(first, ub.run(spec, named(DATA, ["other", *names[1:]])))


def test_what_cannot_be_compared_is_refused(result):
    with pytest.raises(ub.InvalidInput, match="2,000 variables and the second 100"):
        ub.compare(result, TRUTH[:, :100])
    with pytest.raises(ub.InvalidInput, match="not finite"):
        ub.compare(result, TRUTH * np.nan)
    with pytest.raises(ub.InvalidInput, match="matching"):
        ub.compare(result, result, matching="best")
