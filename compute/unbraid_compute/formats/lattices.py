"""Arrays, tables, pictures and slices of volumes as a dataset of lattices."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.lattice import Pixels, Slicing
from unbraid_compute.data.columns.voxels import VoxelGrid
from unbraid_compute.data.dataset import Dataset, Layout, as_numbers
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats import arrays, pictures
from unbraid_compute.sources.images import stem
from unbraid_compute.sources.lattice import Cut, Lattice

VOLUMES = (".nii", ".nii.gz", ".mgz")


@dataclass(frozen=True)
class _Raw:
    """All of a file or an array, before it is cut into lattices."""

    name: str
    values: np.ndarray
    axis: int | None = None
    """The axis along which its format stacks lattices."""
    origin: Literal["array", "picture"] | VoxelGrid = "array"
    notes: list[str] = field(default_factory=list)


def read_lattices(source: Lattice) -> Dataset:
    cut = Cut(**source.model_dump(include=set(Cut.model_fields)))
    read = partial(_read_file, cut, source.mask)
    parts = tasks.map("read", read, source.files, batch=4)
    if len(parts) == 1:
        return parts[0]
    shape, names = _pixels(parts[0]).shape, []
    for file, part in zip(source.files, parts, strict=True):
        if (own := _pixels(part)).shape != shape:
            raise InvalidInput(
                f"{file.name} has {own.shape} pixels, but {source.files[0].name} has {shape}. The "
                "lattices of a stack must have one shape."
            )
        names += [f"{stem(file)} {name}".strip() for name in own.stack or [""]]
    if len(set(names)) < len(names):
        names = [f"{index} {name}" for index, name in enumerate(names)]
    values = Stacked([part.values for part in parts])
    layout = Layout(
        rows=Rows(count=values.shape[0]),
        columns=Pixels(count=shape[1], height=shape[0], stack=names),
        notes=list(dict.fromkeys(note for part in parts for note in part.layout.notes)),
    )
    return Dataset(values, layout)


def lattices_of(data: Any, cut: Cut, mask: Any) -> Dataset:
    """From an array in memory; `mask` is an array too, or a path."""
    if mask is not None:
        mask = _open(mask, None) if isinstance(mask, Path) else _in_memory(mask, "The mask")
    return _dataset(_in_memory(data, "The array"), cut, mask)


def _pixels(dataset: Dataset) -> Pixels:
    assert isinstance(dataset.columns, Pixels)
    return dataset.columns


def _in_memory(data: Any, name: str) -> _Raw:
    if np.ma.is_masked(data):
        return _Raw(name, np.where(data.mask, np.float32("nan"), as_numbers(data.data, name)))
    if isinstance(data, list | tuple):
        try:
            data = np.array(data, float)  # None becomes NaN.
        except TypeError, ValueError:
            raise InvalidInput(f"{name} is not a rectangular array of numbers.") from None
    return _Raw(name, as_numbers(data, name))


def _read_file(cut: Cut, mask: Path | None, path: Path) -> Dataset:
    raw = _open(path, cut.variable)
    return _dataset(raw, cut, _open(mask, None) if mask else None).lazy()


def _open(path: Path, variable: str | None) -> _Raw:
    name, notes = path.name.lower(), list[str]()
    if name.endswith(arrays.SUFFIXES) or variable is not None:
        with arrays.open_array(path, variable) as stored:
            axis = 2 if name.endswith(".mat") else None
            return _Raw(path.name, stored[:], axis, notes=stored.notes)
    if name.endswith(pictures.SUFFIXES):
        pages = as_numbers(pictures.read_picture(path, notes), path.name)
        return _Raw(path.name, pages if len(pages) > 1 else pages[0], 0, "picture", notes)
    if name.endswith(VOLUMES):
        from unbraid_compute.formats.nifti import VolumeFile

        file = VolumeFile(path)
        if file.length > 1:
            raise InvalidInput(f"{path.name} has {file.length} volumes. Save the one to use alone.")
        thin = [axis for axis, length in enumerate(file.grid.shape) if length == 1]
        return _Raw(path.name, next(file.slabs(file.grid))[..., 0], max(thin or [2]), file.grid)
    from unbraid_compute.formats.lattice_text import read_text_lattice

    return _Raw(path.name, read_text_lattice(path, notes), notes=notes)


def _dataset(raw: _Raw, cut: Cut, mask: _Raw | None) -> Dataset:
    axis = _stacking_axis(raw, cut)
    stack = raw.values[None] if axis is None else np.moveaxis(raw.values, axis, 0)
    chosen = list(range(len(stack))) if cut.slice is None else np.atleast_1d(cut.slice).tolist()
    if max(chosen) >= len(stack):
        raise InvalidInput(
            f"slice: {raw.name} has slices 0 to {len(stack) - 1} on that axis, not {max(chosen)}."
        )
    which = slice(None) if cut.slice is None else chosen
    values = stack[which]
    if cut.missing is not None:
        values = np.where(values == cut.missing, np.float32("nan"), values)
    if mask is not None:
        inside = np.broadcast_to(_inside(mask, raw, axis, stack.shape), stack.shape)
        values = np.where(inside[which], values, np.float32("nan"))
    single = isinstance(cut.slice, int) or (cut.slice is None and len(stack) == 1 and axis != 0)
    origin = raw.origin
    pixels = Pixels(
        count=values.shape[2],
        height=values.shape[1],
        stack=None if single or (len(stack) == 1 and origin != "array") else [*map(str, chosen)],
        origin=Slicing(grid=origin, axis=axis, indices=chosen)
        if isinstance(origin, VoxelGrid)
        else origin,
    )
    values = np.ascontiguousarray(values).reshape(-1, pixels.count)
    notes = list(dict.fromkeys(raw.notes))
    return Dataset(values, Layout(rows=Rows(count=len(values)), columns=pixels, notes=notes))


def _stacking_axis(raw: _Raw, cut: Cut) -> int | None:
    shape = raw.values.shape
    if len(shape) not in (2, 3) or not raw.values.size:
        raise InvalidInput(f"{raw.name} has shape {shape}, but must be an image or a stack.")
    if len(shape) == 2:
        return None
    if cut.axis is None and raw.axis is None and shape[2] <= 4 < min(shape[:2]):
        raise InvalidInput(
            f"axis: {raw.name} has shape {shape}, which looks like colour channels. Give one "
            "channel, or say along which axis the lattices are stacked."
        )
    return (raw.axis or 0) if cut.axis is None else cut.axis


def _inside(mask: _Raw, raw: _Raw, axis: int | None, shape: tuple[int, ...]) -> np.ndarray:
    """Where the mask is on: one lattice for all, or a stack like the data's."""
    if isinstance(mask.origin, VoxelGrid) and isinstance(raw.origin, VoxelGrid):
        from unbraid_compute.formats.nifti import onto_grid

        mask = replace(mask, values=onto_grid(mask.values, mask.origin, raw.origin, mask.name))
    inside = np.isfinite(mask.values) & (mask.values != 0)
    if not inside.any():
        raise InvalidInput(f"mask: {mask.name} is empty.")
    if inside.shape == raw.values.shape and axis is not None:
        return np.moveaxis(inside, axis, 0)
    if inside.shape != shape[1:]:
        raise InvalidInput(
            f"mask: {mask.name} has shape {inside.shape}, but the data has {raw.values.shape}."
        )
    return inside
