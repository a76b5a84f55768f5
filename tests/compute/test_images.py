import gzip
import pickle
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io

import unbraid as ub
from unbraid_compute import limits, tasks
from unbraid_compute.formats import nifti, scanning, volumes
from unbraid_compute.sources.reading import describe

AFFINE = np.array([[2.0, 0, 0, -10], [0, 3, 0, -20], [0, 0, 4, 8], [0, 0, 0, 1]])
SERIES = np.random.default_rng(0).integers(100, 900, (5, 6, 7, 8)).astype(np.float32)
INSIDE = np.random.default_rng(1).random(SERIES.shape[:3]) < 0.6


@pytest.fixture
def save(tmp_path):
    def save(values, name="bold.nii.gz", affine=AFFINE, kind=nib.Nifti1Image, header=None):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        nib.save(kind(values, affine, header), path)
        return path

    return save


def written(data, folder):
    data.columns.write(folder / "maps", data.values[:2], ["a", "b"])
    return nib.load(folder / "maps.nii.gz")


@pytest.mark.parametrize("on", [0.0039, 1.00000006, -1])
def test_on_means_finite_and_not_zero(save, on):
    mask = np.where(INSIDE, on, np.where(SERIES[..., 0] > 500, np.nan, 0))
    data = ub.images(save(SERIES), mask=save(mask, "mask.nii")).load()
    assert_array_equal(data.values, SERIES[INSIDE].T)


def test_rounded_affines_and_a_trailing_axis_are_accepted(save):
    mask = save(INSIDE.astype("u1")[..., None], "mask.nii", AFFINE + 1e-5 * (AFFINE != 1))
    data = ub.images(save(SERIES[..., None]), mask=mask).load()
    assert_array_equal(data.values, SERIES[INSIDE].T)
    assert data.layout.notes == []


@pytest.mark.parametrize("turn", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, 1]]])
def test_an_image_stored_another_way_round_is_reoriented(save, tmp_path, turn):
    nib.save(nib.Nifti1Image(SERIES, AFFINE).as_reoriented(turn), other := tmp_path / "other.nii")
    data = ub.images([save(SERIES), other]).load()
    assert_array_equal(data.values[:8], data.values[8:])
    assert data.layout.notes == ["other.nii was reoriented to the axes of the first image."]


@pytest.mark.parametrize("change", [np.diag([1.1, 1, 1, 1]), nib.affines.from_matvec(np.eye(3), 1)])
def test_another_grid_is_refused_by_name(save, change):
    with pytest.raises(ub.InvalidInput, match=r"other.nii lies on another grid"):
        ub.images([save(SERIES), save(SERIES, "other.nii", AFFINE @ change)]).load()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.nii", nib.Nifti1Image),
        ("A.NII.GZ", nib.Nifti1Image),
        ("a.nii.gz", nib.Nifti2Image),
        ("a.hdr", nib.Nifti1Pair),
        ("a.img.gz", nib.Nifti1Pair),
        ("a.img", nib.Spm2AnalyzeImage),
    ],
)
@pytest.mark.parametrize(("order", "dtype"), [("<", "f4"), (">", "i2"), (">", "f8")])
def test_each_format_gives_nibabels_values_and_maps_in_the_same_space(
    save, tmp_path, name, kind, order, dtype
):
    header = kind.header_class(endianness=order)
    header.set_data_dtype(dtype)
    path = save(SERIES / 7, name, kind=kind, header=header)
    data = ub.images(path, mask=save(INSIDE.astype("u1"), "mask.nii")).load()
    assert_allclose(data.values, nib.load(path).get_fdata()[INSIDE].T, rtol=1e-6)
    maps = written(data, tmp_path)
    assert maps.get_data_dtype() == np.float32
    assert_allclose(maps.affine, AFFINE)
    assert_allclose(maps.get_fdata(), SERIES[..., :2] / 7 * INSIDE[..., None], atol=0.01)


def test_a_far_offset_does_not_round_the_variation_away(save):
    header = nib.Nifti1Header()
    header.set_data_dtype("i2")
    path = save(SERIES.astype(float) * 1e-4 + 1e4, header=header)
    expected = nib.load(path).get_fdata().reshape(-1, 8).T
    assert_allclose(ub.images(path).load().values, expected, rtol=0, atol=1e-9)


def test_an_analyze_pair_brings_its_companions_and_counts_once(save, tmp_path):
    for index, name in enumerate(("a.img", "b.img", "mask.img")):
        save(SERIES[..., index], name, kind=nib.Spm2AnalyzeImage)
    source = ub.images(tmp_path / "?.[hi]*", mask=tmp_path / "mask.img")
    assert {path.name for path in source.paths()} == {path.name for path in tmp_path.iterdir()}
    assert source.load().rows.ids == ["a", "b"]
    (tmp_path / "b.img").unlink()
    with pytest.raises(ub.InvalidInput, match=r"b.hdr needs b.img"):
        ub.images(tmp_path / "b.hdr").load()


@pytest.mark.parametrize("code", [0, 1, 4])
def test_maps_overlay_their_input_and_claim_no_more_than_it_did(tmp_path, code):
    image = nib.Nifti1Image(SERIES, None)
    image.header.set_zooms((2, 3, 4, 1))
    image.header.set_qform(AFFINE, code)
    nib.save(image, tmp_path / "bold.nii")
    data, given = ub.images(tmp_path / "bold.nii").load(), nib.load(tmp_path / "bold.nii")
    nifti.write_volumes(tmp_path / "whole.nii", SERIES, data.columns.grid)
    for maps in (written(data, tmp_path), nib.load(tmp_path / "whole.nii")):
        assert_allclose(maps.affine, given.affine)
        assert max(maps.header["sform_code"], maps.header["qform_code"]) == code
    assert any("no orientation" in note for note in data.layout.notes) == (code == 0)


def test_an_image_without_a_position_takes_a_mask_that_is_stored_alike(save):
    bold = save(SERIES, affine=None)
    data = ub.images(bold, mask=save(INSIDE * 1.0, "m.nii", np.diag([-4, 4, 6, 1]))).load()
    assert_array_equal(data.values, SERIES[INSIDE].T)
    assert any("m.nii was matched" in note for note in data.layout.notes)
    with pytest.raises(ub.InvalidInput, match="another grid"):
        ub.images(bold, mask=save(INSIDE * 1.0, "m.nii", np.diag([4, 4, 6, 1]))).load()


def test_constant_and_nan_voxels_are_left_out_counted_and_put_back(save, tmp_path):
    series = SERIES.copy()
    series[0, 0, 0], series[0, 0, 1], series[1, 1, 1, 3], series[2, 2, 2] = 5, 0, np.nan, np.inf
    data = ub.images(save(series), mask=save(np.ones(INSIDE.shape), "mask.nii")).load()
    assert data.layout.counts == {"non_finite_voxels": 2, "constant_voxels": 2}
    expected = series[..., :2].copy()
    expected[0, 0, 0] = expected[1, 1, 1] = expected[2, 2, 2] = 0
    assert_array_equal(written(data, tmp_path).get_fdata(), expected)


def test_the_air_around_a_head_is_dropped(save):
    head = np.zeros(INSIDE.shape, bool)
    head[1:-1, 1:-1, 1:-1] = True
    data = ub.images(save(np.where(head[..., None], SERIES + 1000, SERIES / 100))).load()
    assert_array_equal(data.columns.mask, head)
    assert data.layout.counts["background_voxels"] == (~head).sum()


def test_runs_keep_the_voxels_that_all_can_use(save):
    data = ub.images([save(SERIES, "a.nii"), save(SERIES * INSIDE[..., None], "b.nii")]).load()
    assert_array_equal(data.values, np.vstack([SERIES[INSIDE].T] * 2))
    assert data.layout.counts["unshared_voxels"] == (~INSIDE).sum()


class Remote(tasks.Runner):
    """Pickles what a server would."""

    def map(self, stage, work, batch):
        with tasks.Runner().active():
            return [pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(task))())) for task in work]


@given(st.integers(0, 999), st.integers(2, 9), st.booleans(), st.booleans(), st.booleans())
def test_any_way_of_reading_keeps_just_the_voxels_that_vary(
    tmp_path_factory, seed, count, masked, apart, tight
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("images")
    values = rng.choice([0, 0, 0, 1, 2, np.nan], (*INSIDE.shape, count), p=[0.198] * 5 + [0.01])
    values = np.where(rng.random(values.shape) < 0.8, values[..., :1], values).astype("f4")
    for index, part in enumerate(np.moveaxis(values, 3, 0) if apart else [values]):
        nib.save(nib.Nifti1Image(part, AFFINE), folder / f"sub-{index}.nii")
    nib.save(nib.Nifti1Image(INSIDE * 1.0, AFFINE), folder / "mask.nii")
    source = ub.images(
        folder / "sub*", mask=folder / "mask.nii" if masked else None, rows="subjects"
    )
    with pytest.MonkeyPatch.context() as patch, Remote().active():
        patch.setattr(volumes, "SUBJECTS_PER_TASK", 1 + seed % 3)
        patch.setattr(nifti, "SLAB_BYTES", 1000 * (seed % 4))
        patch.setattr(scanning, "HELD_BYTES", 500 if tight else 2**30)
        patch.setattr(scanning, "SHEET_BYTES", 700 * (seed % 5))
        data = source.read().load()
    inside, finite = INSIDE | (not masked), np.isfinite(values).all(axis=3)
    keep = inside & finite & (np.ptp(values, axis=3) > 0)
    assert_array_equal(data.columns.mask, keep)
    assert_array_equal(data.values, values[keep].T)
    assert data.layout.counts == {
        "non_finite_voxels": (inside & ~finite).sum(),
        "constant_voxels": (inside & finite & ~keep).sum(),
    }


def test_lesion_masks_are_masked_file_by_file(save):
    paths = []
    for subject in range(60):
        lesion = np.zeros((64, 64, 64), np.float32)
        lesion[subject : subject + 3, :4, :4] = 1
        paths.append(save(lesion, f"sub-{subject:02}_lesion.nii.gz"))
    tracemalloc.start()
    data = ub.images(paths).read().load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (data.shape, data.rows.ids[7]) == ((60, 62 * 16), "sub-07")
    assert peak < 60 * lesion.nbytes / 4


def test_the_limit_applies_to_the_decoded_size(save, monkeypatch):
    path = save(np.zeros((50, 50, 50, 8), np.uint8))
    monkeypatch.setattr(limits, "DECODED_BYTES", 100 * path.stat().st_size)
    with pytest.raises(ub.InvalidInput, match=r"bold.nii.gz decodes to"):
        ub.images(path).load()


def test_spms_mat_file_is_held_to_a_limit_too(save, tmp_path, monkeypatch):
    path = save(SERIES, "a.img", kind=nib.Spm2AnalyzeImage)
    io.savemat(tmp_path / "a.mat", {"M": np.zeros((999, 999))}, do_compression=True)
    monkeypatch.setattr("unbraid_compute.formats.nifti_headers.HEADER_BYTES", 10**6)
    with pytest.raises(ub.InvalidInput, match=r"a.mat decodes to"):
        ub.images(path).load()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:-8] + bytes(4) + content[-4:],
        lambda content: gzip.compress(gzip.decompress(content)[:-1]),
        lambda content: gzip.compress(b"<html>Not found</html>"),
        lambda content: b"",
    ],
)
def test_a_damaged_file_is_named(save, damage):
    path = save(SERIES)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ub.InvalidInput, match=r"bold.nii.gz cannot be read"):
        ub.images(path).load()


def test_volumes_of_a_series_are_taken_in_the_order_of_their_numbers(save, tmp_path):
    for index in range(8):
        save(SERIES[..., index], f"vol{index + 5}.nii")
    data = ub.images(tmp_path / "vol*", rows="time").load()
    assert_array_equal(data.values, SERIES.reshape(-1, 8).T)


def test_files_called_alike_are_named_by_their_folders(save, tmp_path):
    save(SERIES[..., 0], "007/gm.nii"), save(SERIES[..., 1], "008/gm.nii")
    assert ub.images(tmp_path / "*/gm.nii").load().rows.ids == ["007", "008"]


def test_images_and_masks_in_memory_are_read_as_their_files_are(save):
    bold, mask = save(SERIES), save(INSIDE.astype("u1"), "mask.nii")
    expected = ub.images(bold, mask=mask).load()
    for image in (bold, nib.load(bold), nib.Nifti1Image(SERIES, AFFINE)):
        for own in (mask, nib.load(mask), INSIDE):
            data = ub.images(image, mask=own).load()
            assert_array_equal(data.values, expected.values, strict=True)
            assert data.columns == expected.columns
    subjects = describe(nib.four_to_three(nib.Nifti1Image(SERIES, AFFINE)))
    assert (subjects.rows.kind, subjects.rows.ids, subjects.shape) == ("subjects", None, (8, 210))
    with pytest.raises(ub.InvalidInput, match="mask: the shape"):
        ub.images(bold, mask=INSIDE.T)


def test_a_scaled_image_from_bytes_is_scaled_once():
    image = nib.Nifti1Image(SERIES / 7, AFFINE, dtype="i2")
    data = describe(nib.Nifti1Image.from_bytes(image.to_bytes()))
    assert_allclose(data.values, SERIES.reshape(-1, 8).T / 7, atol=0.01)


@pytest.mark.parametrize(
    "name",
    [
        *("formats/example.hdr", "formats/example_nifti2.nii.gz", "formats/functional.nii"),
        *("formats/resampled_anat_moved.nii", "fmri/fsl_av/filtered_func_data.nii.gz"),
    ],
)
def test_real_images_give_nibabels_values(real_data, tmp_path, name):
    data, image = ub.images(real_data / name).load(), nib.load(real_data / name)
    expected = image.get_fdata()[data.columns.mask].reshape(data.shape[::-1]).T
    assert_allclose(data.values, expected, rtol=1e-6)
    assert_allclose(written(data, tmp_path).affine, image.affine, atol=1e-4)


def test_the_real_template_is_the_same_from_left_and_right(real_data):
    left, right = (ub.images(real_data / f"formats/mni{own}.nii.gz").load() for own in ("LR", "RL"))
    assert_array_equal(right.values[:, left.columns.locate(right.columns)], left.values)
