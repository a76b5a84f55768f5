import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from picard import picard
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.methods.ica.simulate import simulate_fmri


def mixture(height=30, columns=4000, count=4, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    sources = rng.laplace(size=(count, columns))
    values = rng.standard_normal((height, count)) @ sources
    return values + noise * rng.standard_normal(values.shape), sources


def series(values, *lengths):
    runs = [Run(name=f"run{i}", length=n) for i, n in enumerate(lengths or [len(values)])]
    columns = Variables(count=values.shape[1])
    return ub.Dataset(values, Layout(rows=Rows.of_runs(runs), columns=columns))


def fit(data, confounds=None, **settings):
    return ub.run(ub.ICA(**settings), data, confounds=confounds, threads=1)


@pytest.fixture(scope="module")
def audio_visual(real_data):
    return ub.images(real_data / "fmri/fsl_av/filtered_func_data.nii.gz").load()


class TestModel:
    @pytest.mark.parametrize("shape", [(30, 4000), (1500, 300)])
    def test_conventions_and_reconstruction(self, shape):
        values = mixture(*shape, noise=0)[0] + np.linspace(50, 90, shape[1])
        result = fit(values, components=4, detrend=0)
        sources, loadings = result["sources"], result["loadings"]
        np.testing.assert_allclose(sources.mean(axis=1), 0, atol=1e-5)
        np.testing.assert_allclose(sources.var(axis=1), 1, atol=1e-4)
        assert (np.mean(sources**3, axis=1) > 0).all()
        assert (np.diff(np.sum(loadings**2, axis=0)) < 0).all()
        means = result["column_means"] + result["row_means"][:, None]
        np.testing.assert_allclose(loadings @ sources + means, values, atol=1e-3)
        np.testing.assert_allclose(result["unmixing"] @ (values - means), sources, atol=1e-3)

    def test_more_rows_than_columns(self):
        values, sources = mixture(1500, 600)
        assert recovery(sources, fit(values, components=4)["sources"]).min() > 0.98

    def test_the_optimum_is_python_picards(self):
        values = mixture(noise=0.3)[0]
        peer = picard(values, n_components=4, ortho=False, extended=False, random_state=0)[2]
        assert recovery(peer, fit(values, components=4)["sources"]).min() > 0.99999

    def test_the_gradient_vanishes_on_the_full_data(self):
        """Off the diagonal of the logistic model, once each source is at its own best scale."""
        sources = fit(mixture(columns=60_000)[0], components=4, density="logistic")["sources"]
        sources = sources.astype(float)
        for _ in range(60):
            sources /= np.sqrt(np.mean(2 * np.tanh(sources) * sources, axis=1, keepdims=True))
        gradient = 2 * np.tanh(sources) @ sources.T / sources.shape[1] - np.eye(4)
        assert np.abs(gradient).max() < 1.2e-4

    def test_many_sources_need_few_steps_on_the_full_data(self):
        values, sources = mixture(60, 60_000, 50, noise=0.01)
        result = fit(values.astype(np.float32), components=50)
        assert result.summary["iterations"] <= 6
        assert not result["components"]["sub_gaussian"].any()
        assert recovery(sources, result["sources"]).min() > 0.99

    def test_a_source_so_sparse_that_samples_miss_it(self):
        rng = np.random.default_rng(0)
        sources = rng.laplace(size=(3, 200_000))
        sources[0] = 0
        sources[0, [5, 77_777]] = 300
        result = fit(rng.standard_normal((3, 3)) @ sources, components=3)
        assert result.summary["converged"]
        assert recovery(sources, result["sources"]).min() > 0.999

    def test_the_iteration_limit_is_reported(self):
        summary = fit(mixture()[0], components=4, max_iterations=1, tolerance=1e-7).summary
        assert not summary["converged"]
        assert "did not converge" in summary["notes"][0]

    @given(st.integers(1, 5), st.integers(0, 4), st.integers(0, 1000))
    def test_any_mix_of_peaked_and_flat_sources(self, peaked, flat, seed):
        rng = np.random.default_rng(seed)
        sources = np.vstack([rng.laplace(size=(peaked, 5000)), rng.random((flat, 5000))])
        result = fit(rng.standard_normal((12, len(sources))) @ sources, components=len(sources))
        assert recovery(sources, result["sources"]).min() > 0.98
        assert result["components"]["sub_gaussian"].sum() == flat


class TestNumbers:
    @pytest.mark.parametrize("mixing", [[[1, 0.6], [0.3, 1]], [[1, 1], [1, -1]]])
    def test_two_uniform_sources_with_default_settings(self, mixing):
        sources = np.random.default_rng(0).uniform(-1, 1, (2, 5000))
        assert recovery(sources, fit(mixing @ sources)["sources"]).min() > 0.999

    def test_more_components_than_the_shape_allows(self):
        with pytest.raises(
            ub.InvalidInput, match=r"components: 30 .* in run0 have rank 27 .* detrend=2"
        ):
            fit(series(mixture()[0]), components=30)

    def test_more_components_than_the_rank(self):
        with pytest.raises(ub.InvalidInput, match=r"components: 6 .* rank 4"):
            fit(mixture(noise=0)[0], components=6)

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    @pytest.mark.parametrize(("factor", "offset"), [(1e8, 0), (1e-8, 0), (1, 1e4)])
    def test_units_change_no_source(self, factor, offset, dtype):
        values = mixture()[0]
        expected, changed = (
            fit(data, components=4) for data in (values, (values * factor + offset).astype(dtype))
        )
        np.testing.assert_allclose(changed["sources"], expected["sources"], atol=2e-3)
        np.testing.assert_allclose(changed["loadings"] / factor, expected["loadings"], atol=2e-3)

    def test_180_components(self):
        values = 1e3 * mixture(190, 4000, 180)[0]
        result = fit(values, components=180, max_iterations=10)
        assert np.isfinite(result["sources"]).all()
        assert np.isfinite(result["loadings"]).all()

    def test_sources_whose_sizes_span_more_than_float32_resolves(self):
        rng = np.random.default_rng(0)
        sources = rng.laplace(size=(4, 5000))
        values = (rng.standard_normal((20, 4)) * [1e5, 1e3, 10, 1]) @ sources
        assert recovery(sources, fit(values, components=4)["sources"]).min() > 0.995

    def test_threads_change_nothing_where_columns_are_shared_out(self):
        values = mixture(12, 70_000)[0]
        assert_identical(fit(values), ub.run(ub.ICA(), values, threads=3))

    def test_constant_and_nan_voxels_are_left_out_and_back_on_export(self, tmp_path):
        volumes = mixture(30, 1000)[0].T.reshape(10, 10, 10, 30).astype(np.float32)
        volumes[1, 2, 3], volumes[4, 5, 6, 7] = 5, np.nan
        nib.save(nib.Nifti1Image(volumes, np.eye(4)), tmp_path / "bold.nii")
        nib.save(nib.Nifti1Image(np.ones((10, 10, 10), "u1"), np.eye(4)), tmp_path / "mask.nii")
        result = fit(ub.images(tmp_path / "bold.nii", mask=tmp_path / "mask.nii"), components=4)
        counts = result.layouts["data"].counts
        assert (counts["constant_voxels"], counts["non_finite_voxels"]) == (1, 1)
        maps = nib.load(result.save(tmp_path / "out") / "sources.nii.gz").get_fdata()
        kept = np.isfinite(volumes).all(axis=3) & (volumes.std(axis=3) > 0)
        np.testing.assert_array_equal(maps[kept].T, result["sources"])
        assert not maps[~kept].any()


class TestNuisance:
    def test_each_run_loses_its_own_trend(self):
        values, sources = mixture(70)
        rng, time = np.random.default_rng(1), np.r_[np.arange(30), np.arange(40)]
        for rows in (slice(0, 30), slice(30, 70)):
            values[rows] += 1e3 * rng.random(4000) + np.outer(time[rows], rng.normal(size=4000))
        result = fit(series(values.astype(np.float32), 30, 40), detrend=1)
        assert result.summary["components"] == 4
        assert recovery(sources, result["sources"]).min() > 0.995
        np.testing.assert_allclose(time[30:] @ result["loadings"][30:], 0, atol=1e-6)

    def test_confounds_are_regressed_out(self):
        (values, sources), rng = mixture(), np.random.default_rng(1)
        motion = rng.standard_normal((30, 2))
        values += 20 * motion @ rng.laplace(size=(2, 4000))
        assert recovery(sources, fit(series(values), components=4)["sources"]).min() < 0.9
        redundant = np.column_stack([motion * [1e-6, 1e6], motion.sum(axis=1), np.ones(30)])
        result = fit(series(values), redundant, components=4)
        assert recovery(sources, result["sources"]).min() > 0.995
        np.testing.assert_allclose(motion.T @ result["loadings"], 0, atol=1e-8)

    def test_confounds_that_do_not_fit(self):
        data, confounds = series(mixture()[0], 10, 20), np.ones((30, 1))
        with pytest.raises(ub.InvalidInput, match="29 rows for 30 volumes"):
            fit(data, confounds[1:])
        with pytest.raises(ub.InvalidInput, match="20 rows, but run0 has 10 volumes"):
            fit(data, series(confounds, 20, 10))
        confounds[4] = np.nan
        with pytest.raises(ub.InvalidInput, match="no value for row 4"):
            fit(data, confounds)


class TestOrder:
    @pytest.mark.parametrize(("height", "count"), [(8, 3), (20, 15), (64, 14), (120, 80)])
    def test_white_noise(self, height, count):
        result = fit(mixture(height, 5000, count, noise=1)[0], max_iterations=1, tolerance=0.1)
        assert result.summary["components"] == count
        assert result["order"]["mdl"].argmin() + 1 == count

    @pytest.mark.parametrize("kinds", ["time", "space", "uneven", "time space uneven"])
    def test_coloured_noise_is_not_counted(self, kinds):
        rng = np.random.default_rng(0)
        noise = rng.standard_normal((100, 20, 20, 20))
        noise = gaussian_filter(noise, (0, 1.2, 1.2, 1.2)) if "space" in kinds else noise
        noise = lfilter([1], [1, -0.4], noise, axis=0) if "time" in kinds else noise
        noise = noise.reshape(100, -1) * rng.lognormal(0, 0.5 * ("uneven" in kinds), 8000)
        values = 0.3 * mixture(100, 8000, 10, noise=0)[0] + noise / noise.std()
        assert fit(series(values)).summary["components"] == 10

    def test_simulated_fmri(self):
        assert fit(simulate_fmri(0)[0]).summary["components"] == 6

    @pytest.mark.parametrize(("height", "count"), [(5, 5), (30, 4)])
    def test_without_noise_the_order_is_the_rank(self, height, count):
        assert fit(mixture(height, count=count, noise=0)[0]).summary["components"] == count

    def test_a_real_run_has_a_sensible_order_and_shows_both_tasks(self, audio_visual):
        result = fit(audio_visual)
        assert 10 <= result.summary["components"] <= 25
        assert result.summary["converged"]
        # The visual blocks repeat every 20 volumes, and the auditory ones every 30.
        for period in (20, 30):
            wave = np.exp(2j * np.pi * np.arange(64) / period)
            fits = np.abs(wave @ result["loadings"]) / np.linalg.norm(result["loadings"], axis=0)
            assert fits.max() / np.sqrt(32) > 0.65

    def test_a_grid_on_a_real_run_does_not_just_take_the_largest(self, audio_visual):
        result = ub.run(ub.ICA(tolerance=1e-2), audio_visual, grid={"components": [3, 15, 50]})
        assert result.summary["components"] == 15


class TestProject:
    @pytest.mark.parametrize("detrend", ["none", 0, 2])
    def test_fitted_rows_get_their_loadings(self, detrend):
        data = series(mixture(noise=0.5)[0] + 100, 12, 18)
        result = fit(data, components=4, detrend=detrend)
        np.testing.assert_allclose(result.project(data), result["loadings"], atol=1e-4)

    def test_one_new_subject_loses_the_fitted_means(self):
        values = mixture()[0] + np.linspace(0, 50, 4000)
        result = fit(values, components=4, detrend=0)
        np.testing.assert_allclose(result.project(values[7:8]), result["loadings"][7:8], atol=1e-4)

    def test_confounds(self):
        data, motion = series(mixture()[0]), np.random.default_rng(1).random((30, 2))
        result = fit(data, motion, components=4)
        loadings = result.project(data, confounds=motion)
        np.testing.assert_allclose(loadings, result["loadings"], atol=1e-4)
        with pytest.raises(ub.InvalidInput, match="confounds: the fit had them"):
            result.project(data)

    def test_a_flipped_image_that_lacks_a_few_voxels(self, tmp_path):
        dataset = simulate_fmri(0, volumes=40)[0]
        result = fit(dataset, components=6)
        volumes = dataset.columns.volumes(dataset.values)
        volumes[:, :, :3] = 0
        image = nib.Nifti1Image(volumes, np.array(dataset.columns.grid.affine))
        nib.save(image.slicer[::-1], tmp_path / "new.nii")
        np.testing.assert_allclose(
            result.project(tmp_path / "new.nii"), result["loadings"], atol=0.02
        )

    def test_new_data_that_does_not_fit(self):
        values = mixture()[0]
        result = fit(series(values), components=4)
        with pytest.raises(ub.InvalidInput, match="columns differ"):
            result.project(values[:, 1:])
        with pytest.raises(ub.InvalidInput, match="1 new rows are too few"):
            result.project(values[:1])
        values[3, 3] = np.inf
        with pytest.raises(ub.InvalidInput, match="not finite"):
            result.project(values)


def test_data_of_rank_one_has_a_report():
    values = np.outer([1.0, 2.0], np.random.default_rng(0).laplace(size=500))
    assert "<img" in ub.run(ub.ICA(), values).report()
