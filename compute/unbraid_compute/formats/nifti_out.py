"""Maps as a NIfTI file, one volume at a time."""

from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.tasks import checkpoint


def image_of(volumes: np.ndarray, grid: VoxelGrid) -> nib.Nifti1Image:
    """A header that states no orientation stays one, so that viewers invent no left and right."""
    affine = np.array(grid.affine)
    image = (nib.Nifti1Image if max(volumes.shape) < 2**15 else nib.Nifti2Image)(volumes, affine)
    image.header.set_xyzt_units("mm")
    image.header.set_sform(affine, grid.space)
    if not grid.space and not np.allclose(image.header.get_best_affine(), affine, atol=1e-3):
        image.header.set_sform(affine, "aligned")
    return image


def write_maps(path: Path, voxels: Voxels, maps: np.ndarray) -> None:
    """Write `maps` (maps x columns) as float32, gzipped. One map makes a 3-D image."""
    grid = voxels.grid
    shape = (*grid.shape, len(maps)) if len(maps) > 1 else grid.shape
    header = image_of(np.broadcast_to(np.float32(0), shape), grid).header
    header.set_slope_inter(1, 0)
    offsets = np.ravel_multi_index(tuple(voxels.cells().T), grid.shape, order="F")
    volume = np.zeros(np.prod(grid.shape), np.float32)
    with igzip.IGzipFile(path, "wb", compresslevel=1, mtime=0) as file:
        header.write_to(file)
        for values in maps:
            checkpoint()
            volume[offsets] = values
            file.write(volume.data)
