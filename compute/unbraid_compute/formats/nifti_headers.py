"""What the header of a NIfTI or Analyze image says."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from unbraid_compute.data.columns.voxels import VoxelGrid
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.compressed import open_decoded, read_decoded
from unbraid_compute.sources.images import PAIRS, VOLUMES, partner

HEADER_BYTES = 2**26
"""A header with its extensions, such as CIFTI's description of its columns."""
SECONDS = {8: 1.0, 16: 1e-3, 24: 1e-6}
"""By NIfTI's code for the unit of time."""


def load_image(path: Path) -> Any:
    """An image whose values are still on disk. CIFTI stays the NIfTI-2 file that it is."""
    name = path.name.lower()
    if not name.endswith(VOLUMES):
        raise InvalidInput(f"{path.name} is not a NIfTI, Analyze, CIFTI or GIFTI file.")
    if name.endswith(PAIRS):
        return _load_pair(path)
    with open_decoded(path) as file:
        start = file.read(540)
    for kind in (nib.Nifti2Image, nib.Nifti1Image):
        if kind.header_class.may_contain_header(start):
            header = kind.header_class(start[: kind.header_class.sizeof_hdr], check=False)
            if not 0 < header["vox_offset"] <= HEADER_BYTES:
                raise ValueError("its header does not say where the values begin")
            return kind.from_file_map({"image": nib.FileHolder(str(path))}, mmap=False)
    raise ValueError("it does not begin with a NIfTI header")


def _load_pair(path: Path) -> Any:
    other = partner(path)
    if not other.exists():
        raise InvalidInput(f"{path.name} needs {other.name} beside it, or among `companions`.")
    read_decoded(path if ".hdr" in path.name[-7:].lower() else other, HEADER_BYTES)
    if (placing := partner(path, ".mat")).exists():
        from unbraid_compute.formats.matlab import check_sizes

        check_sizes(placing, HEADER_BYTES)
    return nib.load(path, mmap=False)


def grid_of(image: Any) -> VoxelGrid:
    header = image.header
    affine = header.get_best_affine() if image.affine is None else image.affine
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 2:
        raise ValueError("its header places the voxels nowhere; the affine is not valid")
    space = int(header.get("sform_code", 0) or header.get("qform_code", 0))
    if not space and not np.allclose(affine, header.get_best_affine(), atol=1e-3):
        space = 2  # SPM's `.mat` file, or whoever built the image, has placed it.
    if isinstance(image, nib.MGHImage):
        space = 1
    return VoxelGrid(shape=[*image.shape, 1, 1][:3], affine=affine.tolist(), space=space)


def interval_of(header: Any) -> float | None:
    if not isinstance(header, nib.Nifti1Header):
        return None
    step = float(header["pixdim"][4]) * SECONDS.get(int(header["xyzt_units"]) & 56, 0)
    step /= 1000 if has_milliseconds_as_seconds(header) else 1
    return round(step, 6) if 1e-6 < step < np.inf else None


def has_milliseconds_as_seconds(header: Any) -> bool:
    """Converters often write a repetition time of 2000 and call it seconds."""
    stated = isinstance(header, nib.Nifti1Header) and int(header["xyzt_units"]) & 56 == 8
    return stated and bool(100 < header["pixdim"][4] < 20_000)


def has_two_positions(header: Any) -> bool:
    """Whether qform and sform put left and right on different sides."""
    if not isinstance(header, nib.Nifti1Header) or not header["qform_code"] * header["sform_code"]:
        return False
    return bool(np.linalg.det(header.get_sform()) * header["pixdim"][0] < 0)
