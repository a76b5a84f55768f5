"""Z-scores, thresholds and peaks of any maps in a result."""

from typing import TYPE_CHECKING

import numpy as np

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.scores import zscores
from unbraid_compute.results.result import Result, Table

if TYPE_CHECKING:
    from nibabel import Nifti1Image


def is_axis(dimension: str, axis: str) -> bool:
    """Whether a dimension such as "snp/column" is the "row" or "column" axis of an input."""
    return dimension.rpartition("/")[2] == axis


def maps_name(result: Result, of: str | None) -> str:
    """The array of maps that `of` means: itself, or the sources of that modality."""
    known = [
        name
        for name, axes in result.dimensions.items()
        if name in result.arrays and len(axes) in (1, 2) and is_axis(axes[-1], "column")
    ]
    for name in [of, f"{of}/sources"] if of else ["sources"]:
        if name in known:
            return name
    asked = f"{of!r} names no maps" if of else "name the maps to use"
    raise InvalidInput(f"of: {asked}. This result has: {', '.join(known[:20]) or 'none'}.")


def columns_of(result: Result, name: str) -> Columns:
    return result.layout_of(result.dimensions[name][-1]).columns


def scores_of(result: Result, of: str | None) -> np.ndarray:
    name = maps_name(result, of)
    maps = np.asarray(result.arrays[name])
    if not np.isfinite(maps).all():
        raise InvalidInput(f"{name} has values that are not finite, so it has no z-scores.")
    return zscores(maps)


def thresholded(result: Result, of: str | None, z: float, min_voxels: int) -> np.ndarray:
    _check_threshold(z)
    scores = scores_of(result, of)
    scores[np.abs(scores) <= z] = 0
    if min_voxels > 1:
        from unbraid_compute.numerics.clusters import Neighbourhood

        neighbourhood = Neighbourhood(_voxels(result, of, "min_voxels").cells())
        for values in np.atleast_2d(scores):
            values[neighbourhood.clusters(values, z).size_at < min_voxels] = 0
    return scores


def peak_table(result: Result, of: str | None, z: float, most: int) -> Table:
    _check_threshold(z)
    if most < 1:
        raise InvalidInput(f"most: at least 1 peak per map is needed, not {most}.")
    name = maps_name(result, of)
    tables = columns_of(result, name).peaks(np.atleast_2d(scores_of(result, name)), z, most)
    owners = [index for index, table in enumerate(tables) for _ in table["z_score"]]
    return {"component": owners} | {
        label: [cell for table in tables for cell in table[label]] for label in tables[0]
    }


def as_image(result: Result, of: str | None) -> "Nifti1Image":
    from unbraid_compute.formats.nifti_out import image_of

    voxels = _voxels(result, of, "An image")
    return image_of(voxels.volumes(result[maps_name(result, of)]), voxels.grid)


def _voxels(result: Result, of: str | None, purpose: str) -> Voxels:
    name = maps_name(result, of)
    if not isinstance(columns := columns_of(result, name), Voxels):
        raise InvalidInput(f"{purpose} needs voxels, but {name} lies on {columns.kind}.")
    return columns


def _check_threshold(z: float) -> None:
    if not 0 <= z < np.inf:
        raise InvalidInput(f"z: the threshold applies to |z|, so it must be 0 or more, not {z}.")
