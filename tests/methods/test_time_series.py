"""The preprocessing that ICA, group ICA and DICA share, on runs with the flaws of real ones."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.image import smooth_img
from scipy import fft, signal

import unbraid as ub
from tests.truth import recovery, remove_slow_cosines
from unbraid_compute.data.rows import Run
from unbraid_compute.numerics.series.detection import count_dummy_volumes
from unbraid_compute.numerics.series.runs import split_runs
from unbraid_compute.numerics.series.settings import Preprocessing
from unbraid_compute.report.prose import methods_paragraph

COLUMNS = np.arange(3000)
NETWORKS = np.array(
    [sum(np.exp(-(((COLUMNS - at - 190 * k) / 40) ** 2)) for at in (150, 1400)) for k in range(4)]
)
ANATOMY = 800 + 100 * np.sin(COLUMNS / 70)
SPECS = [
    ub.ICA(components=4),
    ub.GroupICA(components=4),
    ub.DICA(components=4, classes=10, mixtures=3),
]
for_each_method = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.method)


def simulate_run(seed=0, volume_count=120, amplitude=3.0):
    rng = np.random.default_rng(seed)
    courses = amplitude * rng.standard_normal((volume_count, len(NETWORKS)))
    return ANATOMY + courses @ NETWORKS + rng.standard_normal((volume_count, len(COLUMNS)))


def fit_series(spec, values, confounds=None, **options):
    dataset = ub.matrix(values, **{"repetition_time": 2.0} | options)
    return ub.run(spec, dataset, confounds=confounds, progress=False)


class TestVoxelScales:
    @for_each_method
    def test_vessels_do_not_take_the_components(self, spec):
        vessels = np.array([30 * np.exp(-((COLUMNS - 2500 - 20 * v) ** 2) / 4) for v in range(12)])
        values = simulate_run() + np.random.default_rng(1).standard_normal((120, 12)) @ vessels
        assert recovery(NETWORKS, fit_series(spec, values)["sources"]).min() > 0.9

    @pytest.mark.parametrize("spec", SPECS[:2], ids=lambda spec: spec.method)
    def test_strong_networks_keep_their_peaks(self, spec):
        result = fit_series(spec, simulate_run(amplitude=50))
        assert recovery(NETWORKS, result["sources"]).min() > 0.99
        assert result["column_scales"].max() < 1.2

    def test_the_reconstruction_formula_leaves_only_noise(self):
        noise_levels = np.where(COLUMNS % 50 == 0, 10, 1)
        values = simulate_run() + noise_levels * np.random.default_rng(2).normal(size=(120, 3000))
        result = fit_series(SPECS[0].replace(detrend=0), values)
        fitted = result["loadings"] @ result["sources"] + result["row_means"][:, None]
        residuals = values - fitted * result["column_scales"] - result["column_means"]
        assert np.median(result["column_scales"][noise_levels > 1]) > 4
        np.testing.assert_allclose(residuals.std(axis=0), np.hypot(1, noise_levels), rtol=0.3)
        np.testing.assert_allclose(result.project(values), result["loadings"], atol=1e-3)
        scaled = (values - result["column_means"]) / result["column_scales"]
        unmixed = result["unmixing"] @ (scaled - result["row_means"][:, None])
        np.testing.assert_allclose(unmixed, result["sources"], atol=1e-3)

    def test_scaling_can_be_turned_off(self):
        result = fit_series(SPECS[0].replace(scale_voxels=False), simulate_run())
        assert (result["column_scales"] == 1).all()
        assert "median one" not in methods_paragraph(result)


class TestDummyVolumes:
    @for_each_method
    @pytest.mark.parametrize("count", [1, 3])
    def test_detected_volumes_get_no_weight(self, spec, count):
        values = simulate_run()
        contrast = 1 + np.cos(COLUMNS / 11) ** 2
        values[:count] += np.outer([0.15, 0.06, 0.02][:count], ANATOMY * contrast)
        result, expected = fit_series(spec, values), fit_series(spec, values[count:])
        assert result.summary["dummy_volumes"] == count
        assert not result["loadings"][:count].any()
        np.testing.assert_allclose(result["sources"], expected["sources"], atol=1e-3)
        np.testing.assert_allclose(result["loadings"][count:], expected["loadings"], atol=1e-3)
        assert f"Leading volumes ({count} in all)" in methods_paragraph(result)

    @given(seed=st.integers(0, 10**6), drift=st.floats(0, 10), smoothness=st.floats(0, 0.8))
    def test_a_steady_run_has_none(self, seed, drift, smoothness):
        values = signal.lfilter([1], [1, -smoothness], simulate_run(seed, 80) - ANATOMY, axis=0)[
            20:
        ]
        values += ANATOMY + drift * np.linspace(0, 1, 60)[:, None]
        (run,) = split_runs(ub.matrix(values, runs=[60]), Preprocessing(dummy_volumes="auto"))
        assert count_dummy_volumes(run) == 0

    def test_a_stated_count_replaces_the_detection(self):
        assert (
            fit_series(SPECS[0].replace(dummy_volumes=5), simulate_run())["runs"]["dummy_volumes"][
                0
            ]
            == 5
        )
        with pytest.raises(ub.InvalidInput, match="dummy_volumes: 120 leave none"):
            fit_series(SPECS[0].replace(dummy_volumes=120), simulate_run())


class TestDriftsAndFilters:
    @for_each_method
    @pytest.mark.parametrize("repetition_time", [2.0, None])
    def test_slow_drifts_are_removed_by_default(self, spec, repetition_time):
        time = (np.arange(120) + 0.5) / 120
        drifts = [np.cos(np.pi * k * time) if repetition_time else time**k for k in (1, 2)]
        values = simulate_run()
        drifting = values + np.transpose(drifts) @ np.random.default_rng(1).laplace(0, 9, (2, 3000))
        result, expected = (
            fit_series(spec, v, repetition_time=repetition_time, runs=[120])
            for v in (drifting, values)
        )
        assert result.spec.high_pass == (repetition_time and 1 / 128)
        assert recovery(expected["sources"], result["sources"]).min() > 0.99

    def test_drift_confounds_replace_the_default(self):
        table = pd.DataFrame({"cosine00": np.cos(np.linspace(0, np.pi, 120))})
        spec = fit_series(SPECS[0], simulate_run(), table).spec
        assert (spec.detrend, spec.high_pass) == (0, None)

    @for_each_method
    def test_no_step_brings_back_what_another_removed(self, spec):
        motion = np.cumsum(np.random.default_rng(1).standard_normal((120, 3)), axis=0)
        spec = spec.replace(detrend=1, high_pass=0.01, low_pass=0.1)
        loadings = fit_series(spec, simulate_run(), motion)["loadings"]
        loadings = loadings / np.linalg.norm(loadings, axis=0)
        frequencies = np.arange(120) / (2 * 120 * 2.0)
        is_removed = (frequencies <= 0.01) | (frequencies > 0.1)
        coefficients = fft.dct(loadings, axis=0, norm="ortho")
        assert np.abs(coefficients[is_removed]).max() < 1e-4
        assert np.abs(coefficients[~is_removed]).max(axis=1).min() > 1e-3
        design = np.column_stack([motion, np.arange(120)])
        assert np.abs(loadings.T @ design / np.linalg.norm(design, axis=0)).max() < 1e-4

    @given(length=st.integers(20, 200), interval=st.floats(0.4, 3), cutoff=st.floats(0.002, 0.1))
    def test_the_basis_equals_a_cosine_transform(self, length, interval, cutoff):
        values, steps = np.eye(length), Preprocessing(high_pass=cutoff)
        (run,) = split_runs(ub.matrix(values, repetition_time=interval), steps)
        basis = run.build_nuisance()
        expected = remove_slow_cosines(values, interval, cutoff + 1e-13)
        np.testing.assert_allclose(values - basis @ basis.T, expected, atol=1e-9)
        free_rows = steps.count_free_rows(Run(name="run", length=length, interval=interval))
        assert free_rows == length - basis.shape[1]

    @pytest.mark.parametrize(
        ("settings", "options", "message"),
        [
            ({"high_pass": 0.01}, {"repetition_time": None, "runs": [120]}, "needs the repetition"),
            ({"low_pass": 0.1}, {"repetition_time": None}, "applies to time series"),
            ({"low_pass": 0.3}, {}, "above the Nyquist frequency"),
            ({"high_pass": 0.1, "low_pass": 0.01}, {}, "no frequency is left"),
            ({"high_pass": 0.1, "low_pass": 0.104}, {}, "rank 1 at most .* low_pass=0.104"),
            ({"smoothing_fwhm": 6}, {}, "needs voxels"),
        ],
    )
    def test_settings_that_cannot_apply_are_refused(self, settings, options, message):
        with pytest.raises(ub.InvalidInput, match=message):
            fit_series(SPECS[0].replace(**settings), simulate_run(), **options)


class TestSmoothing:
    @for_each_method
    def test_it_equals_nilearn_normalised_within_the_mask(self, spec):
        affine, mask = np.diag([2.0, 3.0, 4.0, 1.0]), np.zeros((22, 17, 12), np.float32)
        mask[1:-1, 1:-1, 1:-1] = 1
        volumes = np.zeros((*mask.shape, 60), np.float32)
        volumes[mask > 0] = simulate_run(volume_count=60).T
        image, mask_image = (nib.Nifti1Image(array, affine) for array in (volumes, mask))
        padding = [(10, 10)] * 3
        smoothed, coverage = (
            smooth_img(nib.Nifti1Image(array, affine), 6).get_fdata()[10:-10, 10:-10, 10:-10]
            for array in (np.pad(volumes, [*padding, (0, 0)]), np.pad(mask, padding))
        )
        dataset = ub.images(image, mask=mask_image)
        reference = (smoothed[mask > 0] / coverage[mask > 0, None]).T
        result = ub.run(spec.replace(smoothing_fwhm=6), dataset)
        expected = ub.run(spec, replace(dataset, values=reference, fingerprint=None))
        assert recovery(expected["sources"], result["sources"]).min() > 0.99
        np.testing.assert_allclose(result["column_means"], expected["column_means"], rtol=1e-4)
        np.testing.assert_allclose(result.project(dataset), result["loadings"], atol=2e-3)
        assert "6 mm FWHM" in methods_paragraph(result)


class TestJoinedRuns:
    @pytest.fixture
    def joined(self):
        offsets = np.random.default_rng(9).laplace(0, 30, (4, 3000))
        return np.vstack([(1 + i) * (simulate_run(i, 50) + offsets[i]) for i in range(4)])

    @for_each_method
    def test_offsets_and_gains_of_declared_runs_take_no_component(self, spec, joined):
        result = fit_series(spec, joined, runs=[50] * 4)
        assert recovery(NETWORKS, result["sources"]).min() > 0.85
        assert list(result["runs"]["volumes"]) == [50] * 4

    def test_undeclared_runs_are_pointed_out(self, joined):
        assert "runs=[50] * 4" in " ".join(fit_series(SPECS[0], joined).summary["notes"])
        assert not fit_series(SPECS[0], simulate_run()).summary["notes"]


class TestAutomaticOrder:
    @pytest.mark.parametrize("step", ["none", "band-pass", "confounds", "rounding", "own filter"])
    def test_it_holds_after_processing(self, step):
        values, spec = simulate_run(volume_count=200), ub.ICA()
        if step in ("band-pass", "rounding"):
            coefficients = fft.dct(values, axis=0)
            coefficients[1:8], coefficients[80:] = 0, 0
            values = fft.idct(coefficients, axis=0)
        if step == "rounding":
            values = np.round(values, 1)
        if step == "confounds":
            design = np.random.default_rng(1).standard_normal((200, 30))
            design -= design.mean(axis=0)
            values -= design @ np.linalg.lstsq(design, values)[0]
        if step == "own filter":
            spec = ub.ICA(high_pass=0.01, low_pass=0.1)
        assert fit_series(spec, values.astype(np.float32)).summary["components"] == 4

    def test_autocorrelated_noise_is_not_counted(self):
        values = signal.lfilter([1], [1, -0.5], simulate_run(volume_count=220) - ANATOMY, axis=0)
        assert fit_series(ub.ICA(), values[20:]).summary["components"] == 4


class TestMethodsParagraph:
    def test_it_names_each_step_and_no_unused_setting(self):
        table = pd.DataFrame(np.random.default_rng(1).normal(size=(120, 2)), columns=["csf", "wm"])
        paragraph = methods_paragraph(fit_series(SPECS[1], simulate_run(), table))
        for phrase in ("cosines up to 0.00781 Hz", "time 2 s", "csf, wm", "percent of each run"):
            assert phrase in paragraph
        for phrase in ("low_pass", "smoothing", "Leading volumes"):
            assert phrase not in paragraph

    def test_rows_that_are_no_time_series_get_no_such_step(self):
        result = ub.run(SPECS[0], simulate_run()[:20])
        assert "column_scales" not in result
        for phrase in ("dummy_volumes", "scale_voxels", "cosines"):
            assert phrase not in methods_paragraph(result)
