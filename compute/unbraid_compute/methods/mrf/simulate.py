"""Problems with a known answer."""

import numpy as np

from unbraid_compute.methods.mrf.families import as_theta
from unbraid_compute.methods.mrf.gibbs import draw_codes
from unbraid_compute.methods.mrf.positions import neighbourhood
from unbraid_compute.methods.mrf.spec import HiddenMRF, MRFFit, MRFSample
from unbraid_compute.methods.solver import Simulation

SHAPE = (96, 128)


def simulate_sample(seed: int) -> Simulation:
    """Stripes with holes in them, which a strong attraction between equal labels fills in."""
    rng = np.random.default_rng(seed)
    truth = np.indices(SHAPE)[1] // 43
    fixed = rng.random(SHAPE) < 0.3
    data = {"initial": np.where(fixed, truth, rng.integers(3, size=SHAPE)), "fixed": fixed}
    return Simulation(MRFSample(theta=-2.0, labels=3), data, {"field": truth.ravel()})


def simulate_fit(seed: int) -> Simulation:
    """A texture with two attracting positions and a distant one that repels."""
    positions, truth = neighbourhood(1, positions=[(4, 4)]), np.array([-1.0, -0.6, 0.4])
    theta = as_theta(truth, len(positions), "oneeach", 2)
    field = draw_codes(SHAPE, positions, theta, 60, np.random.default_rng(seed))
    return Simulation(MRFFit(positions=positions, family="oneeach"), field, {"parameters": truth})


def simulate_hidden(seed: int) -> Simulation:
    """Three classes under noise and a slope."""
    rng = np.random.default_rng(seed)
    field = draw_codes(SHAPE, neighbourhood(1), as_theta(-1.1, 2, "onepar", 3), 60, rng)
    image = field + np.linspace(-0.5, 0.5, SHAPE[1]) + 0.3 * rng.standard_normal(SHAPE)
    return Simulation(HiddenMRF(classes=3, trend=1), image, {"labels": field.ravel()})
