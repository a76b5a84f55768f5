"""The last pass over the data: each subject's regression on the sources."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import CHUNK_COLUMNS, Array, Stacked, spans
from unbraid_compute.numerics.footprint import READ_BYTES

BLOCK = 1024
"""Edges that are centred and multiplied while they are in cache."""


@dataclass(frozen=True)
class Products:
    cross: np.ndarray
    """(subjects x components): the centred data times the sources."""
    gram: np.ndarray
    """(components x components), of the sources."""

    def loadings(self) -> np.ndarray:
        """(subjects x components). A source that is 0 has loadings of 0."""
        out, used = np.zeros_like(self.cross), np.diag(self.gram) > 0
        norms = np.sqrt(np.diag(self.gram)[used])
        inverse = np.linalg.pinv(self.gram[np.ix_(used, used)] / np.outer(norms, norms), 1e-7)
        out[:, used] = self.cross[:, used] / norms @ inverse / norms
        return out


def products(values: Array, sources: Array, nuisance: np.ndarray | None = None) -> Products:
    """A driver that streams over the edges. `nuisance` is an orthonormal basis to remove."""
    shares = spans(values.shape[1], 4 * CHUNK_COLUMNS)
    parts = tasks.map("loadings", partial(_products, values, Stacked([sources])), shares)
    return tasks.call("loadings", _add, parts, nuisance)


def _products(values: Array, sources: Array, share: slice) -> Products:
    subjects, components = values.shape[0], sources.shape[0]
    cross, gram = np.zeros((subjects, components)), np.zeros((components, components))
    dtype = np.result_type(values.dtype, np.float32)
    width = int(np.clip(READ_BYTES // (4 * subjects * BLOCK) * BLOCK, BLOCK, CHUNK_COLUMNS))
    for start in range(share.start, share.stop, width):
        columns = slice(start, min(start + width, share.stop))
        chunk, own = values[:, columns], sources[:, columns].astype(dtype, copy=False)
        for span in spans(chunk.shape[1], BLOCK):
            tasks.checkpoint()
            # Less the first subject, large means cost no precision; the rest goes in `_add`.
            cross += np.subtract(chunk[:, span], chunk[0, span], dtype=dtype) @ own[:, span].T
            gram += own[:, span] @ own[:, span].T
    return Products(cross, gram)


def _add(parts: list[Products], nuisance: np.ndarray | None) -> Products:
    cross = np.sum([part.cross for part in parts], axis=0)
    cross -= cross.mean(axis=0)
    if nuisance is not None:
        cross -= nuisance @ (nuisance.T @ cross)
    return Products(cross, np.sum([part.gram for part in parts], axis=0))
