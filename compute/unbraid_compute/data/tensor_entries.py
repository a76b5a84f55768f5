"""A symmetric 3 x 3 tensor as six numbers."""

from typing import Literal

import numpy as np

from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput

Order = Literal["fsl", "mrtrix", "ants"]
ORDERS: dict[Order, list[str]] = {
    "fsl": ["xx", "xy", "xz", "yy", "yz", "zz"],
    "mrtrix": ["xx", "yy", "zz", "xy", "xz", "yz"],
    "ants": ["xx", "xy", "yy", "xz", "yz", "zz"],
}
ENTRIES = ORDERS["fsl"]
"""The rows of every dataset of tensors, whatever the order in its file."""
FROBENIUS = np.sqrt([1, 2, 2, 1, 2, 1])
"""With these weights, the dot product of two tensors' entries is the trace of their product."""


def tensor_rows() -> Rows:
    return Rows(kind="tensor", count=6, ids=ENTRIES)


def as_matrices(entries: np.ndarray) -> np.ndarray:
    """(... x 6) to (... x 3 x 3)"""
    return entries[..., [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]


def as_entries(matrices: np.ndarray) -> np.ndarray:
    """(... x 3 x 3) to (... x 6)"""
    return matrices[..., [0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]]


def leading_minors(entries: np.ndarray) -> np.ndarray:
    """(3 x columns) of (6 x columns). The last is the determinant."""
    xx, xy, xz, yy, yz, zz = entries.astype(np.float64, copy=False)
    second = xx * yy - xy * xy
    return np.array([xx, second, zz * second - xx * yz * yz - yy * xz * xz + 2 * xy * xz * yz])


def positive_definite(entries: np.ndarray) -> np.ndarray:
    """Sylvester's criterion for each column of (6 x columns)."""
    return np.all(leading_minors(entries) > 0, axis=0)


def reordered(stored: np.ndarray, order: Order | None, name: str) -> np.ndarray:
    """Entries (6 x columns) in the order of `ENTRIES`, unless the values contradict `order`.

    A wrong order puts small entries of either sign on the diagonal, so few tensors stay positive
    definite.
    """
    rows = {known: [own.index(entry) for entry in ENTRIES] for known, own in ORDERS.items()}
    sample = stored[:, stored.any(axis=0)]
    if not sample.size:
        raise InvalidInput(f"Every tensor of {name} is zero.")
    sample = sample[:, :: max(1, sample.shape[1] // 20_000)]
    shares = {known: positive_definite(sample[own]).mean() for known, own in rows.items()}
    best = max(shares, key=shares.__getitem__)
    if shares[best] < 0.5:
        raise InvalidInput(
            f"{name} does not hold diffusion tensors: at most {shares[best]:.0%} of them are "
            f"positive definite in any known order ({', '.join(ORDERS)})."
        )
    fits = f'order="{best}" ({" ".join(ORDERS[best])}) fits, with {shares[best]:.0%}'
    if order is None:
        raise InvalidInput(
            f"order: {name} does not state the order of its six entries, so give it. "
            f"{fits} of the tensors positive definite."
        )
    if shares[order] < max(0.5, shares[best] - 0.05):
        raise InvalidInput(
            f"order: in {order} order, only {shares[order]:.0%} of the tensors of {name} are "
            f"positive definite. {fits}."
        )
    return stored[rows[order]]
