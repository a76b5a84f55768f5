"""Which of a result's maps is which of a template's."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine
from scipy.ndimage import map_coordinates
from scipy.stats import skew

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.bids_names import find_space, spaces_differ
from unbraid_compute.formats.nifti import VolumeFile
from unbraid_compute.numerics import matching as pairing
from unbraid_compute.results.maps import columns_of, maps_name, scores_of
from unbraid_compute.results.result import Result
from unbraid_compute.sources.base import expand
from unbraid_compute.sources.images import VOLUMES, Images
from unbraid_compute.sources.memory import Held, is_image
from unbraid_compute.sources.reading import as_dataset

LEAST_OVERLAP = 0.5
"""The share of a result's columns that a template must cover."""
MOST_LABELS = 2000
MIN_SKEWNESS = 0.5

Named = tuple[list[Any], np.ndarray]
"""The name of each map, and the maps on a result's columns: NaN where they do not reach."""


def match(
    result: Result,
    template: Any,
    of: str | None,
    labels: bool,
    matching: pairing.Matching,
    space: str | None,
    min_correlation: float,
) -> pd.DataFrame:
    if matching not in ("greedy", "optimal"):
        raise InvalidInput(f'matching: {matching!r} is neither "greedy" nor "optimal".')
    name = maps_name(result, of)
    _check_spaces(_get_space(result, name), space or _find_template_space(template, name))
    names, maps = _template(template, columns_of(result, name), name, labels)
    shared = np.isfinite(maps).all(axis=0)
    if shared.mean() < LEAST_OVERLAP:
        raise InvalidInput(
            f"The template covers only {shared.sum():,} of the {shared.size:,} columns of {name}. "
            "Check that both are in the same space."
        )
    maps = maps[:, shared]
    if labels:
        names, maps = _regions(maps)
    correlations = pairing.correlations(np.atleast_2d(scores_of(result, name))[:, shared], maps)
    sizes = np.abs(correlations)
    is_match = correlations >= min_correlation
    if isinstance(template, Result):
        # A source's sign follows its skewness, and so is arbitrary where that is near 0.
        is_match |= (sizes >= min_correlation) & (np.abs(skew(maps, axis=1)) < MIN_SKEWNESS)
    # Matches come first, unless a far stronger negative correlation shows whose map it is.
    components, chosen = pairing.match(np.where(is_match, sizes, sizes / 2), matching)
    sizes[components, chosen] = 0
    return pd.DataFrame(
        {
            "component": components,
            "template": [names[index] for index in chosen],
            "correlation": correlations[components, chosen].clip(-1, 1).astype(float),
            "runner_up": sizes.max(axis=0)[chosen].clip(0, 1).astype(float),
            "columns": shared.sum(),
            "status": np.where(is_match[components, chosen], "match", "no match"),
        }
    )


def _get_space(result: Result, name: str) -> str | None:
    return result.layout_of(result.dimensions[name][-1]).space


def _find_template_space(template: Any, name: str) -> str | None:
    """An sform code says only that a space is a standard one, not which."""
    if isinstance(template, Result):
        return _get_space(template, maps_name(template, name if name in template.arrays else None))
    if isinstance(template, Dataset):
        return template.layout.space
    if isinstance(template, Images):
        return template.space or find_space(template.files)
    items = list(template) if isinstance(template, list | tuple) else [template]
    names = [item.get_filename() if is_image(item) else item for item in items]
    paths = [name for name in names if isinstance(name, str | os.PathLike)]
    return find_space(map(Path, paths) if is_image(items[0]) else expand(paths)) if paths else None


def _check_spaces(result_space: str | None, template_space: str | None) -> None:
    if result_space and template_space and spaces_differ(result_space, template_space):
        raise InvalidInput(
            f"template: it is in the space {template_space}, but the result in {result_space}. "
            f"Register it to that space, or pass space={result_space!r} if they are close enough."
        )


def _template(template: Any, columns: Columns, name: str, labels: bool) -> Named:
    if isinstance(template, Result):
        name = maps_name(template, name if name in template.arrays else None)
        maps, own = np.atleast_2d(template[name]), columns_of(template, name)
        return [*range(len(maps))], _located(maps, own, columns)
    if isinstance(columns, Voxels) and (images := _images(template)):
        sampled = [pair for file in images for pair in _sampled(file, columns, labels)]
        names = [label for label, _ in sampled] if len(images) > 1 else [*range(len(sampled))]
        return names, np.array([values for _, values in sampled])
    dataset: Dataset = as_dataset(
        np.atleast_2d(template) if isinstance(template, np.ndarray) else template
    ).load()
    maps = _located(np.asarray(dataset.values), dataset.columns, columns)
    return dataset.rows.ids or [*range(len(maps))], maps


def _located(maps: np.ndarray, own: Columns, wanted: Columns) -> np.ndarray:
    if own.kind == "variables" and own.count == wanted.count and not getattr(own, "names", None):
        return maps
    positions = wanted.locate(own)
    return np.where(positions >= 0, maps[:, positions], np.nan)


def _images(template: Any) -> list[VolumeFile]:
    """Read whole, not as data, which would lose the voxels that are zero in every map."""
    if isinstance(template, Images) and not template.mask:
        template = template.files
    items = list(template) if isinstance(template, list | tuple) else [template]
    if all(map(is_image, items)):
        return [VolumeFile(Held(f"image_{index}", image)) for index, image in enumerate(items)]
    if all(isinstance(item, str | os.PathLike) for item in items):
        paths = expand(items)
        if all(path.name.lower().endswith(VOLUMES) for path in paths):
            return [*map(VolumeFile, paths)]
    return []


def _sampled(file: VolumeFile, voxels: Voxels, labels: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each volume at the centres of `voxels`. Without stated positions, the grids must agree."""
    grid = file.grid if file.grid.space and voxels.grid.space else voxels.grid
    world = voxels.grid.world(voxels.cells())
    places = apply_affine(np.linalg.pinv(grid.affine), world).round(3)
    outside = ((places < -0.5) | (places > np.array(grid.shape) - 0.5)).any(axis=1)
    volumes = (volume for slab in file.slabs(grid) for volume in np.moveaxis(slab, -1, 0))
    for index, volume in enumerate(volumes):
        finite = np.nan_to_num(volume.astype(np.float32), posinf=0, neginf=0)
        values = map_coordinates(finite, places.T, order=0 if labels else 1, mode="nearest")
        name = file.name if file.length == 1 else f"{file.name}[{index}]"
        yield name, np.where(outside, np.nan, values)


def _regions(maps: np.ndarray) -> Named:
    values = np.unique(maps[maps != 0])
    if len(maps) > 1 or not 0 < len(values) <= MOST_LABELS or (values % 1).any():
        raise InvalidInput(
            f"labels: an atlas is one map of up to {MOST_LABELS:,} whole numbers beside 0."
        )
    return values.astype(int).tolist(), maps == values[:, None]
