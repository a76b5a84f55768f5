"""Z-scores, thresholds, peaks and slices, on maps whose places are known."""

import warnings

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations
from scipy import ndimage, stats

import unbraid as ub
from tests.figures import pixels, texts
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.rows import Rows
from unbraid_compute.methods.ica.simulate import simulate_fmri
from unbraid_compute.numerics.clusters import Neighbourhood
from unbraid_compute.plots.series import draw_loadings, draw_profile
from unbraid_compute.plots.style import new_figure

AXES = ["RAS", "LAS", "LPI", "PSR", "IRA"]


def result_of(maps, columns):
    return ub.Result(
        arrays={"sources": maps},
        summary={},
        dimensions={"sources": ["component", "column"]},
        layouts={"data": Layout(rows=Rows(count=1), columns=columns)},
    )


def two_blobs(axes="RAS", space=4):
    """27 voxels around (-12, 15, 0), left and in front; 2 negative ones at (12, -15, 0)."""
    volume = np.zeros((15, 17, 5), np.float32)
    volume[2:5, 12:15, 1:4] = 5
    volume[3, 13, 2], volume[11, 3, 2], volume[11, 4, 2] = 9, -7, -6
    affine = nib.affines.from_matvec(3 * np.eye(3), [-21, -24, -6])
    image = nib.Nifti1Image(volume, affine).as_reoriented(
        orientations.ornt_transform(*map(orientations.axcodes2ornt, ("RAS", axes)))
    )
    grid = VoxelGrid(shape=list(image.shape), affine=image.affine.tolist(), space=space)
    voxels = Voxels.of_mask(np.ones(image.shape, bool), grid)
    return result_of(image.get_fdata().reshape(1, -1), voxels)


def panel(result, means=None):
    figure = new_figure(7, 1.5)
    result.layouts["data"].columns.draw_source(figure, result["sources"][0], means)
    return figure


def test_zscores_and_thresholds():
    maps = np.random.default_rng(0).laplace(1e4, 3, (3, 500))
    maps[2] = 0.1
    result = result_of(maps, Variables(count=500))
    expected = np.vstack([stats.zscore(maps[:2], axis=1), np.zeros(500)])
    np.testing.assert_allclose(result.zscores(), expected, atol=1e-6)
    np.testing.assert_allclose(result.thresholded(2.5), expected * (abs(expected) > 2.5), atol=1e-6)


@pytest.mark.parametrize("axes", AXES)
def test_peaks_are_in_world_coordinates_however_the_image_is_stored(axes):
    peaks = two_blobs(axes).peaks()
    assert peaks[["x", "y", "z", "voxels"]].to_numpy().tolist() == [
        [-12, 15, 0, 27],
        [12, -15, 0, 2],
    ]
    assert peaks.volume_mm3.tolist() == pytest.approx([729, 54])
    assert np.sign(peaks.z_score).tolist() == [1, -1]


def test_small_clusters_can_be_dropped_and_none_may_be_left():
    result = two_blobs()
    assert np.count_nonzero(result.thresholded(3, min_voxels=3)) == 27
    assert len(result.peaks(most=1)) == 1
    assert result.peaks(100).empty


@given(st.integers(0, 1000), st.floats(0, 2.5))
def test_clusters_are_those_of_scipy(seed, threshold):
    rng = np.random.default_rng(seed)
    mask = rng.random((9, 7, 8)) < 0.9
    volume = rng.standard_normal(mask.shape) * mask
    found = Neighbourhood(np.argwhere(mask)).clusters(volume[mask], threshold)
    expected = []
    for side in (volume, -volume):
        labels, count = ndimage.label(side > threshold)
        expected += [(side[labels == n].max(), (labels == n).sum()) for n in range(1, count + 1)]
    assert [*zip(abs(volume[mask][found.peaks]), found.sizes, strict=True)] == sorted(expected)[
        ::-1
    ]


def test_peaks_of_variables_are_named():
    maps = np.zeros((1, 50))
    maps[0, [7, 9]] = 4, -6
    names = [f"v{index}" for index in range(50)]
    assert result_of(maps, Variables(count=50, names=names)).peaks().variable.tolist() == [
        "v9",
        "v7",
    ]


def test_mistakes_are_refused():
    result = result_of(np.eye(3), Variables(count=3))
    with pytest.raises(ub.InvalidInput, match=r"'snp' names no maps.*sources"):
        result.zscores("snp")
    with pytest.raises(ub.InvalidInput, match="needs voxels"):
        result.thresholded(min_voxels=5)
    with pytest.raises(ub.InvalidInput, match="0 or more"):
        result.peaks(-3)


@pytest.mark.parametrize("axes", AXES)
def test_left_is_drawn_left_and_anterior_up(axes):
    drawn = pixels(panel(two_blobs(axes)))
    np.testing.assert_array_equal(drawn, pixels(panel(two_blobs())))
    red, _, blue, _ = np.moveaxis(drawn[:, :560], -1, 0)
    warm, cool = (np.argwhere(excess > 60).mean(axis=0) for excess in (red - blue, blue - red))
    assert (warm < cool).all()


def test_sides_are_marked_only_where_the_header_states_them():
    known = texts(panel(two_blobs()))
    assert known.index("L") < known.index("R")
    assert {"z-score", "z = 0", "z = 6"} <= set(known)
    assert not {"L", "R"} & set(texts(panel(two_blobs(space=0))))


def test_only_intensities_become_an_underlay():
    result = two_blobs()
    ramp, plain = np.linspace(0, 1, result["sources"].size), pixels(panel(result))
    assert (pixels(panel(result, 500 + 500 * ramp)) != plain).any()
    for means in (ramp - 0.5, ramp**8, 0 * ramp + 100):
        np.testing.assert_array_equal(pixels(panel(result, means)), plain)


@pytest.mark.parametrize("space", [0, 1, 4])
@pytest.mark.parametrize("axes", ["LAS", "PSR"])
def test_written_maps_keep_their_place(tmp_path, axes, space):
    result = two_blobs(axes, space)
    voxels, maps = result.layouts["data"].columns, result["sources"] * [[1], [-2]]
    voxels.write(tmp_path / "maps", maps, [])
    image = nib.load(tmp_path / "maps.nii.gz")
    assert image.get_data_dtype() == np.float32
    np.testing.assert_array_equal(image.get_fdata()[voxels.mask].T, maps)
    np.testing.assert_allclose(image.affine, voxels.grid.affine)
    np.testing.assert_array_equal(result.image().get_fdata()[..., 0], image.get_fdata()[..., 0])
    assert not space or image.header["sform_code"] == space


@pytest.fixture(scope="module")
def networks():
    dataset, sources = simulate_fmri(0, volumes=10)
    return result_of(sources, dataset.columns)


def pairs(matches):
    return dict(zip(matches.component, matches.template, strict=True))


def test_a_template_on_another_grid_is_matched_in_the_world(networks, tmp_path):
    image = networks.image().slicer[..., 4:]
    finer = np.kron(-image.get_fdata(), np.ones((2, 2, 2, 1)))
    affine = image.affine @ nib.affines.from_matvec(np.eye(3) / 2, [-0.25] * 3)
    turned = nib.Nifti1Image(finer, affine).as_reoriented([[1, -1], [2, 1], [0, -1]])
    nib.save(turned, tmp_path / "template.nii")
    matches = networks.match(tmp_path / "template.nii")
    assert pairs(matches) == {4: 0, 5: 1}
    assert matches.correlation.tolist() == pytest.approx([-1, -1], abs=1e-4)
    assert matches.runner_up.max() < 0.1


def test_masks_atlases_and_arrays_are_templates(networks, tmp_path):
    image = networks.image()
    inside = image.get_fdata() > 0.3
    for name, index in (("visual", 0), ("frontal", 3)):
        nib.save(
            nib.Nifti1Image(np.uint8(inside[..., index]), image.affine), tmp_path / f"{name}.nii"
        )
    assert pairs(networks.match(tmp_path / "*.nii")) == {0: "visual.nii", 3: "frontal.nii"}
    atlas = nib.Nifti1Image(np.int16(70 * inside[..., 1] + 20 * inside[..., 5]), image.affine)
    assert pairs(networks.match(atlas, labels=True)) == {1: 70, 5: 20}
    assert pairs(networks.match(networks["sources"][2])) == {2: 0}


def test_results_with_different_masks_match_where_both_have_voxels(networks):
    voxels = networks.layouts["data"].columns
    mask = voxels.mask.copy()
    mask[:8] = False
    other = result_of(
        networks["sources"][::-1, mask[voxels.mask]], Voxels.of_mask(mask, voxels.grid)
    )
    matches = networks.match(other, matching="optimal")
    assert pairs(matches) == {index: 5 - index for index in range(6)}
    assert matches.correlation.min() > 0.9999
    assert set(matches["columns"]) == {mask.sum()}


def test_a_result_without_a_position_is_matched_voxel_by_voxel():
    placed = two_blobs().image()
    shifted = nib.Nifti1Image(placed.get_fdata(), np.diag([3.0, 3, 3, 1]))
    assert two_blobs(space=0).match(shifted).correlation[0] == pytest.approx(1)


def test_a_component_of_a_real_run_matches_the_task_map(real_data):
    folder = real_data / "fmri" / "fsl_av"
    result = ub.run(ub.ICA(components=14, detrend=3), folder / "filtered_func_data.nii.gz")
    best = result.match(folder / "zstat1.nii.gz").iloc[0]
    task = nib.load(folder / "zstat1.nii.gz").get_fdata()[result.layouts["data"].columns.mask]
    direct = np.corrcoef(task, result["sources"])[0, 1:]
    assert best.correlation == pytest.approx(direct.max(), abs=1e-5)
    assert best.correlation > 2 * best.runner_up
    assert best["columns"] == result["sources"].shape[1]


def test_templates_that_cannot_be_aligned_are_refused(networks):
    with pytest.raises(ub.InvalidInput, match="covers only"):
        networks.match(nib.Nifti1Image(np.ones((4, 4, 4)), np.eye(4)))
    with pytest.raises(ub.InvalidInput, match="another grid"):
        two_blobs(space=0).match(networks.image())
    with pytest.raises(ub.InvalidInput, match="columns differ"):
        networks.match(np.ones((2, 7)))
    with pytest.raises(ub.InvalidInput, match="an atlas is one map"):
        networks.match(networks.image(), labels=True)


@pytest.mark.parametrize(
    ("ids", "shown"),
    [(["$a$", "<b>"], ["$a$", "&lt;b&gt;"]), (["Subject_001", "Subject_002"], ["001", "002"])],
)
def test_subjects_are_named_under_their_loadings(ids, shown):
    figure = new_figure(3, 1.5)
    draw_loadings(figure, np.array([1.0, -2.0]), Rows.of_subjects(ids))
    assert {*shown, "Subject", "Loading"} <= set(texts(figure))


@given(st.lists(st.floats(-1e30, 1e30) | st.just(np.nan), min_size=1, max_size=40), st.text())
def test_any_series_can_be_drawn(values, name):
    figure = new_figure(3, 1.5)
    with warnings.catch_warnings(action="ignore"):  # The font lacks some letters.
        draw_profile(figure, np.array(values), [name] * len(values))
        assert pixels(figure).min() < 100
