import numpy as np
import pytest

import unbraid as ub

SHAPE = (70, 90)
ROWS, COLUMNS = np.indices(SHAPE)
NOISE = np.random.default_rng(0).normal(size=SHAPE)


@pytest.fixture(scope="module")
def truth():
    return ub.run(ub.MRFSample(shape=SHAPE, theta=-0.9, labels=3))["field"]


def test_classes_and_their_own_deviations_are_recovered(truth):
    deviations = np.array([0.2, 0.3, 0.5])
    fit = ub.run(ub.HiddenMRF(classes=3, theta=-0.9), 1.5 * truth + deviations[truth] * NOISE)
    assert fit.summary["converged"]
    assert np.mean(fit["labels"] == truth) > 0.96
    assert fit["means"] == pytest.approx([0, 1.5, 3], abs=0.05)
    assert fit["deviations"] == pytest.approx(deviations, rel=0.08)
    assert fit["probabilities"].sum(axis=0) == pytest.approx(1, abs=1e-5)
    assert np.mean(fit["probabilities"].argmax(axis=0) == fit["labels"]) > 0.999


@pytest.mark.parametrize("family", ["onepar", "symmetric"])
def test_theta_is_estimated(truth, family):
    fit = ub.run(ub.HiddenMRF(classes=3, family=family), truth + 0.35 * NOISE)
    expected = ub.mrf.contrasts(ub.mrf.expand(-0.9, "onepar", 1, 3))
    assert fit.summary["converged"]
    assert ub.mrf.contrasts(fit["theta"]) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize(
    ("trend", "surface"),
    [
        ("linear", ROWS / 40 - COLUMNS / 60),
        (ub.mrf.polynomial(2, 0), (ROWS / 50) ** 2),
        (ub.mrf.fourier(1, 2), np.sin(2 * np.pi * ROWS / 70) * np.cos(4 * np.pi * COLUMNS / 90)),
    ],
)
def test_trends_are_recovered_inside_a_region(truth, trend, surface):
    inside = np.hypot(ROWS - 35, COLUMNS - 45) < 40
    image = np.where(inside, 2 * truth + surface + 0.3 * NOISE, np.nan)
    fit = ub.run(ub.HiddenMRF(classes=3, theta=-0.9, trend=trend), image)
    assert np.std(fit["trend"][inside] - surface[inside]) < 0.05
    assert np.nanmean(fit["trend"]) == pytest.approx(0, abs=1e-4)
    assert np.nanstd(image - fit["predicted"]) == pytest.approx(0.3, rel=0.05)
    for name in ("labels", "trend", "predicted"):
        assert np.array_equal(np.isnan(fit[name]), ~inside)


def test_missing_pixels_do_not_shrink_the_pooled_variance(truth):
    image = np.where(COLUMNS < 40, 2 * truth + 0.3 * NOISE, np.nan)
    fit = ub.run(ub.HiddenMRF(classes=3, theta=-0.9, equal_variances=True), image)
    assert fit["deviations"] == pytest.approx([0.3] * 3, rel=0.05)


@pytest.mark.parametrize(("scale", "shift"), [(1e8, 0), (1e-8, 0), (1, 1e4)])
def test_units_do_not_matter(truth, scale, shift):
    spec, image = ub.HiddenMRF(classes=3, theta=-0.9), truth + 0.3 * NOISE
    plain, other = ub.run(spec, image), ub.run(spec, scale * image + shift)
    assert np.mean(plain["labels"] == other["labels"]) > 0.998
    assert (other["means"] - shift) / scale == pytest.approx(plain["means"], abs=0.005)


@pytest.mark.parametrize("theta", [-1, None])
def test_a_small_class_is_found_despite_a_hot_pixel(theta):
    lesion = np.hypot(ROWS - 30, COLUMNS - 30) < 6
    image = lesion + 0.3 * NOISE
    image[3, 3] = 20
    labels = ub.run(ub.HiddenMRF(classes=2, theta=theta, equal_variances=True), image)["labels"]
    assert labels[lesion].mean() > 0.8
    assert labels[~lesion].mean() < 0.005


def test_a_background_of_one_value_is_noted(truth):
    fit = ub.run(ub.HiddenMRF(classes=3, theta=-0.9), truth * (2 + 0.1 * NOISE))
    assert np.mean(fit["labels"] == truth) > 0.99
    assert "mask it" in fit.summary["notes"][0]


def test_initial_means_tie_classes_to_the_rows_of_theta(truth):
    theta = [[0, -1, -0.5], [-1, 0, -1], [-0.9, -1, 0]]
    fit = ub.run(ub.HiddenMRF(classes=3, theta=theta, initial_means=[2, 0, 1]), truth + 0.2 * NOISE)
    assert fit["means"] == pytest.approx([2, 0, 1], abs=0.05)


def test_starts_agree_on_a_clear_image_and_not_on_noise(truth):
    clear = ub.run(ub.HiddenMRF(classes=3, theta=-0.9), truth + 0.2 * NOISE, reruns=4)
    assert clear.summary["stability"] > 0.99
    assert clear["agreement"].mean() > 0.99
    assert sum(clear["starts"]["chosen"]) == 1
    assert "Starts" in clear.report()
    assert ub.run(ub.HiddenMRF(classes=3, theta=-0.9), NOISE, reruns=4).summary["stability"] < 0.9


def test_grid_finds_the_number_of_classes(truth):
    spec = ub.HiddenMRF(classes=2, theta=-0.9, equal_variances=True)
    assert ub.run(spec, truth + 0.3 * NOISE, grid={"classes": [2, 3, 4, 5]}).spec.classes == 3


def test_a_stack_skips_its_blank_slices(truth):
    stack = ub.lattice(np.array([truth + 0.2 * NOISE, 0 * NOISE, truth[::-1] + 0.2 * NOISE]))
    fit = ub.run(ub.HiddenMRF(classes=3, theta=-0.9), stack, reruns=2)
    assert fit["probabilities"].shape == (3, 3, *SHAPE)
    assert np.isnan(fit["labels"][1]).all()
    assert np.mean(fit["labels"][2] == truth[::-1]) > 0.98
    assert fit.summary["stability"] > 0.98
    assert "too few distinct values" in fit.report()


@pytest.mark.parametrize(
    ("fields", "data", "message"),
    [
        ({"classes": 3}, np.eye(9), "distinct values"),
        ({"classes": 2}, np.where(np.eye(9), np.inf, NOISE[:9, :9]), "infinite"),
        ({"classes": 2, "trend": 5}, NOISE[:4, :4], "pixels"),
        ({"classes": 3, "theta": np.zeros((2, 2, 2))}, NOISE, "theta"),
        ({"classes": 3, "initial_means": [0, 1]}, NOISE, "initial_means"),
        ({"classes": 2, "trend": "wavy"}, NOISE, "trend"),
    ],
)
def test_bad_input_is_named(fields, data, message):
    with pytest.raises(ub.InvalidInput, match=message):
        ub.run(ub.HiddenMRF(**fields), data)


def test_real_images_give_the_estimates_of_mrf2d(real_data):
    brain, image, field = (
        ub.lattice(real_data / "mrf" / f"{name}.csv") for name in ("bold5000", "hfield1", "field1")
    )
    fit = ub.run(ub.HiddenMRF(classes=4, theta=-1, equal_variances=True), brain)
    assert fit["means"] == pytest.approx([7.2, 128.3, 206.7, 294.2], abs=1.5)
    assert fit["deviations"][0] == pytest.approx(28.8, abs=0.2)
    texture = {"positions": [(1, 0), (0, 1), (4, 4)], "family": "oneeach"}
    spec = ub.HiddenMRF(classes=2, theta=[-0.9927, -1.0213, 0.1832], trend=1, **texture)
    assert np.mean(ub.run(spec, image)["labels"] == field.load().values) > 0.87


@pytest.mark.parametrize("slope", [0, 1, 2, 6])
def test_an_unevenly_lit_image_is_segmented_by_default(truth, slope):
    noise = np.random.default_rng(1).normal(size=truth.shape)
    image = 3 * truth + slope * np.linspace(-1, 1, truth.shape[1]) + noise
    fit = ub.run(ub.HiddenMRF(classes=3), image)
    assert np.mean(fit["labels"] == truth) > 0.94
    assert np.ptp(fit["trend"]) == pytest.approx(2 * slope, abs=0.3 * bool(slope))
    assert any("linear trend" in note for note in fit.summary["notes"]) == bool(slope)


def test_two_halves_are_not_taken_for_a_trend():
    halves = np.tile(np.arange(80) >= 40, (80, 1))
    fit = ub.run(
        ub.HiddenMRF(classes=2), 2 * halves + np.random.default_rng(1).normal(size=(80, 80))
    )
    assert np.mean(fit["labels"] == halves) > 0.99
