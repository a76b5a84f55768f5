import numpy as np
import pytest
from numpy.testing import assert_allclose

from unbraid_compute.numerics import infomax
from unbraid_compute.numerics.kernels import tanh
from unbraid_compute.numerics.products import add_products, new_block


def test_tanh_is_as_close_as_it_says():
    points = np.float32([*np.linspace(-10, 10, 20_001), 1e30, -np.inf])
    assert_allclose([tanh(x) for x in points], np.tanh(points.astype(float)), rtol=0, atol=4e-7)


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 100])
def test_a_pass_gives_the_means_that_float64_would(scale):
    y = np.random.default_rng(0).laplace(size=(5, 5001)).astype(np.float32) * np.float32(scale)
    cross, sums, bend = infomax._pass(y, np.eye(5), None, True)
    y = y.astype(float)
    slope, close = 1 - np.tanh(y) ** 2, {"rtol": 0, "atol": 3e-7 * max(scale, 1)}
    assert_allclose(cross, np.tanh(y) @ y.T / 5001, **close)
    log_cosh = np.logaddexp(y, -y).mean(1) - np.log(2)
    assert_allclose(sums, [log_cosh, slope.mean(1), np.tanh(y).mean(1)], **close)
    assert_allclose(bend, slope @ (y**2).T / 5001, rtol=0, atol=2e-6 * scale**2)


@pytest.mark.parametrize("height", [1, 71, 73, 150])
@pytest.mark.parametrize("lower", [False, True])
def test_products_cover_every_panel_once(height, lower):
    block, out = new_block(height, 128, np.dtype(np.float32)), np.zeros((height, height))
    block[:, :128] = np.random.default_rng(0).integers(-9, 9, (height, 128))
    add_products(block, block, 128, lower, out)
    part = np.tril if lower else np.asarray
    assert_allclose(part(out), part(block @ block.T))
