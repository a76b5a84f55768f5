"""A hidden field finds a rare class whatever the seed."""

import numpy as np
import pytest

import unbraid as ub
from tests.rare_classes import RARE_CLASS_IMAGES, compute_dice


@pytest.mark.parametrize("name", RARE_CLASS_IMAGES)
def test_a_rare_class_is_found_for_every_seed(name):
    case = RARE_CLASS_IMAGES[name]
    image, is_rare = case.simulate_image(0)
    for seed in range(4):
        result = ub.run(ub.HiddenMRF(classes=case.class_count), image, seed=seed)
        is_labelled = result["labels"] == case.rare_label
        # Regions of a dozen pixels are below the noise, so the class may come out too small.
        assert 0.3 < is_labelled.sum() / is_rare.sum() < 2
        assert compute_dice(is_labelled, is_rare) > 0.4
        assert result.summary["notes"] == []


def test_a_rare_class_is_found_with_a_given_theta_a_trend_and_missing_pixels():
    image, is_rare = RARE_CLASS_IMAGES["1% bright"].simulate_image(0)
    image += np.linspace(0, 2, image.shape[1])
    image[:30, :30], is_rare[:30, :30] = np.nan, False
    for seed in range(4):
        labels = ub.run(ub.HiddenMRF(classes=2, theta=-1, trend=1), image, seed=seed)["labels"]
        assert compute_dice(labels == 1, is_rare) > 0.5
        assert np.array_equal(np.isnan(labels), np.isnan(image))


def test_a_split_class_is_noted():
    noise = np.random.default_rng(0).normal(size=(64, 64))
    result = ub.run(ub.HiddenMRF(classes=2, theta=-1), noise)
    assert any("one class that was split" in note for note in result.summary["notes"])
