"""How far the noise is from independent edges, and the settings that follow from it."""

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.triangle import require_nodes
from unbraid_compute.methods.locus import lowrank, ranks
from unbraid_compute.methods.locus.spec import SPARE_DIMENSIONS, Locus

SAMPLE_COUNT = 5
WHITE_LIMIT = 1.15
"""Independent noise stays below this structure in networks of 10 nodes or more."""
WHITE_PHI, MAX_PHI, PHI_SHARE = 0.4, 1.4, 0.7
MAX_RIDGE = 0.3
SPREAD = 5.0
"""The standard deviation of the published algorithm's whitened data."""


def measure_structure(white: np.ndarray, components: int) -> float:
    """The largest eigenvalue of the noise as a network, over that of independent edges.

    What a subject does not share with others is itself a network, so real data gives up to about
    3. The noise is taken from the last spare rows of `white` (dimensions x edges).
    """
    nodes = require_nodes(white.shape[1], "data")
    matrix, largest = np.empty((nodes, nodes), np.float32), []
    for row in white[components : components + SPARE_DIMENSIONS][-SAMPLE_COUNT:]:
        tasks.checkpoint()
        largest.append(abs(lowrank.leading_pairs(lowrank.as_matrix(row, 0, matrix)).values[0]))
    if len(largest) < SAMPLE_COUNT:
        return 1.0
    structure = float(np.median(largest) / ranks.noise_edge(1, nodes))
    return structure if structure > WHITE_LIMIT else 1.0


def choose_ridge(spec: Locus, structure: float) -> float:
    """The exact inverse of the mixing matrix amplifies noise, which stays if it forms networks."""
    return 0.0 if spec.rho else float(np.interp(structure, [1, 2], [0, MAX_RIDGE]))


def choose_phi(spec: Locus, structure: float) -> float:
    """Structured noise passes the rank rule, so only a higher threshold removes it.

    From a structure of 1 to 2, it rises to `PHI_SHARE` of a source's root mean square.
    """
    if spec.phi != "auto":
        return spec.phi
    if spec.rho or not spec.preprocess:
        return WHITE_PHI
    highest = np.clip(PHI_SHARE * SPREAD / np.sqrt(spec.components), WHITE_PHI, MAX_PHI)
    return round(float(np.interp(structure, [1, 2], [WHITE_PHI, highest])), 2)
