"""A template in another space is refused, and a poor or negative correlation is no match."""

import nibabel as nib
import numpy as np
import pytest

import unbraid as ub

MAPS = np.random.default_rng(0).exponential(size=(3, 1000)) ** 2


def write_image(path, rows):
    nib.save(nib.Nifti1Image(rows.T.reshape(10, 10, 10, -1), np.diag([2.0, 2, 2, 1])), path)
    return path


@pytest.fixture(scope="module")
def bold(tmp_path_factory):
    rng = np.random.default_rng(1)
    values = rng.standard_normal((30, 3)) @ MAPS + rng.standard_normal((30, 1000))
    directory = tmp_path_factory.mktemp("space")
    return write_image(directory / "sub-1_space-MNI152NLin6Asym_bold.nii", values)


@pytest.fixture(scope="module")
def result(bold):
    return ub.load(ub.run(ub.ICA(components=3), bold).save(bold.parent / "saved"))


@pytest.mark.parametrize("name", ["maps", "tpl-MNI152NLin6Asym_maps", "space-MNI152NLin6_maps"])
def test_a_space_that_is_unstated_or_agrees_is_accepted(result, tmp_path, name):
    assert set(result.match(write_image(tmp_path / f"{name}.nii", MAPS))["status"]) == {"match"}


def test_stated_spaces_that_differ_are_refused(result, bold, tmp_path):
    named = write_image(tmp_path / "space-MNI152NLin2009cAsym_maps.nii", MAPS)
    unnamed = write_image(tmp_path / "maps.nii", MAPS)
    native = ub.run(ub.ICA(components=3), ub.images(bold, space="T1w"))
    for template in (named, nib.load(named), ub.images(unnamed, space="T1w"), native):
        with pytest.raises(ub.InvalidInput, match="but the result in MNI152NLin6Asym"):
            result.match(template)
    with pytest.raises(ub.InvalidInput, match="in the space Talairach"):
        result.match(unnamed, space="Talairach")
    assert result.match(named, space="MNI152NLin6Asym")["correlation"].min() > 0.95
    with pytest.raises(ub.InvalidInput, match="Give images of one space"):
        ub.images([bold, named]).load()


def test_poor_and_negative_correlations_are_no_match(result):
    template = np.array([MAPS[0], -MAPS[1], np.random.default_rng(2).normal(size=1000)])
    matches = result.match(template).set_index("template").sort_index()
    assert list(matches["status"]) == ["match", "no match", "no match"]
    assert matches["correlation"][1] < -0.95
