"""Which diffusion tensors are valid, and their statistics for a Wishart mixture."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unbraid_compute.data.tensor_entries import (
    FROBENIUS,
    as_entries,
    as_matrices,
    leading_minors,
    positive_definite,
)
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.dica.spec import MAX_DIFFUSIVITY, MIN_EIGENVALUE


@dataclass(frozen=True)
class TensorScreening:
    is_valid: np.ndarray
    """(columns)"""
    unit: float
    """The median mean diffusivity of the positive definite tensors."""
    summary: dict[str, Any]


def screen_tensors(chunks: Iterable[np.ndarray]) -> TensorScreening:
    """Find the failed fits among tensors, given as chunks of (6 x columns)."""
    diffusivities = (
        np.concatenate(
            [
                np.where(positive_definite(chunk), chunk[[0, 3, 5]].sum(axis=0), 0)
                for chunk in chunks
            ]
        ).astype(np.float64)
        / 3
    )
    is_definite = diffusivities > 0
    indefinite_count = int(np.sum(~is_definite))
    if 2 * indefinite_count > len(is_definite):
        raise InvalidInput(
            f"data: {indefinite_count:,} of the {len(is_definite):,} tensors are not positive "
            "definite. Leave out the background, and check the order of the entries."
        )
    unit = float(np.median(diffusivities[is_definite]))
    is_oversized = diffusivities > MAX_DIFFUSIVITY * unit
    oversized_count = int(is_oversized.sum())
    faults = {
        "are not positive definite": indefinite_count,
        f"have a mean diffusivity above {MAX_DIFFUSIVITY * unit:.3g}": oversized_count,
    }
    notes = [
        f"{count:,} tensors {fault}. They were excluded from the fit, and are 0 in every source."
        for fault, count in faults.items()
        if count
    ]
    # "repaired_tensors" is the name that release 0.1.0 documents for this count.
    summary = dict.fromkeys(("invalid_tensors", "repaired_tensors"), sum(faults.values()))
    return TensorScreening(is_definite & ~is_oversized, unit, {**summary, "notes": notes})


def compute_tensor_statistics(unit: float, chunk: np.ndarray) -> np.ndarray:
    """The entries and the log determinant (7 x columns) of valid tensors, divided by `unit`."""
    entries = chunk.astype(np.float64) / unit
    is_singular = ~positive_definite(entries - MIN_EIGENVALUE * as_entries(np.eye(3))[:, None])
    values, vectors = np.linalg.eigh(as_matrices(entries[:, is_singular].T))
    values = np.maximum(values, MIN_EIGENVALUE)
    entries[:, is_singular] = as_entries((vectors * values[:, None]) @ vectors.mT).T
    log_det = np.log(np.maximum(leading_minors(entries)[2], MIN_EIGENVALUE**3))
    return np.vstack([entries * FROBENIUS[:, None], log_det])
