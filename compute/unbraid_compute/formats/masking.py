"""Which voxels to keep."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.errors import InvalidInput

BACKGROUND = 0.1
"""Air is darker than this share of bright tissue, which is the 98th percentile of the mean."""


@dataclass(frozen=True)
class Survey:
    """What one pass over volumes shows about each voxel (x, y, z), or each vertex."""

    varies: np.ndarray
    finite: np.ndarray
    nonzero: np.ndarray
    volumes: int
    mean: np.ndarray | None


def choose_voxels(
    found: Survey, mask: np.ndarray | None, series: bool, name: str
) -> tuple[np.ndarray, dict[str, int]]:
    """The voxels to keep, and how many were dropped for each reason.

    Nothing varies in a single volume, such as a new subject to project, so it keeps the whole mask,
    or without one all that is not zero.
    """
    inside = np.ones_like(found.varies) if mask is None else mask
    varies = found.varies if found.volumes > 1 else found.nonzero if mask is None else inside
    keep = inside & found.finite & varies
    counts = {
        "non_finite_voxels": int(np.count_nonzero(inside & ~found.finite)),
        "constant_voxels": int(np.count_nonzero(inside & found.finite & ~varies)),
    }
    if found.volumes > 1 and mask is not None and not (found.nonzero & mask).any():
        raise InvalidInput(f"The mask covers nothing but zeros in {name}. Check that they align.")
    if not keep.any():
        raise InvalidInput(f"No voxel of {name} is finite and varies between volumes.")
    if mask is None and series and found.mean is not None and keep.ndim == 3:
        air = _background(found.mean, keep)
        counts["background_voxels"] = int(np.count_nonzero(air))
        keep &= ~air
    return keep, counts


def _background(mean: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The noisy air around a head; nothing if the image is masked already, or demeaned.

    An image has a background if it is nowhere much below zero, and most of the rim of its grid
    is dark and yet varies.
    """
    darkest, bright = np.percentile(mean[usable], [2, 98])
    dark = usable & (mean < BACKGROUND * bright)
    rim = np.ones(mean.shape, bool)
    rim[tuple(slice(1, -1) if length > 2 else slice(None) for length in mean.shape)] = False
    present = bright > 0 and darkest > -BACKGROUND * bright and rim.any() and dark[rim].mean() > 0.5
    return dark if present else np.zeros_like(dark)
