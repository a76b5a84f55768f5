"""Clusters of voxels beyond a threshold.

Few voxels pass a threshold, so these are joined as a graph rather than by labelling the volume.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Clusters:
    """Ordered by the size of their peak value, largest first."""

    peaks: np.ndarray
    """The column of each cluster's most extreme value."""
    sizes: np.ndarray
    size_at: np.ndarray
    """For each column the size of its cluster, or 0."""


class Neighbourhood:
    """Voxels that share a face are neighbours."""

    def __init__(self, cells: np.ndarray) -> None:
        """`cells` are the indices of each column's voxel (columns x 3), in C order."""
        # One spare cell per axis keeps the end of a row from touching the start of the next.
        shape = cells.max(axis=0) + 2
        self._steps = np.array([shape[1] * shape[2], shape[2], 1])
        self._offsets = cells @ self._steps

    def clusters(self, values: np.ndarray, threshold: float) -> Clusters:
        """Positive and negative values never share a cluster."""
        members = np.flatnonzero(np.abs(values) > threshold)
        offsets, positive = self._offsets[members], values[members] > 0
        wanted = offsets + self._steps[:, None]
        nearest = np.minimum(np.searchsorted(offsets, wanted), len(members) - 1)
        touching = (offsets[nearest] == wanted) & (positive[nearest] == positive)
        roots = _roots(len(members), np.nonzero(touching)[1], nearest[touching])

        strongest = np.argsort(-np.abs(values[members]), kind="stable")
        peaks = members[strongest[np.sort(np.unique(roots[strongest], return_index=True)[1])]]
        size_at = np.zeros(len(values), np.intp)
        size_at[members] = np.bincount(roots)[roots]
        return Clusters(peaks, size_at[peaks], size_at)


def _roots(count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each node of a graph, the first node that it is connected to."""
    roots = np.arange(count)
    while (apart := roots[left] != roots[right]).any():
        left, right = roots[left[apart]], roots[right[apart]]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots
