import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import unbraid as ub

FIELD = np.random.default_rng(0).integers(1, 4, (12, 9)).astype(np.uint8)
VOLUME = np.random.default_rng(1).integers(1, 4, (12, 9, 5)).astype(np.uint8)
AFFINE = np.diag([-2.0, 2, 3, 1])


def values(source):
    return source.load().values


def with_palette(path):
    picture = Image.fromarray(FIELD)
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 90, 0, 0, 0, 255])
    picture.save(path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("plain.csv", lambda path: np.savetxt(path, FIELD, "%d", ",")),
        ("spaces.txt", lambda path: np.savetxt(path, FIELD)),
        ("pandas.csv", lambda path: pd.DataFrame(FIELD).to_csv(path)),
        ("no_index.csv", lambda path: pd.DataFrame(FIELD).to_csv(path, index=False)),
        ("r.csv", lambda path: pd.DataFrame(FIELD).add_prefix("V").to_csv(path, sep=";")),
        ("book.xlsx", lambda path: pd.DataFrame(FIELD).to_excel(path, header=False, index=False)),
        ("array.npy", lambda path: np.save(path, FIELD)),
        ("array.mat", lambda path: savemat(path, {"z": FIELD})),
        ("grey.png", lambda path: Image.fromarray(FIELD).save(path)),
        ("deep.png", lambda path: Image.fromarray(FIELD.astype(np.uint16)).save(path)),
        ("rgba.png", lambda path: Image.fromarray(FIELD).convert("RGBA").save(path)),
        ("palette.png", with_palette),
        ("float.tif", lambda path: Image.fromarray(FIELD.astype(np.float32)).save(path)),
        ("flat.nii", lambda path: nib.save(nib.Nifti1Image(FIELD, AFFINE), path)),
        ("thin.nii.gz", lambda path: nib.save(nib.Nifti1Image(FIELD[None], AFFINE), path)),
    ],
)
def test_every_format_gives_the_same_lattice(tmp_path, name, write):
    write(tmp_path / name)
    dataset = ub.lattice(tmp_path / name).load()
    assert np.array_equal(dataset.values, FIELD)
    assert dataset.columns.stack is None


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize(("header", "index"), [(False, False), (True, False), (True, True)])
def test_missing_rows_and_columns_keep_their_place(tmp_path, gap, header, index):
    field = FIELD.astype(float)
    field[[0, 5]] = field[:, [0, 4, 8]] = field[2, 2] = np.nan
    pd.DataFrame(field).to_csv(tmp_path / "z.csv", na_rep=gap, header=header, index=index)
    assert np.array_equal(values(ub.lattice(tmp_path / "z.csv")), field, equal_nan=True)


def test_an_empty_row_that_may_be_spacing_is_refused(tmp_path):
    (tmp_path / "z.csv").write_text("0,1,1\n,,\n1,0,1\n")
    with pytest.raises(ub.InvalidInput, match="empty row"):
        ub.lattice(tmp_path / "z.csv").load()


def test_colours_become_labels_and_transparency_is_missing(tmp_path):
    colours = np.array([[0, 0, 0, 0], [0, 0, 0, 0], [255, 0, 0, 255], [0, 255, 0, 255]], np.uint8)
    Image.fromarray(colours[FIELD]).save(tmp_path / "z.png")
    expected = np.array([0, np.nan, 76, 150])[FIELD]
    assert np.array_equal(values(ub.lattice(tmp_path / "z.png")), expected, equal_nan=True)


def test_equally_bright_colours_are_not_merged(tmp_path):
    colours = np.array([[0, 0, 0], [0, 0, 0], [255, 0, 0], [0, 130, 0]], np.uint8)
    Image.fromarray(colours[FIELD]).save(tmp_path / "z.png")
    with pytest.raises(ub.InvalidInput, match="equally bright"):
        ub.lattice(tmp_path / "z.png").load()


def test_stacks_come_from_arrays_pages_files_and_volumes(tmp_path):
    stack = np.moveaxis(VOLUME, 2, 0)
    first, *rest = pages = [Image.fromarray(page) for page in stack]
    first.save(tmp_path / "all.tif", save_all=True, append_images=rest)
    for index, page in enumerate(pages):
        page.save(tmp_path / f"page{index}.png")
    nib.save(nib.Nifti1Image(VOLUME, AFFINE), tmp_path / "all.nii")
    for data in (stack, *(tmp_path / name for name in ("all.tif", "page*.png", "all.nii"))):
        dataset = ub.lattice(data).load()
        assert np.array_equal(dataset.values.reshape(stack.shape), stack)
        assert len(dataset.columns.stack) == 5


def test_a_slice_is_masked_in_its_volume_and_written_back_there(tmp_path):
    nib.save(nib.Nifti1Image(VOLUME, AFFINE), tmp_path / "z.nii.gz")
    inside = np.indices(VOLUME.shape)[0] < 8
    flipped = nib.Nifti1Image(inside * np.float32(0.0039), AFFINE).slicer[::-1]
    nib.save(flipped, tmp_path / "mask.nii")
    source = ub.lattice(tmp_path / "z.nii.gz", mask=tmp_path / "mask.nii", axis=1, slice=3)
    expected = np.where(inside, VOLUME, np.nan)[:, 3]
    assert np.array_equal(values(source), expected, equal_nan=True)
    saved = nib.load(ub.run(ub.MRFFit(), source).save(tmp_path / "out") / "field.nii.gz")
    assert np.array_equal(saved.affine, AFFINE)
    assert np.array_equal(saved.get_fdata()[:, 3], expected, equal_nan=True)
    assert np.isnan(saved.get_fdata()[:, 2]).all()


@pytest.mark.parametrize(
    ("name", "maps", "written"),
    [
        ("z.npy", FIELD, "out.csv"),
        ("z.png", FIELD, "out.png"),
        ("z.png", np.where(FIELD > 1, FIELD / 4, np.nan), "out.tif"),
        ("z.nii", np.moveaxis(VOLUME, 2, 0), "out.nii.gz"),
    ],
)
def test_what_is_written_reads_back(tmp_path, name, maps, written):
    np.save(tmp_path / "z.npy", FIELD)
    Image.fromarray(FIELD).save(tmp_path / "z.png")
    nib.save(nib.Nifti1Image(VOLUME, AFFINE), tmp_path / "z.nii")
    ub.lattice(tmp_path / name).load().columns.write(tmp_path / "out", maps, [])
    found = values(ub.lattice(tmp_path / written)).reshape(maps.shape)
    assert np.array_equal(found, maps, equal_nan=True)


def test_a_value_or_a_mask_marks_missing_pixels():
    expected = np.where(FIELD == 1, np.nan, FIELD)
    for dataset in (ub.lattice(FIELD, missing=1), ub.lattice(FIELD, mask=FIELD > 1)):
        assert np.array_equal(dataset.values, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros(5), {}, "shape"),
        (np.zeros((8, 8, 3)), {}, "colour"),
        ([[1, 2], [1]], {}, "rectangular"),
        (VOLUME, {"slice": 12}, "slices 0 to 11"),
        (FIELD, {"mask": np.ones((3, 3))}, "mask"),
        (FIELD, {"mask": 0 * FIELD}, "empty"),
    ],
)
def test_bad_arrays_are_named(data, options, message):
    with pytest.raises(ub.InvalidInput, match=message):
        ub.lattice(data, **options)


def test_bad_files_are_named(tmp_path):
    Image.fromarray(FIELD).save(tmp_path / "a.png")
    Image.fromarray(FIELD.T).save(tmp_path / "b.png")
    with pytest.raises(ub.InvalidInput, match=r"b\.png has"):
        ub.lattice(tmp_path / "*.png").load()
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    with pytest.raises(ub.InvalidInput, match=r"a\.png cannot be read"):
        ub.lattice(tmp_path / "a.png").load()


def test_a_volume_that_was_read_as_voxels_points_to_lattice(tmp_path):
    series = np.random.default_rng(0).normal(size=(4, 4, 4, 6))
    nib.save(nib.Nifti1Image(series, AFFINE), tmp_path / "z.nii")
    with pytest.raises(ub.InvalidInput, match="lattice"):
        ub.run(ub.HiddenMRF(classes=2), ub.images(tmp_path / "z.nii"))
