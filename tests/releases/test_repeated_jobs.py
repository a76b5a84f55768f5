"""A result of an earlier release still projects new data, and its rerun says what differs."""

import numpy as np
import pytest

import unbraid as ub


@pytest.fixture
def load_result(release_directory):
    return lambda name: ub.load(release_directory / "saved" / name)


@pytest.fixture
def bold(release_directory):
    return release_directory / "inputs" / "bold.nii.gz"


def test_a_rerun_names_the_arrays_and_the_defaults_that_differ(load_result, bold):
    with pytest.warns(UserWarning, match=r"result of 0\.1\.0 in .*sources.* scale_voxels=True"):
        repeated = load_result("ica").rerun(bold)
    assert "differs from the result of 0.1.0" in repeated.summary["notes"][-1]


def test_a_rerun_with_the_same_numbers_has_no_note(load_result, release_directory):
    original = load_result("mrf_fit")
    repeated = original.rerun(release_directory / "inputs" / "field.csv")
    assert repeated.summary["notes"] == original.summary["notes"]


@pytest.mark.parametrize("name", ["ica", "dica"])
def test_projection_uses_the_preprocessing_of_that_release(load_result, bold, name):
    result = load_result(name)
    tolerance = 1e-3 * np.abs(result["loadings"]).max()
    np.testing.assert_allclose(result.project(bold), result["loadings"], atol=tolerance)
