"""Images of diffusion tensors as a dataset of six rows."""

from pathlib import Path

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.tensor_entries import Order, as_entries, reordered, tensor_rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.nifti import VolumeFile, read_mask
from unbraid_compute.sources.tensors import Tensors

SYMMETRIC_MATRIX = 1005
"""NIfTI's intent code for a lower triangle that is stored row by row, which is ANTs' order."""


def read_tensors(source: Tensors) -> Dataset:
    return tasks.call("read", _read, source)


def _read(source: Tensors) -> Dataset:
    path = (source.eigenvalues or source.paths())[0]
    first = VolumeFile(path)
    grid, name = first.grid, first.name
    if source.eigenvalues and source.eigenvectors:
        volumes = _volumes(source.eigenvalues, grid, 3, "eigenvalues")
    else:
        volumes = _volumes([path], grid, 6, "file")
    nonzero = np.any([volume != 0 for volume in volumes], axis=0)
    inside = read_mask(source.mask, grid) if source.mask else nonzero
    if source.eigenvectors:
        volumes += _volumes(source.eigenvectors, grid, 9, "eigenvectors")
    finite = np.all([np.isfinite(volume) for volume in volumes], axis=0)
    keep = inside & nonzero & finite
    if not keep.any():
        raise InvalidInput(f"No voxel of {name} has a tensor that is finite and not zero.")
    stored = np.array([volume[keep] for volume in volumes], np.result_type(np.float32, *volumes))
    if source.eigenvectors:
        entries = _composed(stored[:3], stored[3:], source.eigenvectors)
    else:
        entries = reordered(stored, source.order or _stated_order(first), name)
    counts = {
        "non_finite_voxels": int(np.count_nonzero(inside & ~finite)),
        "zero_tensors": int(np.count_nonzero(inside & finite & ~nonzero)),
    }
    notes = [
        f"{count:,} voxels were left out because their tensors are {reason}."
        for count, reason in zip(counts.values(), ("not finite", "zero"), strict=True)
        if count
    ]
    voxels = Voxels.of_mask(keep, grid)
    layout = Layout(rows=tensor_rows(), columns=voxels, notes=notes, counts=counts)
    return Dataset(np.ascontiguousarray(entries), layout).lazy()


def _volumes(paths: list[Path], grid: VoxelGrid, wanted: int, field: str) -> list[np.ndarray]:
    """All volumes (x, y, z) of files that share the `wanted` number equally."""
    files = [VolumeFile(path) for path in paths]
    if any(file.length * len(files) != wanted for file in files):
        found = ", ".join(f"{file.name} has {file.length}" for file in files)
        shared = "" if field == "file" else ", in one image or in three"
        raise InvalidInput(f"{field}: {wanted} volumes are needed{shared}, but {found}.")
    slabs = (slab for file in files for slab in file.slabs(grid))
    return [volume for slab in slabs for volume in np.moveaxis(slab, 3, 0)]


def _stated_order(file: VolumeFile) -> Order | None:
    intent = file.image.header.get("intent_code", 0)
    return "ants" if intent == SYMMETRIC_MATRIX or file.image.shape[3:] == (1, 6) else None


def _composed(values: np.ndarray, vectors: np.ndarray, paths: list[Path]) -> np.ndarray:
    """Entries (6 x voxels) from eigenvalues (3 x voxels) and eigenvectors (9 x voxels).

    Only the vectors' directions count: MRtrix scales them by the anisotropy.
    """
    axes = vectors.reshape(3, 3, -1).astype(np.float64)
    axes /= np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), 1e-30)
    volume = np.abs(np.sum(axes[0] * np.cross(axes[1], axes[2], axis=0), axis=0))
    if (share := np.mean(volume > 0.99)) < 0.9:
        raise InvalidInput(
            f"eigenvectors: those in {', '.join(path.name for path in paths)} are at right angles "
            f"in only {share:.0%} of the voxels. Give the first, second and third eigenvector of "
            "one fit, and a mask if they cover less than the eigenvalues do."
        )
    matrices = np.einsum("kiv,kjv->vij", axes * values[:, None], axes)
    return as_entries(matrices).T.astype(values.dtype)
