"""The two rules for the rank of a source."""

import numpy as np

from unbraid_compute.data.triangle import to_edges
from unbraid_compute.methods.locus.lowrank import Network

FIRST_SHARE, DECAY, LAST_SHARE = 0.6, 0.7, 0.03


def share_at(iteration: int) -> float:
    """Eigenvalues below this share of a source's largest are dropped, however low the noise.

    At first each source holds a little of the others, and what the rank admits is never unmixed.
    So the bar starts high, and falls as the fit settles.
    """
    return max(FIRST_SHARE * DECAY**iteration, LAST_SHARE)


def noise_edge(noise: float, nodes: int) -> float:
    """Where the spectrum of a symmetric matrix of noise with this standard deviation ends."""
    return 2 * noise * np.sqrt(nodes)


def above(pairs: Network, bar: float) -> Network:
    """The eigenpairs that pass `bar`, and always the first.

    Noise whose spectrum ends at b adds to the eigenvalues and tilts their vectors, and
    sqrt(value**2 - b**2) is then the weight of least squared error. It also lets a pair enter
    gradually, so that the rank cannot keep an iteration from settling.
    """
    bar = min(bar, 0.9 * abs(pairs.values[0]))
    kept = pairs.leading(int(np.sum(np.abs(pairs.values) > bar)))
    return Network(np.sign(kept.values) * np.sqrt(kept.values**2 - bar**2), kept.vectors)


def published_rank(pairs: Network, matrix: np.ndarray, rho: float) -> int:
    """The least rank from 2 at which the edges correlate above `rho` with those of `matrix`.

    `pairs` are all its eigenpairs. The sums over edges follow from them: a sum over the whole
    matrix, less that over its diagonal.
    """
    nodes, edges = len(matrix), to_edges(matrix).astype(float)
    values, vectors = pairs.values, pairs.vectors.astype(float)
    diagonals = np.cumsum(values[:, None] * vectors**2, axis=0)
    squares = np.cumsum(values**2)
    total = (np.cumsum(values * vectors.sum(axis=1) ** 2) - diagonals.sum(axis=1)) / 2
    own = (squares - np.sum(diagonals**2, axis=1)) / 2 - total**2 / edges.size
    shared = (squares - diagonals @ np.diag(matrix)) / 2 - total * edges.mean()
    enough = shared > rho * np.sqrt(np.maximum(own, 0) * edges.var() * edges.size)
    return next((rank for rank in range(2, nodes) if enough[rank - 1]), nodes)
