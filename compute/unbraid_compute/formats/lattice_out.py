"""Lattices as files, in the kind of format that they came from."""

from pathlib import Path

import numpy as np
from PIL import Image

from unbraid_compute.data.columns.lattice import Slicing
from unbraid_compute.formats.nifti import write_volumes

TEXT_PIXELS = 2**20
"""A larger lattice is written as TIFF."""


def write_lattices(stem: Path, maps: np.ndarray, origin: str | Slicing) -> None:
    """Write `maps` (lattices x maps x height x width) as NIfTI, CSV, PNG or pages of a TIFF."""
    pages = maps.reshape(-1, *maps.shape[2:])
    whole = maps.dtype.kind in "iu"
    if isinstance(origin, Slicing):
        volumes = np.full((*origin.grid.shape, maps.shape[1]), np.nan, np.float32)
        np.moveaxis(volumes, (origin.axis, 3), (0, 1))[origin.indices] = maps
        write_volumes(
            Path(f"{stem}.nii.gz"), volumes if maps.shape[1] > 1 else volumes[..., 0], origin.grid
        )
    elif len(pages) == 1 and origin == "array" and maps.size <= TEXT_PIXELS:
        np.savetxt(f"{stem}.csv", pages[0], "%d" if whole else "%.9g", ",")
    else:
        small = whole and maps.min() >= 0 and maps.max() < 256
        dtype = np.uint8 if small else np.int32 if whole else np.float32
        first, *rest = (Image.fromarray(page.astype(dtype)) for page in pages)
        if small and not rest:
            first.save(f"{stem}.png")
        else:
            first.save(f"{stem}.tif", save_all=True, append_images=rest)
