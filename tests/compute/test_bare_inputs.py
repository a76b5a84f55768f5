"""Paths and arrays that are given without a source are read as their method needs them."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import unbraid as ub
from unbraid_compute.sources.reading import describe

RNG = np.random.default_rng(0)


def run(spec, data, **options):
    return ub.run(spec, data, progress=False, threads=1, **options)


@pytest.fixture(scope="module")
def edges():
    return ub.locus.simulate(ub.locus.random_sources(20, 2), subjects=12).data


@pytest.fixture(scope="module")
def frame(edges):
    names = [f"n{a}.n{b}" for b, a in zip(*np.tril_indices(20, -1), strict=True)]
    return pd.DataFrame(edges, pd.Index([f"s{i}" for i in range(12)], name="id"), names)


@pytest.fixture(scope="module")
def fitted(frame):
    return run(ub.Locus(2), frame)


def test_locus_reads_a_folder_and_a_stack_as_networks(edges, fitted, tmp_path):
    matrices = ub.locus.to_matrices(edges)
    for index, matrix in enumerate(matrices):
        np.savetxt(tmp_path / f"sub-{index:02}.csv", matrix, delimiter=",")
    for data in (matrices, list(matrices), tmp_path / "*.csv", tmp_path):
        found = run(ub.Locus(2), data)
        assert_allclose(found["sources"], fitted["sources"], atol=1e-3)
    assert_array_equal(found.rerun(tmp_path)["sources"], found["sources"])
    with pytest.raises(ub.InvalidInput, match="connectivity"):
        run(ub.Locus(2), ub.table(tmp_path / "*.csv"))


def test_a_table_of_measures_is_no_network_though_its_width_would_fit(edges, fitted):
    with pytest.raises(ub.InvalidInput, match="such as thickness_0"):
        run(ub.Locus(2), ub.table(pd.DataFrame(edges).add_prefix("thickness_")))
    numbered = run(ub.Locus(2), ub.table(pd.DataFrame(edges).add_prefix("V")))
    assert_allclose(numbered["sources"], fitted["sources"], atol=1e-3)


def test_locus_projects_new_subjects_by_the_names_of_their_edges(edges, frame, fitted):
    assert_allclose(fitted.project(edges), fitted["loadings"], atol=1e-5)
    assert_allclose(fitted.project(frame.iloc[3:4, ::-1]), fitted["loadings"][3:4], atol=1e-5)
    with pytest.raises(ub.InvalidInput, match="columns differ"):
        fitted.project(ub.table(frame.iloc[:, ::-1]))


def test_a_rerun_notices_other_ids(frame, fitted):
    assert_array_equal(fitted.rerun(frame)["sources"], fitted["sources"])
    with pytest.raises(ub.InvalidInput, match="values are the same, but its IDs"):
        fitted.rerun(frame.set_axis(frame.index[::-1]))


@pytest.mark.parametrize(
    ("spec", "name", "message"),
    [(ub.Locus(2), "bold.nii.gz", "not networks"), (ub.MRFFit(), "a.hdr", "Analyze pair")],
)
def test_files_that_a_method_cannot_use_are_named_as_what_they_are(tmp_path, spec, name, message):
    (tmp_path / name).touch()
    with pytest.raises(ub.InvalidInput, match=message):
        run(spec, tmp_path / name)


def test_an_array_of_tensors_is_tensors():
    roots = RNG.normal(size=(50, 3, 3))
    found = describe(tensors := roots @ roots.mT)
    assert found.rows.kind == "tensor"
    assert_array_equal(found.values, ub.tensors(tensors).values)
    assert describe(tensors, "connectivity").columns.kind == "edges"


def test_the_images_of_dtifit_are_tensors_in_any_order(tmp_path):
    paths = [tmp_path / f"dti_{end}.nii.gz" for end in ("V2", "L1", "V1", "L3", "V3", "L2")]
    for path in paths:
        path.touch()
    source = describe(paths)
    assert [*source.eigenvalues, *source.eigenvectors] == sorted(paths)
    assert describe(paths[:5]).kind == "images"


def test_dica_does_not_take_six_volumes_for_a_time_series():
    image = nib.Nifti1Image(RNG.normal(size=(6, 6, 6, 6)), np.eye(4))
    with pytest.raises(ub.InvalidInput, match="may hold tensors"):
        run(ub.DICA(components=2), image)


def test_fields_are_read_as_lattices_from_any_file_or_stack(tmp_path):
    fields = RNG.integers(0, 2, (2, 20, 30))
    expected = run(ub.MRFFit(), ub.lattice(fields))["parameters"]
    assert_array_equal(run(ub.MRFFit(), fields)["parameters"], expected)
    np.save(tmp_path / "fields.npy", fields)
    assert_array_equal(run(ub.MRFFit(), tmp_path / "fields.npy")["parameters"], expected)
    pd.DataFrame(fields[0]).to_csv(tmp_path / "field.csv")
    assert_array_equal(run(ub.MRFFit(), tmp_path / "field.csv")["parameters"], expected[0])
    nib.save(nib.Nifti1Image(fields.astype(np.uint8), np.eye(4)), tmp_path / "fields.nii")
    with pytest.raises(ub.InvalidInput, match="read as voxels, not as a lattice"):
        run(ub.MRFFit(), ub.images(tmp_path / "fields.nii"))
