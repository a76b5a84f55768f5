import tracemalloc
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

import unbraid as ub
from benchmarks.study import write_study
from tests.truth import assert_identical, recovery, remove_slow_cosines
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.methods.group_ica import dual, reduction
from unbraid_compute.methods.group_ica.simulate import simulate_study
from unbraid_compute.methods.group_ica.study import subjects_of
from unbraid_compute.methods.solver import Seed
from unbraid_compute.numerics import footprint, gram

SIX = ub.GroupICA(components=6)


@pytest.fixture(scope="module")
def study():
    return simulate_study(0)


@pytest.fixture(scope="module")
def result(study):
    return ub.run(SIX, study.dataset)


def with_values(study, values):
    return replace(study.dataset, values=values)


def renamed(dataset, names):
    runs = [Run(name=n, length=r.length) for n, r in zip(names, dataset.rows.runs, strict=True)]
    return replace(dataset, layout=Layout(rows=Rows.of_runs(runs), columns=dataset.columns))


def test_each_subject_gets_its_own_maps_and_time_courses(study, result):
    assert result.spec.subject_components == 12
    for index, rows in enumerate(study.dataset.rows.spans()):
        truth, maps = study.subject_sources[index], result[f"subject_sources/sub-0{index + 1}"]
        courses = remove_slow_cosines(study.loadings[rows], 2.0)
        assert recovery(courses.T, result["loadings"][rows].T).min() > 0.98
        knowing_courses = np.linalg.lstsq(courses, study.dataset.values[rows])[0]
        assert (recovery(truth, maps) > recovery(truth, knowing_courses) - 0.02).all()
        assert (
            recovery(truth, maps).mean() > recovery(study.subject_sources[index - 1], maps).mean()
        )


def test_dual_regression_is_two_least_squares_fits_over_all_runs_of_a_subject(study):
    names = ["sub-a_run-1", "sub-b_ses-1", "sub-a_run-2", "sub-b_ses-2", "c", "c"]
    dataset = renamed(study.dataset, names)
    result = ub.run(SIX, dataset)
    table = result["subjects"]
    assert list(table["subject"]) == ["sub-a", "sub-b_ses-1", "sub-b_ses-2", "c#4", "c#5"]
    assert list(table["volumes"]) == [110, 70, 60, 60, 80]
    spans = dataset.rows.spans()[0:3:2]
    runs = [dataset.values[span].astype(float) for span in spans]
    trends = [np.vander(np.linspace(-1, 1, len(run)), 3) for run in runs]
    percent = np.vstack(
        [
            100 * (run - trend @ np.linalg.lstsq(trend, run)[0]) / run.mean()
            for run, trend in zip(runs, trends, strict=True)
        ]
    )
    scaled = percent / result["column_scales"]
    np.testing.assert_allclose(result["row_means"][np.r_[*spans]], scaled.mean(axis=1), atol=1e-4)
    courses = np.linalg.lstsq(result["sources"].T, scaled.T)[0].T
    maps = np.linalg.lstsq(courses / courses.std(axis=0), percent)[0]
    np.testing.assert_allclose(result["loadings"][np.r_[*spans]], courses, atol=1e-4)
    np.testing.assert_allclose(result["subject_sources/sub-a"], maps, atol=1e-3)
    np.testing.assert_allclose(result["amplitudes"][0], courses.std(axis=0), 1e-4)
    similarity = np.corrcoef(maps / result["column_scales"], result["sources"]).diagonal(6)
    np.testing.assert_allclose(result["similarity"][0], similarity, atol=1e-4)


def test_one_run_gives_what_ica_gives(study):
    rows = Rows.of_runs(study.dataset.rows.runs[:1])
    run = ub.Dataset(study.dataset.values[:60], Layout(rows=rows, columns=study.dataset.columns))
    group, single = ub.run(SIX, run), ub.run(ub.ICA(components=6, density="skewed"), run)
    assert recovery(single["sources"], group["sources"]).min() > 0.999
    explained = single.summary["variance_explained"]
    assert group.summary["variance_explained"] == pytest.approx(explained, 1e-3)


def test_a_scanners_gain_gives_no_subject_more_say(study, result):
    values = study.dataset.values.copy()
    values[:60] *= 1e8
    values[60:130] *= 1e-8
    changed = ub.run(SIX, with_values(study, values))
    for name in ("sources", "subject_sources/sub-01", "subject_sources/sub-02"):
        np.testing.assert_allclose(changed[name], result[name], atol=0.01)


def test_confounds_and_trends_are_fitted_run_by_run(study):
    rng, values = np.random.default_rng(1), study.dataset.values.copy()
    motion = rng.standard_normal((len(values), 2))
    for rows in study.dataset.rows.spans():
        design = np.column_stack([motion[rows], np.linspace(-1, 1, rows.stop - rows.start)])
        values[rows] += 50 * design @ rng.laplace(size=(3, values.shape[1]))
    data, spec = with_values(study, values), SIX.replace(detrend=1)
    spoilt_maps = ub.run(spec, data)["subject_sources/sub-03"]
    assert recovery(study.subject_sources[2], spoilt_maps).min() < 0.5
    result = ub.run(spec, data, confounds=motion)
    assert recovery(study.sources, result["sources"]).min() > 0.95
    unspoilt = ub.run(spec, study.dataset, confounds=motion)["subject_sources/sub-03"]
    np.testing.assert_allclose(result["subject_sources/sub-03"], unspoilt, atol=0.01)
    with pytest.raises(ub.InvalidInput, match="379 rows for 380 volumes"):
        ub.run(spec, data, confounds=motion[1:])
    motion[61, 1] = np.nan
    with pytest.raises(ub.InvalidInput, match=r"confounds of sub-02: column 1 .* row 1"):
        ub.run(spec, data, confounds=motion)


def test_a_dict_of_matrices(study, result):
    rows = study.dataset.rows
    data = {
        run.name: ub.matrix(study.dataset.values[span], repetition_time=2.0)
        for run, span in zip(rows.runs, rows.spans(), strict=True)
    }
    own = ub.run(SIX, data)["subject_sources/sub-04"]
    np.testing.assert_array_equal(own, result["subject_sources/sub-04"])
    with pytest.raises(ub.InvalidInput, match="odd has other columns"):
        ub.run(SIX, data | {"odd": np.ones((50, 9))})


def test_a_new_run_is_projected(study, result):
    loadings = result.project(study.dataset.values[60:130])
    np.testing.assert_allclose(loadings, result["loadings"][60:130], atol=1e-3)


class TestShortRuns:
    def test_the_default_fits_the_shortest(self):
        result = ub.run(SIX, simulate_study(0, (60, 11, 60)).dataset)
        assert (result.spec.detrend, result.spec.subject_components) == (2, 8)

    @pytest.mark.parametrize("field", ["components", "subject_components"])
    def test_too_many_are_refused_by_the_shape(self, study, field):
        with pytest.raises(ub.InvalidInput, match=rf"^{field}: 50 .* sub-03 has 50 .* rank 48"):
            SIX.replace(**{field: 50}).resolve(Inputs({"data": study.dataset}))

    def test_too_few_in_all(self, study):
        with pytest.raises(ub.InvalidInput, match="1 from each of 6 runs are fewer than the 7"):
            ub.run(ub.GroupICA(components=7, subject_components=1), study.dataset)

    def test_a_run_of_low_rank(self, study):
        values = study.dataset.values.copy()
        values[60:130] = np.resize(values[60:69], (70, values.shape[1]))
        assert ub.run(SIX, with_values(study, values)).summary["converged"]
        values[60:130] = np.resize(values[60:64], (70, values.shape[1]))
        for spec in (SIX, SIX.replace(subject_components=2)):
            with pytest.raises(ub.InvalidInput, match=r"components: 6 .* sub-02 ha\w+ rank 3"):
                ub.run(spec, with_values(study, values))
        values[60:130] = 7
        with pytest.raises(ub.InvalidInput, match="sub-02: nothing varies"):
            ub.run(SIX, with_values(study, values))

    def test_rows_that_are_no_time_series(self, study):
        with pytest.raises(ub.InvalidInput, match="needs time series"):
            ub.run(SIX, study.dataset.values)


class TestPlans:
    def test_reruns(self, study):
        result = ub.run(SIX, study.dataset, reruns=ub.Reruns(count=4, vary="bootstrap"))
        assert result.summary["stability"] > 0.8
        assert recovery(study.sources, result["sources"]).min() > 0.95
        assert (
            np.diagonal(np.corrcoef(result["sources"], result["subject_sources/sub-01"]), 6).min()
            > 0.8
        )
        assert "Subjects and the group" in result.report()

    def test_a_grid_finds_the_number_of_networks(self, study):
        result = ub.run(ub.GroupICA(), study.dataset, grid={"components": [3, 6, 30]})
        assert (result.spec.components, result.spec.subject_components) == (6, 12)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return write_study(folder, subjects=5, volumes=80, networks=4, shape=(20, 22, 18))


class TestFiles:
    def test_a_glob_gives_what_the_loaded_study_gives(self, files):
        spec, pattern = ub.GroupICA(components=4), files.mask.parent / "sub-*.nii"
        result = ub.run(spec, pattern)
        assert_identical(result, ub.run(spec, ub.images(files.files).load()))
        assert min(files.recovery(result).values()) > 0.8

    def test_an_image_per_subject_on_the_first_grid(self, files, tmp_path):
        flipped = tmp_path / "<b>=x.nii"
        nib.save(nib.load(files.files[1]).slicer[::-1], flipped)
        result = ub.run(ub.GroupICA(components=4), [files.files[0], flipped])
        folder = result.save(tmp_path / "out")
        images = sorted((folder / "subject_sources").iterdir())
        assert [path.name for path in images] == ["_b__x.nii.gz", "sub-00001.nii.gz"]
        image = nib.load(images[0])
        np.testing.assert_allclose(image.affine, nib.load(files.files[0]).affine)
        maps = image.get_fdata()[files.brain.mask].T
        np.testing.assert_array_equal(maps, result["subject_sources/<b>=x"])
        assert "<b>=x" not in (folder / "report.html").read_text("utf-8")

    def test_real_runs_with_their_motion(self, real_data):
        folder = real_data / "fmri/haxby_25mm"
        runs, motion = ub.images(folder / "run*_25mm.nii.gz"), ub.table(folder / "run*_moest.txt")
        result = ub.run(ub.GroupICA(components=8, detrend=1), runs, confounds=motion)
        assert result.summary["converged"]
        assert result["similarity"].mean() > 0.7


class TestStreaming:
    def test_small_reads_and_a_search_give_the_same_result(self, study, result, monkeypatch):
        for module in (dual, reduction, gram):
            monkeypatch.setattr(module, "READ_BYTES", 2**17)
        monkeypatch.setattr(footprint, "GRAM_SIDE", 10)
        monkeypatch.setattr(footprint, "search_width", lambda count: count)
        parts = Stacked(np.array_split(study.dataset.values, 9))
        streamed = ub.run(SIX, with_values(study, parts))
        for name in result.arrays:
            np.testing.assert_allclose(streamed[name], result[name], atol=0.05, err_msg=name)

    def test_the_memory_of_a_task_does_not_grow_with_subjects(self):
        def memory(subjects):
            rows = Rows.of_runs([Run(name=f"s{i}", length=200) for i in range(subjects)])
            values = np.broadcast_to(np.float32(0), (rows.count, 52_000))
            dataset = ub.Dataset(values, Layout(rows=rows, columns=Variables(count=52_000)))
            assert len(subjects_of(rows)) == subjects
            return ub.GroupICA().memory(Inputs({"data": dataset}))

        assert memory(200) == memory(10_000) < 300 * 2**20
        assert max(map(memory, (1, 6, 30, 50))) < 450 * 2**20

    def test_a_long_run_is_never_held_whole(self, monkeypatch):
        for module in (dual, reduction, gram):
            monkeypatch.setattr(module, "READ_BYTES", 2**20)
        values = np.random.default_rng(0).standard_normal((150, 60_000), np.float32)
        rows = Rows.of_runs([Run(name="long", length=150)])
        parts = Stacked(np.array_split(values, 3))
        inputs = Inputs(
            {"data": ub.Dataset(parts, Layout(rows=rows, columns=Variables(count=60_000)))}
        )
        solver = ub.GroupICA(components=2, max_iterations=1).resolve(inputs).solver()
        seed = Seed(0)

        def work():
            prepared = solver.prepare(inputs, seed)
            solver.finish(inputs, prepared, solver.fit(prepared, seed), seed)

        work()
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < values.nbytes / 3
