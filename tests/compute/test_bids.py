import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.truth import assert_identical
from unbraid_compute.report.prose import methods_paragraph
from unbraid_compute.sources.bids import Bids

SPACE = "space-MNI152NLin2009cAsym_res-2"
MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
RUNS = ["sub-01_task-rest_run-1", "sub-01_task-rest_run-2", "sub-02_ses-a_task-rest"]


def place(folder, run):
    parts = [part for part in run.split("_") if part.startswith(("sub-", "ses-"))]
    func = folder.joinpath(*parts, "func")
    func.mkdir(parents=True, exist_ok=True)
    return func


def write_run(folder, run, index=0, space=SPACE, desc="preproc"):
    """As fMRIPrep does. The mask of each run lacks another slice."""
    rng, func, volumes = np.random.default_rng(index), place(folder, run), 40 + index
    names = [*MOTION, "csf", "white_matter", "framewise_displacement"]
    names += [f"cosine0{i}" for i in range(index)]
    table = pd.DataFrame(rng.standard_normal((volumes, len(names))), columns=names)
    values = 500 + rng.standard_normal((8, 8, 8, volumes))
    values += 30 * rng.standard_normal((8, 8, 8, 1)) * table["trans_x"].to_numpy()
    table.loc[0, "framewise_displacement"] = np.nan
    table.to_csv(func / f"{run}_desc-confounds_timeseries.tsv", sep="\t", na_rep="n/a", index=False)
    mask = np.ones((8, 8, 8), np.uint8)
    mask[index] = 0
    for name, array in {f"{desc}_bold": values.astype("f4"), "brain_mask": mask}.items():
        nib.save(nib.Nifti1Image(array, np.eye(4)), func / f"{run}_{space}_desc-{name}.nii.gz")


@pytest.fixture
def folder(tmp_path):
    for index, run in enumerate(RUNS):
        write_run(tmp_path, run, index)
    return tmp_path


def table_of(source, index):
    return pd.read_csv(source.confound_files[index], sep="\t")


def test_runs_masks_and_confounds_are_paired(folder):
    source = ub.bids(folder)
    assert Bids.model_validate_json(source.model_dump_json()) == Bids.of_paths([folder]) == source
    assert len(source.paths()) == 9
    dataset = source.load()
    assert [run.length for run in dataset.rows.runs] == [40, 41, 42]
    assert dataset.columns.count == 5 * 64
    assert "trans_x" in dataset.layout.notes[0]
    for index, rows in enumerate(dataset.rows.spans()):
        raw = nib.load(source.files[index]).get_fdata()[3:].reshape(-1, 40 + index).T
        design = table_of(source, index).drop(columns="framewise_displacement").to_numpy()
        design = design - design.mean(axis=0)
        expected = raw - design @ np.linalg.lstsq(design, raw)[0]
        np.testing.assert_allclose(dataset.values[rows], expected, atol=1e-3)


def test_group_ica_joins_the_runs_of_a_subject(folder):
    table = ub.run(ub.GroupICA(components=3), ub.bids(folder))["subjects"]
    assert dict(zip(table["subject"], table["runs"], strict=True)) == {
        "sub-01": 2,
        "sub-02_ses-a": 1,
    }


def test_choosing_confounds(folder):
    assert ub.bids(folder, confounds=False).load().values.std(axis=0).mean() > 15
    source = ub.bids(folder, confounds=["trans_*", "framewise_displacement"])
    assert source.load().values[:40].std(axis=0).max() < 2
    with pytest.raises(ub.InvalidInput, match="has no column 'global_signal'"):
        ub.bids(folder, confounds="global_signal").load()


def test_tables_that_do_not_fit(folder):
    source = ub.bids(folder)
    table = table_of(source, 1)
    table[1:].to_csv(source.confound_files[1], sep="\t", index=False)
    with pytest.raises(ub.InvalidInput, match=r"run-2.* has 40 rows, but the run has 41"):
        source.load()
    table.loc[5, "csf"] = np.nan
    table.to_csv(source.confound_files[1], sep="\t", na_rep="n/a", index=False)
    with pytest.raises(ub.InvalidInput, match="line 7, column csf"):
        source.load()
    source.confound_files[1].unlink()
    with pytest.raises(ub.InvalidInput, match=r"run-2.* has no table of confounds"):
        ub.bids(folder)


def test_a_missing_mask_and_one_for_all(folder):
    masks = ub.bids(folder).masks
    masks[2].unlink()
    with pytest.raises(ub.InvalidInput, match=r"sub-02.* has no brain mask"):
        ub.bids(folder)
    assert ub.bids(folder, mask=masks[0]).load().columns.count == 7 * 64


def test_choosing_by_entities(folder):
    assert len(ub.bids(folder, subject="sub-01").files) == 2
    assert len(ub.bids(folder, subject=["01"], run="02").files) == 1
    with pytest.raises(ub.InvalidInput, match=r"no run has sub-03\. There are: 01, 02"):
        ub.bids(folder, subject=["01", "03"])
    write_run(folder, "sub-01_task-faces")
    with pytest.raises(ub.InvalidInput, match="task: the runs have several, 'faces', 'rest'"):
        ub.bids(folder)
    assert len(ub.bids(folder, task=["rest", "faces"]).files) == 4


def test_no_recording_is_taken_twice(folder):
    expected = ub.bids(folder)
    write_run(folder, RUNS[0], space="space-T1w")
    write_run(folder, RUNS[0], desc="denoised")
    shutil.copy(expected.files[0], expected.files[0].with_name(f"._{expected.files[0].name}"))
    assert ub.bids(folder) == expected
    assert not ub.bids(folder, desc="denoised").confound_files
    write_run(folder, RUNS[0], space="space-MNI152NLin6Asym")
    with pytest.raises(ub.InvalidInput, match="space: the runs have several"):
        ub.bids(folder)
    assert ub.bids(folder, space="MNI152NLin2009cAsym") == expected


def test_subjects_in_their_own_spaces_are_refused(tmp_path):
    with pytest.raises(ub.InvalidInput, match="has no sub-"):
        ub.bids(tmp_path)
    for run in RUNS:
        write_run(tmp_path, run, space="space-T1w")
    with pytest.raises(ub.InvalidInput, match="no run is in a standard space"):
        ub.bids(tmp_path)
    assert len(ub.bids(tmp_path, subject="01").files) == 2


def test_a_run_on_another_grid_is_named(folder):
    source = ub.bids(folder)
    for path in (source.files[2], source.masks[2]):
        nib.save(nib.Nifti1Image(nib.load(path).get_fdata(), np.diag([2, 2, 2, 1])), path)
    with pytest.raises(ub.InvalidInput, match=r"sub-02.* cannot be joined"):
        source.load()


def test_the_server_gives_the_same_from_the_uploaded_files(folder, lab):
    spec, source = ub.GroupICA(components=3), ub.bids(folder)
    assert_identical(lab.submit(spec, source).result(), ub.run(spec, source))


def test_a_later_filter_does_not_bring_the_confounds_back(folder, lab):
    source, spec = ub.bids(folder, repetition_time=2), ub.GroupICA(components=3, low_pass=0.2)
    result = ub.run(spec, source)
    for index, rows in enumerate(result.layouts["data"].rows.spans()):
        motion = table_of(source, index)[MOTION].to_numpy()
        assert np.abs(np.corrcoef(motion.T, result["loadings"][rows].T)[:6, 6:]).max() < 1e-3
    assert "trans_x" in methods_paragraph(result)
    for data in (source, source.load()):
        assert_identical(lab.submit(spec, data).result(), result)


def test_the_sidecars_give_the_repetition_time(folder, lab):
    (folder / "task-rest_bold.json").write_text('{"RepetitionTime": 1.5}')
    assert lab.upload(ub.bids(folder)).layout().rows.list_intervals() == [1.5]
    assert ub.run(ub.GroupICA(components=3), ub.bids(folder)).spec.high_pass is None
