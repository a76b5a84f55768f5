"""The penalties, as what they do to each edge."""

import numpy as np

from unbraid_compute.numerics.kernels import f32, kernel

GAMMA = 2.1
"""SCAD leaves an edge alone once it is this many times the threshold."""


def shrink(edges: np.ndarray, penalty: str | None, phi: float) -> bool:
    """Shrink float32 edges in place, and say whether any is left.

    SCAD and L1 restore the standard deviation that the edges had.
    """
    if penalty == "hard":
        edges *= np.abs(edges) >= phi
    elif penalty:
        before = _variance(edges)
        _soften(edges, f32(phi), penalty == "scad")
        after = _variance(edges)
        if before > 0 and after > 0:
            edges *= f32(np.sqrt(before / after))
    return bool(edges.max() > 0 or edges.min() < 0)


def _variance(edges: np.ndarray) -> float:
    return float(edges @ edges) / edges.size - (float(np.einsum("i->", edges)) / edges.size) ** 2


@kernel
def _soften(edges: np.ndarray, phi: np.float32, scad: bool) -> None:
    # SCAD is the soft threshold, then a steeper line, then the identity: the middle one of three.
    slope = f32((GAMMA - 1) / (GAMMA - 2)) if scad else f32(0)
    offset = f32(GAMMA / (GAMMA - 2)) * phi
    for j in range(edges.size):
        size = abs(edges[j])
        soft, steep = size - phi, slope * size - offset
        kept = soft if soft > steep else steep
        kept = kept if kept < size else size
        kept = kept if kept > 0 else f32(0)
        edges[j] = kept if edges[j] > 0 else -kept
