"""Each format gives the same dataset in process, through the client and as a plain upload."""

import io

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import unbraid as ub
from tests.compute import test_arrays as arrays
from tests.compute import test_surfaces as surfaces
from tests.compute.test_images import AFFINE, INSIDE, SERIES
from tests.compute.test_tables import GERMAN, SHEET, workbook
from unbraid_compute.data.dataset import Layout
from unbraid_compute.sources.reading import describe


def analyze(folder):
    for index in range(3):
        nib.save(nib.Spm2AnalyzeImage(SERIES[..., index], AFFINE), folder / f"sub-{index}.img")


def hemispheres(folder):
    for side in "LR":
        surfaces.gifti(folder / f"hemi-{side}_bold.func.gii")


def subject_tables(folder):
    for index in range(3):
        (folder / f"00{index}.csv").write_text(f"ROI,fa\n1,0.{index}\n2,0.5\n")


FOLDERS = {
    "nifti-2": lambda folder: nib.save(nib.Nifti2Image(SERIES, AFFINE), folder / "a.nii.gz"),
    "analyze": analyze,
    "cifti": lambda folder: surfaces.cifti(folder / "a.dtseries.nii"),
    "gifti": hemispheres,
    "matlab": lambda folder: arrays.save_v73(folder / "a.mat", x=arrays.MATRIX),
    "zarr": lambda folder: arrays.save_zarr(folder / "a.zarr", arrays.MATRIX),
    "csv": lambda folder: (folder / "a.csv").write_text(GERMAN),
    "xlsx": lambda folder: workbook(folder / "a.xlsx", data=SHEET),
    "table per subject": subject_tables,
}


def assert_same(http, id, expected):
    layout = Layout.model_validate_json(http.get(f"/v1/datasets/{id}/layout").content)
    assert layout == expected.layout
    values = np.load(io.BytesIO(http.get(f"/v1/datasets/{id}/values").content))
    assert_array_equal(values, expected.values, strict=True)


@pytest.mark.parametrize("name", FOLDERS)
def test_files_through_the_client(lab, http, tmp_path, name):
    FOLDERS[name](tmp_path)
    source = describe(tmp_path / ("*.img" if name == "analyze" else "*"))
    assert_same(http, lab.upload(source).id, source.load())


@pytest.mark.parametrize("name", ["analyze", "cifti", "xlsx"])
def test_files_as_plain_uploads(lab, http, tmp_path, name):
    FOLDERS[name](tmp_path)
    ids = [
        http.post("/v1/files", params={"name": path.name}, content=path.read_bytes()).json()["id"]
        for path in sorted(tmp_path.iterdir())
    ]
    made = lab.dataset(http.post("/v1/datasets", json={"files": ids}).json()["id"]).wait()
    assert_same(http, made.id, describe(tmp_path / ("*.hdr" if name == "analyze" else "*")).load())


def test_objects_in_memory_through_the_client(lab, http):
    frame = pd.DataFrame({"id": ["007", "8"], "group": ["ill", "well"], "age": [np.nan, 3]})
    for data in (frame, ub.images(nib.Nifti1Image(SERIES, AFFINE), mask=INSIDE)):
        assert_same(http, lab.upload(data).id, describe(data))
