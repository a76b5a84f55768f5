"""DICA on data with known patterns, in each family."""

import numpy as np
import pytest
from scipy import special, stats

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.methods.dica import pooling
from unbraid_compute.methods.dica.simulate import simulate_lesions
from unbraid_compute.numerics import gram
from unbraid_compute.numerics.mixtures import statistics


def run(data, seed=0, grid=None, reruns=None, confounds=None, **settings):
    spec = ub.DICA(**{"components": 3, "classes": 8, "mixtures": 4} | settings)
    plan = {"grid": grid, "reruns": reruns, "confounds": confounds}
    return ub.run(spec, data, seed=seed, threads=1, progress=False, **plan)


def with_rows(values, rows):
    columns = ub.Dataset.of_array(values).columns
    return ub.Dataset(values, Layout(rows=rows, columns=columns))


def as_series(values):
    return with_rows(values, Rows.of_runs([Run(name="run", length=len(values))]))


def series(columns=3000, volumes=60):
    rng = np.random.default_rng(0)
    sources, courses = rng.exponential(size=(3, columns)) ** 2, rng.standard_normal((volumes, 3))
    drift = np.outer(np.linspace(-1, 1, volumes) ** 3, 20 * rng.standard_normal(columns))
    return courses @ sources + drift + rng.standard_normal(drift.shape), sources, courses


def tracts(voxels=3000):
    """Isotropic tissue with three tracts, one along each axis."""
    tract = np.arange(voxels) * 12 // voxels == np.arange(3)[:, None]
    roots = np.sqrt(1 + 2.5 * tract.T)
    noise = stats.wishart(80, np.eye(3) / 80).rvs(voxels, random_state=0)
    return 6e-4 * roots[:, :, None] * noise * roots[:, None, :], tract


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"principal_components": None},
        {"log_odds": "exact"},
        {"mixtures": 1, "log_odds": "exact"},
        {"mixtures": 1, "log_odds": "exact", "start": "random"},
    ],
    ids=str,
)
def test_a_time_series_gives_its_sources_and_time_courses(settings):
    values, sources, courses = series()
    result = run(as_series(values), **settings)
    assert result.summary["family"] == "gaussian"
    assert result.summary["converged"]
    assert recovery(sources, result["sources"]).min() > 0.9
    assert recovery(courses.T, result["loadings"].T).min() > 0.9


def test_loadings_are_the_regression_of_the_detrended_rows():
    values = series()[0]
    result = run(as_series(values))
    trend = np.vander(np.linspace(-1, 1, len(values)), 4)
    cleaned = values - trend @ np.linalg.lstsq(trend, values)[0]
    design = np.column_stack([result["sources"].T, np.ones(values.shape[1])])
    expected = np.linalg.lstsq(design, (cleaned / result["column_scales"]).T)[0][:-1].T
    np.testing.assert_allclose(result["loadings"], expected, atol=1e-3)
    np.testing.assert_allclose(result.project(as_series(values)), expected, atol=1e-3)
    np.testing.assert_allclose(result["sources"].std(axis=1), 1, rtol=1e-4)
    assert result["class_means"].shape == (8, 40)


def test_confounds_are_removed():
    values, sources, _ = series()
    rng = np.random.default_rng(1)
    motion = rng.standard_normal((len(values), 1))
    values = values + 30 * motion * rng.laplace(size=values.shape[1])
    assert recovery(sources, run(as_series(values), confounds=motion)["sources"]).min() > 0.9


@pytest.mark.parametrize("principal_components", [40, None])
def test_units_and_offsets_change_nothing(principal_components):
    values = series(1000, 30)[0]
    usual, *others = [
        run(as_series(changed), principal_components=principal_components)["sources"]
        for changed in (values, values * 1e8, values * 1e-8, values + 1e4)
    ]
    for other in others:
        assert recovery(usual, other).min() > 0.999


def test_tensors_give_their_tracts_in_any_unit():
    tensors, tract = tracts()
    result, scaled = run(ub.tensors(tensors)), run(ub.tensors(tensors * 1e8))
    assert result.summary["family"] == "wishart"
    assert recovery(tract, result["sources"]).min() > 0.85
    assert recovery(result["sources"], scaled["sources"]).min() > 0.999
    assert sorted(result["loadings"].argmax(axis=0)) == [0, 3, 5]
    assert np.all(np.diff(np.linalg.det(result["class_scales"])) >= 0)


def test_the_result_holds_the_published_model():
    tensors = tracts(1200)[0]
    result = run(ub.tensors(tensors), mixtures=1, classes=4, log_odds="exact")
    classes = zip(result["class_degrees_of_freedom"], result["class_scales"], strict=True)
    joint = np.array([stats.wishart(*own).logpdf(tensors.T) for own in classes])
    joint += np.log(result["classes"]["share"].to_numpy())[:, None]
    odds = joint[:-1] - joint[-1]
    odds -= odds.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(result["mixing"] @ result["sources"], odds, atol=0.01)
    np.testing.assert_array_equal(result["class_labels"], joint.argmax(axis=0))
    likelihood = special.logsumexp(joint, axis=0).sum()
    assert result.summary["bic"] == pytest.approx(31 * np.log(1200) - 2 * likelihood, abs=1)
    assert (result.spec.start, result.spec.density) == ("identity", "logistic")


def test_plain_ica_takes_the_six_entries():
    result = ub.run(ub.ICA(components=6), ub.tensors(tracts()[0]), progress=False)
    assert result["loadings"].shape == (6, 6)


def test_measures_with_a_point_mass_depend_only_on_ranks():
    rng = np.random.default_rng(0)
    regions = np.arange(3000) // 400 == np.arange(2)[:, None]
    values = rng.standard_normal((4, 3000)) + 5 * np.repeat(regions, 2, axis=0)
    values[0] = np.maximum(values[0], -0.3)
    rows = Rows(kind="measures", count=4, ids=["iso", "a", "b", "c"])
    result = run(with_rows(values, rows), components=2)
    assert result.summary["family"] == "measures"
    highest = np.argsort(-result["sources"], axis=1)[:, :400]
    assert regions[:, highest].mean(axis=2).max(axis=1).min() > 0.8
    assert np.linalg.eigvalsh(result["class_covariances"]).min() > 1e-3
    warped = run(with_rows(np.exp(values), rows), components=2)
    assert recovery(result["sources"], warped["sources"]).min() > 0.9999


@pytest.mark.parametrize("jitter", [1, 3])
def test_anterior_and_posterior_lesions_come_out_apart_within_their_own_mask(jitter):
    rng = np.random.default_rng(jitter)
    places, group = np.indices((24, 40, 24)).reshape(3, -1).T, np.arange(60) // 30
    centres = np.array([[12, 10, 12], [12, 30, 12]])[group] + rng.normal(0, jitter, (60, 3))
    maps = np.linalg.norm(places - centres[:, None], axis=2) < rng.uniform(4, 7, (60, 1))
    maps = maps[:, maps.any(axis=0)]
    result = run(maps, components=2, classes=20)
    assert recovery([maps[:30].mean(0), maps[30:].mean(0)], result["sources"]).min() > 0.95
    strongest = result["loadings"].argmax(axis=1)
    assert max(np.mean(strongest == group), np.mean(strongest != group)) > 0.95


def test_binary_maps_are_recognised_however_they_are_stored():
    maps = np.asarray(simulate_lesions(0, 30)[0].values)
    usual = run(maps, components=2)["sources"]
    on = np.resize(np.float32([255, 0.0039, 1]), (30, 1))
    for data in (maps * on, as_series(maps)):
        result = run(data, components=2)
        assert result.summary["family"] == "bernoulli"
        assert recovery(usual, result["sources"]).min() > 0.9999


class Watched:
    """A stored array that remembers its largest read."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.largest = values, values.shape, values.dtype, 0

    def __getitem__(self, index):
        self.largest = max(self.largest, self.values[index].size)
        return self.values[index]


@pytest.mark.parametrize("mixtures", [1, 3])
@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "wishart"])
def test_large_inputs_are_streamed(monkeypatch, family, mixtures):
    if family == "gaussian":
        values, truth, _ = series(6000, 20)
        dataset, settings = as_series(values), {"principal_components": None}
    elif family == "wishart":
        tensors, truth = tracts(12_000)
        dataset, settings = ub.tensors(tensors), {"classes": 4}
    else:
        (dataset, truth), settings = simulate_lesions(0), {"components": 2}
    monkeypatch.setattr(statistics, "HELD_BYTES", 2**17)
    monkeypatch.setattr(gram, "READ_BYTES", 2**16)
    monkeypatch.setattr(pooling, "ANCHORS", 2000)
    stored = Watched(dataset.values)
    streamed = ub.Dataset(Stacked([stored]), dataset.layout, "known")
    result = run(streamed, mixtures=mixtures, **settings)
    assert 0 < stored.largest < dataset.values.size / 4
    assert recovery(truth, result["sources"]).min() > 0.85


def test_pools_of_pools_do_not_depend_on_threads(monkeypatch):
    monkeypatch.setattr(pooling, "GROUP", 2)
    monkeypatch.setattr(pooling, "ANCHORS", 1000)
    (tensors, tract), spec = tracts(), ub.DICA(components=3, classes=6, mixtures=9)
    one, two = (ub.run(spec, ub.tensors(tensors), threads=n, progress=False) for n in (1, 2))
    assert_identical(one, two)
    assert recovery(tract, one["sources"]).min() > 0.85


@pytest.mark.parametrize("mixtures", [1, 4])
def test_bic_finds_the_number_of_classes(mixtures):
    grid = {"classes": [3, 4, 6, 9]}
    result = run(ub.tensors(tracts()[0]), grid=grid, components=2, mixtures=mixtures)
    assert result.summary["classes"] == 4


def test_stability_finds_the_number_of_components():
    reruns, grid = ub.Reruns(3, vary="both"), {"components": [3, 7]}
    result = run(as_series(series()[0]), grid=grid, reruns=reruns)
    assert result.summary["components"] == 3


@pytest.mark.parametrize("vary", ["start", "bootstrap"])
@pytest.mark.parametrize("mixtures", [1, 4])
def test_reruns_differ_and_agree_on_the_truth(vary, mixtures):
    dataset, patterns = simulate_lesions(0)
    result = run(dataset, reruns=ub.Reruns(3, vary=vary), components=2, mixtures=mixtures)
    assert 0.8 < result["dice"].min() < 1
    assert recovery(patterns, result["sources"]).min() > 0.95


def test_the_iteration_limit_is_reported():
    summary = run(as_series(series()[0]), max_iterations=1).summary
    assert not summary["converged"]
    assert summary["mixtures_not_converged"] == 4


NOISE = np.random.default_rng(0).standard_normal((40, 300))
TENSORS = tracts(300)[0]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (NOISE, {}, "family: .* not binary"),
        (NOISE, {"family": "bernoulli"}, "needs binary maps, but row 0"),
        (NOISE[:6], {"family": "wishart"}, "ub.tensors"),
        (NOISE, {"family": "measures"}, "at most 32 rows"),
        (NOISE[:3] * [[1], [0], [1]], {"family": "measures"}, "row 1 is constant"),
        (NOISE.T, {"family": "gaussian", "classes": 20}, "columns are voxels"),
        (NOISE > 0, {"components": 8}, "8 classes have only 7"),
        (NOISE > 0, {"detrend": 1}, "detrend: .*gaussian"),
        (np.where(NOISE > 3, np.nan, NOISE > 0), {}, "is nan"),
        (np.zeros((5, 300)), {}, "columns do not differ"),
        (as_series(NOISE[:4]), {"detrend": 3}, "leaves nothing of 4 rows"),
        (as_series(NOISE * 0 + NOISE[0]), {"principal_components": None}, "nothing varies"),
        (np.tile(np.eye(3), 100), {"mixtures": 1}, "rank 2"),
        (np.tile(np.eye(3), 100), {}, "rank 2"),
        (ub.tensors(-TENSORS), {}, "not positive definite"),
        (ub.tensors(TENSORS), {"components": 8, "classes": 20, "log_odds": "exact"}, "rank 7"),
    ],
)
def test_refusals_say_what_to_change(data, settings, message):
    with pytest.raises(ub.InvalidInput, match=message):
        run(data, **settings)


def test_two_seeds_agree_on_the_real_fmri_run(real_data):
    bold = ub.images(real_data / "fmri/fsl_av/filtered_func_data.nii.gz").load()
    pair = [ub.run(ub.DICA(components=14), bold, seed=seed, progress=False) for seed in (0, 1)]
    assert 0.85 <= np.median(ub.compare(*pair)["dice"]) < 1


def test_loadings_of_binary_maps_do_not_depend_on_their_value_for_on():
    simulation = ub.DICA.solver_class().simulate(0)
    values = np.asarray(simulation.data.values, np.float32)
    scaled = values * np.where(np.arange(len(values)) % 2, 255, 1)[:, None]
    plain, mixed = (ub.run(simulation.spec, own, progress=False) for own in (values, scaled))
    np.testing.assert_array_equal(mixed["sources"], plain["sources"])
    np.testing.assert_array_equal(mixed["loadings"], plain["loadings"])
    np.testing.assert_allclose(mixed.project(scaled), plain["loadings"], atol=1e-5)
