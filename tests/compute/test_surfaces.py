import base64
import re
import zlib

import nibabel as nib
import numpy as np
import pytest
from nibabel import cifti2
from numpy.testing import assert_array_equal

import unbraid as ub
from tests.figures import drawn, pixels, texts
from unbraid_compute.data.dataset import Layout
from unbraid_compute.sources.reading import describe

AFFINE = np.diag([2.0, 2, 2, 1])
LEFT = cifti2.BrainModelAxis.from_surface(np.arange(0, 40, 2), 40, "CortexLeft")
RIGHT = cifti2.BrainModelAxis.from_surface(np.arange(12), 40, "CortexRight")
DEEP = cifti2.BrainModelAxis.from_mask(np.ones((2, 2, 2)), "ThalamusLeft", AFFINE)
BRAIN = LEFT + RIGHT + DEEP
TIME = cifti2.SeriesAxis(0, 0.72, 6)
VALUES = np.random.default_rng(0).normal(size=(6, 40)).astype(np.float32)
VALUES[:, 3] = 0
VARYING = np.delete(VALUES, 3, axis=1)


def cifti(path, values=VALUES, axes=(TIME, BRAIN)):
    nib.save(cifti2.Cifti2Image(values, axes), path)
    return path


def gifti(path, arrays=VALUES, structure=None, **options):
    meta = nib.gifti.GiftiMetaData({"AnatomicalStructurePrimary": structure} if structure else {})
    darrays = [nib.gifti.GiftiDataArray(array, **options) for array in arrays]
    nib.save(nib.GiftiImage(meta=meta, darrays=darrays), path)
    return path


def test_dense_cifti_goes_back_on_the_same_brain_models(tmp_path):
    data = describe(cifti(tmp_path / "a.dtseries.nii")).load()
    assert_array_equal(data.values, VARYING)
    assert (data.rows.runs[0].interval, data.layout.counts["constant_voxels"]) == (0.72, 1)
    columns = Layout.model_validate_json(data.layout.model_dump_json()).columns
    columns.write(tmp_path / "maps", data.values[:2], ["a", "<b>"])
    maps = nib.load(tmp_path / "maps.dscalar.nii")
    assert maps.header.get_axis(1) == BRAIN
    assert maps.header.get_axis(0).name.tolist() == ["a", "<b>"]
    assert maps.nifti_header.get_intent()[0] == "ConnDenseScalar"
    assert_array_equal(np.asarray(maps.dataobj), VALUES[:2], strict=True)
    labels = columns.labels()
    assert [own[3] for own in labels.values()] == ["CortexLeft", 8, None, None, None]
    assert [own[-1] for own in labels.values()] == ["ThalamusLeft", None, 2, 2, 2]


def test_parcels_go_back_as_parcels(tmp_path):
    parcels = cifti2.ParcelsAxis.from_brain_models([("V1", LEFT), ("M1", RIGHT), ("Th", DEEP)])
    data = describe(cifti(tmp_path / "a.ptseries.nii", VALUES[:, :3], (TIME, parcels))).load()
    assert data.columns.labels() == {"parcel": ["V1", "M1", "Th"]}
    assert_array_equal(data.columns.locate(data.columns), [0, 1, 2])
    data.columns.write(tmp_path / "maps", data.values[:1], ["a"])
    assert nib.load(tmp_path / "maps.pscalar.nii").header.get_axis(1) == parcels


def test_cifti_files_are_matched_by_site_not_by_position(tmp_path):
    first = cifti(tmp_path / "a.dtseries.nii")
    turned = cifti(tmp_path / "b.dtseries.nii", np.roll(VALUES, 8, 1), (TIME, DEEP + LEFT + RIGHT))
    assert_array_equal(ub.images([first, turned]).load().values, np.vstack([VARYING] * 2))
    cortex = cifti(tmp_path / "c.dtseries.nii", VALUES[:, :32], (TIME, LEFT + RIGHT))
    with pytest.raises(ub.InvalidInput, match=r"c.dtseries.nii lacks sites"):
        ub.images([first, cortex]).load()
    found = describe(first).load().columns.locate(describe(cortex).load().columns)
    assert_array_equal(found, [*range(31), *[-1] * 8])


def test_scalar_maps_are_subjects_or_measures_and_may_mask(tmp_path):
    one = (cifti2.ScalarAxis(["thickness"]), BRAIN)
    for subject in range(6):
        cifti(tmp_path / f"sub-{subject}.thickness.dscalar.nii", VALUES[subject : subject + 1], one)
    mask = cifti(tmp_path / "mask.dscalar.nii", (np.arange(40) > 9)[None] * 1.0, one)
    data = ub.images(tmp_path / "sub*", mask=mask).load()
    assert data.rows.ids[1] == "sub-1"
    assert_array_equal(data.values, VALUES[:, 10:])
    both = cifti(tmp_path / "m.dscalar.nii", VALUES[:2], (cifti2.ScalarAxis(["a", "b"]), BRAIN))
    assert describe(both).load().rows.model_dump(include={"kind", "ids"}) == {
        "kind": "measures",
        "ids": ["a", "b"],
    }


def test_what_is_no_series_or_of_another_kind_is_refused(tmp_path):
    with pytest.raises(ub.InvalidInput, match="neither a series nor maps"):
        describe(cifti(tmp_path / "a.dconn.nii", np.eye(40), (BRAIN, BRAIN))).load()
    with pytest.raises(ub.InvalidInput, match=r"b.gii is GIFTI, but the first image is CIFTI"):
        ub.images([cifti(tmp_path / "a.dtseries.nii"), gifti(tmp_path / "b.gii")]).load()


@pytest.mark.parametrize("encoding", ["B64GZ", "B64BIN", "ASCII"])
@pytest.mark.parametrize("arrays", [VALUES, [VALUES.T]])
def test_gifti_goes_back_as_gifti(tmp_path, encoding, arrays):
    data = describe(gifti(tmp_path / "a.func.gii", arrays, "CortexLeft", encoding=encoding)).load()
    assert np.allclose(data.values, VARYING, atol=1e-6)
    data.columns.write(tmp_path / "maps", VARYING[:2], ["a", "b"])
    maps = nib.load(tmp_path / "maps.func.gii")
    assert maps.meta["AnatomicalStructurePrimary"] == "CortexLeft"
    assert_array_equal([array.data for array in maps.darrays], VALUES[:2], strict=True)


@pytest.mark.parametrize(
    "names",
    [
        ("sub-1_hemi-R_bold.func.gii", "sub-1_hemi-L_bold.func.gii"),
        ("rh.bold.gii", "lh.bold.gii"),
        ("rest_LR.R.func.gii", "rest_LR.L.func.gii"),
    ],
)
def test_hemispheres_lie_side_by_side(tmp_path, names):
    right, left = (
        gifti(tmp_path / names[0], VALUES[:, 20:]),
        gifti(tmp_path / names[1], VALUES[:, :20]),
    )
    data = ub.images([right, left]).load()
    assert_array_equal(data.values, VARYING)
    data.columns.write(tmp_path / "maps", data.values[:1], ["a"])
    assert_array_equal(nib.load(tmp_path / "maps.R.func.gii").darrays[0].data, VALUES[0, 20:])
    with pytest.raises(ub.InvalidInput, match="lacks its other hemisphere"):
        ub.images([right, left, gifti(tmp_path / "more.L.func.gii")])


def test_hemispheres_are_never_taken_for_runs(tmp_path):
    files = [gifti(tmp_path / f"{n}.gii", structure=f"Cortex{n}") for n in ("Left", "Right")]
    files = [path.rename(tmp_path / f"{index}.gii") for index, path in enumerate(files)]
    with pytest.raises(ub.InvalidInput, match=r"1.gii has other sites"):
        ub.images(files).load()


def test_surface_images_in_memory(tmp_path):
    for image in (cifti2.Cifti2Image(VALUES, (TIME, BRAIN)), nib.load(gifti(tmp_path / "a.gii"))):
        assert_array_equal(describe(image).values, VARYING)


BOMB = base64.b64encode(zlib.compress(bytes(10**6))).decode()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("GZipBase64Binary", "ExternalFileBinary", "in another file"),
        ("<Data>.*?</Data>", f"<Data>{BOMB}</Data>", "more than its header says"),
        ('Dim0="40"', 'Dim0="4000000000"', "decodes to"),
        ("<!DOCTYPE.*?>", '<!DOCTYPE GIFTI [<!ENTITY a "b">]>', "declares entities"),
    ],
    ids=["external", "bomb", "huge", "entity"],
)
def test_gifti_leads_to_no_other_file_and_no_larger_array(tmp_path, old, new, message):
    path = gifti(tmp_path / "a.gii")
    path.write_text(re.sub(old, new, path.read_text(), flags=re.DOTALL))
    with pytest.raises(ub.InvalidInput, match=message):
        describe(path).load()


def test_a_map_is_drawn_where_it_lies_on_the_mesh(tmp_path):
    points = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32)
    points *= 50 / np.linalg.norm(points, axis=1, keepdims=True)
    mesh = gifti(tmp_path / "L.surf.gii", [points], intent="pointset")
    series = gifti(tmp_path / "L.func.gii", points.T)
    columns = ub.images(series, surfaces=mesh).load().columns

    def redness(values):
        image = pixels(drawn(columns, values))[:, 22:615]  # without the colour bar
        quarters = np.array_split(image[..., 0] - image[..., 2], 4, axis=1)
        return [quarter.mean() > 0 for quarter in quarters]

    assert redness(-points[:, 0]) == [True, True, False, False]  # lateral, then medial
    assert redness(points[:, 1]) == [True, False, False, True]  # the front points outwards
    with pytest.raises(ub.InvalidInput, match="fits no one surface"):
        ub.images(gifti(tmp_path / "small.gii"), surfaces=mesh).load()


def test_the_subcortex_shares_the_colours_of_the_cortex(tmp_path):
    points = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    meshes = [
        gifti(tmp_path / f"{side}.surf.gii", [points], f"Cortex{side}", intent="pointset")
        for side in ("Left", "Right")
    ]
    columns = ub.images(cifti(tmp_path / "a.dtseries.nii"), surfaces=meshes).load().columns
    values = np.where(np.arange(columns.count) < 20, 70.0, 3.0)
    assert texts(drawn(columns, values)).count("70") == 2


def test_a_result_on_cifti_is_saved_in_kind_with_its_report(tmp_path):
    data = cifti(tmp_path / "a.dtseries.nii")
    ub.run(ub.ICA(components=2), data, progress=False).save(tmp_path / "out")
    assert nib.load(next((tmp_path / "out").rglob("sources.dscalar.nii"))).shape == (2, 40)
    assert "grayordinates" in (tmp_path / "out/report.html").read_text("utf-8")


def test_real_surface_files(real_data):
    path = next(real_data.glob("formats/Conte69*"))
    assert_array_equal(describe(path).load().values, nib.load(path).get_fdata())
    data = describe(path := real_data / "formats/task.func.gii").load()
    assert_array_equal(data.values, nib.load(path).agg_data().T[:, data.columns.mask])
