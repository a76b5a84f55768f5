"""Diffusion tensors as each package saves them."""

import nibabel as nib
import numpy as np
import pytest

import unbraid as ub
from unbraid_compute.data.tensor_entries import as_entries, positive_definite
from unbraid_compute.sources.tensors import Tensors

SHAPE = (7, 6, 5)
AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])
INDICES = {
    "fsl": ([0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]),
    "mrtrix": ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]),
    "ants": ([0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2]),
}
RNG = np.random.default_rng(0)
VALUES = np.sort(RNG.uniform(3e-4, 1.6e-3, (*SHAPE, 3)))[..., ::-1]
VALUES[0] = 0
VECTORS = np.linalg.qr(RNG.standard_normal((*SHAPE, 3, 3)))[0]
MATRICES = (VECTORS * VALUES[..., None, :]) @ VECTORS.mT
EXPECTED = as_entries(MATRICES[1:].reshape(-1, 3, 3)).T


def save(path, values, intent=None, affine=AFFINE):
    image = nib.Nifti1Image(np.asarray(values, np.float32), affine)
    if intent:
        image.header.set_intent(intent)
    nib.save(image, path)
    return path


def six(order):
    return MATRICES[..., *INDICES[order]]


def eigen(folder, vectors=VECTORS):
    return {
        "eigenvalues": [save(folder / f"l{i}.nii", VALUES[..., i]) for i in range(3)],
        "eigenvectors": [save(folder / f"v{i}.nii", vectors[..., i]) for i in range(3)],
    }


def assert_expected(dataset):
    assert dataset.rows.kind == "tensor"
    assert dataset.rows.ids == ["xx", "xy", "xz", "yy", "yz", "zz"]
    np.testing.assert_allclose(dataset.values, EXPECTED, atol=1e-9)


@pytest.mark.parametrize("order", INDICES)
def test_each_order_gives_the_same_tensors(tmp_path, order):
    assert_expected(ub.tensors(save(tmp_path / "t.nii.gz", six(order)), order=order).load())
    assert_expected(ub.tensors(six(order)[1:].reshape(-1, 6), order=order))


@pytest.mark.parametrize("intent", ["symmetric matrix", None])
def test_five_dimensions_state_the_order(tmp_path, intent):
    assert_expected(ub.tensors(save(tmp_path / "t.nii", six("ants")[:, :, :, None], intent)).load())


@pytest.mark.parametrize("stored", INDICES)
@pytest.mark.parametrize("stated", [*INDICES, None])
def test_a_wrong_or_missing_order_names_the_one_that_fits(tmp_path, stored, stated):
    source = ub.tensors(save(tmp_path / "t.nii", six(stored)), order=stated)
    if stated == stored:
        assert source.load().shape == EXPECTED.shape
    else:
        with pytest.raises(ub.InvalidInput, match=rf't\.nii.*order="{stored}"'):
            source.load()


def test_a_header_that_the_values_contradict_is_refused(tmp_path):
    path = save(tmp_path / "t.nii", six("fsl")[:, :, :, None], "symmetric matrix")
    with pytest.raises(ub.InvalidInput, match='order="fsl"'):
        ub.tensors(path).load()
    assert_expected(ub.tensors(path, order="fsl").load())


def test_eigen_images_as_lists_patterns_and_bare_paths(tmp_path):
    files = eigen(tmp_path)
    assert_expected(ub.tensors(**files).load())
    patterns = {"eigenvalues": tmp_path / "l?.nii", "eigenvectors": tmp_path / "v?.nii"}
    assert_expected(ub.tensors(**patterns).load())
    assert_expected(Tensors.of_paths(files["eigenvalues"] + files["eigenvectors"]).load())


def test_joined_eigen_images_with_scaled_vectors(tmp_path):
    values = save(tmp_path / "values.nii", VALUES)
    vectors = save(tmp_path / "vectors.nii", 0.3 * VECTORS.mT.reshape(*SHAPE, 9))
    assert_expected(ub.tensors(eigenvalues=values, eigenvectors=vectors).load())


def test_a_flipped_mask_and_unusable_voxels(tmp_path):
    stored, mask = six("fsl").copy(), np.zeros(SHAPE)
    stored[1, 0, 0, 2], mask[:3] = np.nan, 0.0039
    flipped = AFFINE @ [[-1, 0, 0, SHAPE[0] - 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    mask_path = save(tmp_path / "mask.nii", mask[::-1], affine=flipped)
    dataset = ub.tensors(save(tmp_path / "t.nii", stored), order="fsl", mask=mask_path).load()
    assert dataset.layout.counts == {"non_finite_voxels": 1, "zero_tensors": 30}
    np.testing.assert_allclose(dataset.values, EXPECTED[:, 1:60], atol=1e-9)


def test_files_that_are_no_tensors_are_named(tmp_path):
    files = eigen(tmp_path, VECTORS[..., [0, 0, 2]])
    noise = save(tmp_path / "noise.nii", np.random.default_rng(1).standard_normal((*SHAPE, 6)))
    swapped = dict(zip(files, reversed(files.values()), strict=True))
    for source, message in [
        (ub.tensors(**files), "v0.nii.*right angles"),
        (ub.tensors(**swapped), "eigenvalues: 3 volumes.*v0.nii has 3"),
        (ub.tensors(files["eigenvalues"][0]), "6 volumes.*l0.nii has 1"),
        (ub.tensors(noise, order="fsl"), "noise.nii does not hold diffusion tensors"),
        (ub.tensors(save(tmp_path / "zero.nii", 0 * six("fsl"))), "No voxel of zero.nii"),
    ]:
        with pytest.raises(ub.InvalidInput, match=message):
            source.load()
    with pytest.raises(ub.InvalidInput, match="eigenvalues and eigenvectors"):
        ub.tensors(eigenvalues=files["eigenvalues"])


def test_arrays():
    matrices = MATRICES[1:].reshape(-1, 3, 3)
    assert_expected(ub.tensors(matrices))
    for array, message in [
        (VECTORS[0, 0], "not symmetric"),
        (matrices * np.nan, "not finite"),
        (MATRICES, "voxels x 3 x 3"),
    ]:
        with pytest.raises(ub.InvalidInput, match=message):
            ub.tensors(array)


def test_the_published_tensors(real_data):
    folder = real_data / "dti"
    source = ub.tensors(eigenvalues=folder / "dti_l?.nii.gz", eigenvectors=folder / "dti_v?.nii.gz")
    values = source.load().values
    assert values.shape == (6, 195_589)
    assert np.sum(~positive_definite(values)) == 2338


def test_the_other_half_of_an_image_pair_travels_with_it(tmp_path):
    nib.save(nib.Nifti1Pair(six("mrtrix").astype(np.float32), AFFINE), tmp_path / "t.img")
    source = ub.tensors(tmp_path / "t.hdr", order="mrtrix")
    assert source.companions == [tmp_path / "t.img"]
    assert_expected(source.load())
