"""Repetition times and joined runs, as readers find them or are told."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import unbraid as ub

VALUES = np.random.default_rng(0).normal(100, 1, (12, 64)).astype(np.float32)


def write_image(path, step=1.0, time_unit="unknown"):
    image = nib.Nifti1Image(VALUES.T.reshape(4, 4, 4, 12), np.diag([3.0, 3.0, 3.0, 1.0]))
    image.header.set_xyzt_units("mm", time_unit)
    image.header["pixdim"][4] = step
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def read_intervals(source):
    return [run.interval for run in source.load().rows.runs]


@pytest.mark.parametrize(
    ("step", "unit", "expected"), [(2.5, "sec", 2.5), (800, "msec", 0.8), (3, "unknown", None)]
)
def test_a_header_counts_only_with_its_time_unit(tmp_path, step, unit, expected):
    path = write_image(tmp_path / "bold.nii", step, unit)
    assert read_intervals(ub.images(path)) == [pytest.approx(expected)]


def test_the_option_precedes_the_sidecar_which_precedes_the_header(tmp_path):
    path = write_image(tmp_path / "bold.nii.gz", 1, "sec")
    (tmp_path / "bold.json").write_text('{"RepetitionTime": 0.72}', "utf-8-sig")
    assert read_intervals(ub.images(path)) == [0.72]
    assert "its header states 1 s" in ub.images(path).load().layout.notes[-1]
    assert read_intervals(ub.images(path, repetition_time=2)) == [2]


def test_a_sidecar_is_inherited_by_the_runs_of_its_task(tmp_path):
    names = ["sub-1_task-rest_bold", "sub-1_task-motor_bold", "sub-1_task-other_bold"]
    paths = [write_image(tmp_path / "sub-1" / "func" / f"{name}.nii") for name in names]
    for name, seconds in [("task-rest_bold", 2), ("task-motor_bold", 3), (f"sub-1/{names[1]}", 1)]:
        (tmp_path / f"{name}.json").write_text(json.dumps({"RepetitionTime": seconds}))
    assert read_intervals(ub.images(paths)) == [2, 1, None]


@pytest.mark.parametrize("text", ['{"RepetitionTime": 2000}', '{"RepetitionTime": "2"}', "{"])
def test_a_faulty_sidecar_is_named(tmp_path, text):
    path = write_image(tmp_path / "bold.nii")
    (tmp_path / "bold.json").write_text(text)
    with pytest.raises(ub.InvalidInput, match=r"bold\.json"):
        ub.images(path).load()
    assert read_intervals(ub.images(path, repetition_time=2)) == [2]


@pytest.mark.parametrize(
    "runs", [[5, 7], np.repeat([0, 1], [5, 7]), pd.Series(["rest"] * 5 + ["task"] * 7)]
)
def test_each_reader_takes_lengths_or_labels(tmp_path, runs):
    np.save(tmp_path / "series.npy", VALUES)
    frame = pd.DataFrame(VALUES).add_prefix("region_")
    frame.to_csv(tmp_path / "series.csv", index=False)
    readers = [
        (ub.images, write_image(tmp_path / "bold.nii")),
        (ub.images, nib.load(tmp_path / "bold.nii")),
        (ub.matrix, tmp_path / "series.npy"),
        (ub.matrix, VALUES),
        (ub.table, tmp_path / "series.csv"),
        (ub.table, frame),
    ]
    for read, data in readers:
        dataset = read(data, runs=runs, repetition_time=1.5).load()
        assert [(run.length, run.interval) for run in dataset.rows.runs] == [(5, 1.5), (7, 1.5)]
        np.testing.assert_allclose(dataset.values, VALUES, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": [5, 6]}, "add up to 11, but there are 12"),
        ({"runs": ["a", "b"]}, "2 labels for 12"),
        ({"runs": ["face", "house"] * 6}, "not consecutive"),
        ({"repetition_time": 2000}, "repetition_time"),
        ({"repetition_time": [1, 2]}, "2 values for 1 files"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ub.InvalidInput, match=message):
        ub.matrix(VALUES, **options)
