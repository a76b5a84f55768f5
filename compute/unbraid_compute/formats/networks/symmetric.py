"""The edges of a connectivity matrix, however its triangles and diagonal were saved."""

import numpy as np

from unbraid_compute.data.triangle import to_edges
from unbraid_compute.errors import InvalidInput

ROUNDING = 2e-4
"""The share of the largest edge by which the triangles may differ."""


def symmetric_edges(matrix: np.ndarray, name: str) -> np.ndarray:
    """(nodes x nodes) to (edges,). The diagonal is never read, and one triangle may be empty."""
    return merge_directions(to_edges(matrix), to_edges(matrix.T), name)


def merge_directions(lower: np.ndarray, upper: np.ndarray, name: str) -> np.ndarray:
    """One weight per edge, from those of its two directions."""
    for kept, other in (lower, upper), (upper, lower):
        if not np.any((other != 0) & (other == other)) and not np.isnan(kept).all():
            return kept
    if np.array_equal(lower, upper, equal_nan=True):
        return lower
    if (edge := first_difference(lower, upper)) is not None:
        later, earlier = (
            end[edge] for end in np.tril_indices(int(np.sqrt(2 * len(lower))) + 1, -1)
        )
        raise InvalidInput(
            f"{name} is not symmetric: between nodes {earlier + 1} and {later + 1}, counted from "
            f"1, it has {upper[edge]:.6g} one way and {lower[edge]:.6g} the other. Networks must "
            "be undirected: average each matrix with its transpose."
        )
    return lower / 2 + upper / 2


def first_difference(one: np.ndarray, other: np.ndarray) -> int | None:
    """The first position at which two vectors differ by more than rounding."""
    largest = float(np.abs(one[np.isfinite(one)]).max(initial=0))
    close = np.isclose(one, other, rtol=0, atol=ROUNDING * largest, equal_nan=True)
    return None if close.all() else int(close.argmin())
