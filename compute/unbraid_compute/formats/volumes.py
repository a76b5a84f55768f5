"""Many image files as one dataset, masked file by file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.surfaces import Sites
from unbraid_compute.data.columns.voxels import VoxelGrid, Voxels
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.matrix import Stacked, spans
from unbraid_compute.data.rows import Rows, Run
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.gifti import with_meshes
from unbraid_compute.formats.image_files import (
    ImageFile,
    Space,
    columns_of,
    mask_of,
    open_image,
    remarks,
    shape_of,
)
from unbraid_compute.formats.masking import Survey, choose_voxels
from unbraid_compute.formats.scanning import Scan, offsets_of
from unbraid_compute.formats.sidecars import find_repetition_times
from unbraid_compute.sources.images import (
    Images,
    Recording,
    in_counting_order,
    recording_names,
    recordings,
    subject_labels,
)
from unbraid_compute.sources.memory import Held

SUBJECTS_PER_TASK = 16
REASONS = {
    "constant_voxels": "do not vary",
    "non_finite_voxels": "are not finite",
    "background_voxels": "are background",
    "unshared_voxels": "are not usable in every run",
}


@dataclass(frozen=True)
class _Mask:
    """The user's mask, which is read once for all files."""

    inside: np.ndarray | None
    remarks: list[tuple[str, str]]


@dataclass(frozen=True)
class _Masked:
    """Some rows, on the voxels that were chosen for them."""

    values: Stacked
    columns: Voxels | Sites
    counts: dict[str, int]
    remarks: list[tuple[str, str]]
    interval: float | None = None


@dataclass(frozen=True)
class _Group:
    """Some subjects, on the voxels that differ between them. Bits are in F order."""

    values: Stacked
    varies: np.ndarray
    finite: np.ndarray
    steady_cells: np.ndarray
    steady_values: np.ndarray
    remarks: list[tuple[str, str]]


def read_images(source: Images) -> Dataset:
    """The source's files may also be images in memory."""
    if len(recordings(source.files)) == 1:
        return tasks.call("read", _read, source)
    return _read(source)


def _read(source: Images) -> Dataset:
    files = recordings(source.files)
    space, mask, length, maps = tasks.call("read", _begin, files[0], source.mask)
    kind = source.rows or ("subjects" if length == 1 else "time" if maps is None else "measures")
    notes = []
    if kind == "time" and length > 1:
        parts, rows = _read_series(source, files, space, mask)
    else:
        if kind == "time" and files != (files := in_counting_order(files)):
            notes.append("The files were put in the order of their numbers: 2 before 10.")
        parts = _read_volumes(files, space, mask)
        count = sum(part.values.shape[0] for part in parts)
        rows = _rows(source, files, kind, count, maps)
    columns, counts = parts[0].columns, parts[0].counts
    if source.surfaces:
        columns = tasks.call("read", with_meshes, columns, source.surfaces)
    done = [remark for part in parts for remark in part.remarks] + mask.remarks
    notes += _notes(columns, counts, done, rows.count == 1)
    layout = Layout(rows=rows, columns=columns, notes=notes, counts=counts)
    return Dataset(Stacked([part.values for part in parts]), layout)


def _begin(
    first: Recording, mask: Path | Held | None
) -> tuple[Space, _Mask, int, list[str] | None]:
    """Also the number of volumes in the first file, and their names if they are maps."""
    file = open_image(first)
    inside, done = mask_of(mask, file.grid), []
    if mask is not None and not isinstance(getattr(mask, "image", None), np.ndarray):
        done = remarks(open_image((mask,)), file.grid)
    return file.grid, _Mask(inside, done), file.length, getattr(file, "maps", None)


def _rows(
    source: Images, files: list[Recording], kind: Any, count: int, maps: list[str] | None
) -> Rows:
    names = recording_names(files)
    if kind == "time":
        return Rows.of_runs([Run(name=names[0], length=count)])
    if source.ids is not None and len(source.ids) != count:
        raise InvalidInput(f"ids: there are {len(source.ids)} names for {count} volumes.")
    ids = source.ids
    if ids is None and count == len(files) and not any(f[0].name.startswith("<") for f in files):
        ids = subject_labels(names)
    elif ids is None and maps and len(set(maps) - {""}) == count:
        ids = maps if kind == "measures" or all(m.startswith("sub-") for m in maps) else None
    return Rows(kind=kind, count=count, ids=ids)


def _read_series(
    source: Images, files: list[Recording], space: Space, mask: _Mask
) -> tuple[list[_Masked], Rows]:
    """Runs, on the voxels that are usable in every one of them."""
    names = source.ids or recording_names(files)
    if len(names) != len(files):
        raise InvalidInput(f"ids: there are {len(names)} names for {len(files)} runs.")
    runs = tasks.map("read", partial(_read_run, space, mask, source.repetition_time is None), files)
    if any(run.columns != runs[0].columns for run in runs):
        shared = tasks.call("mask", _intersect, space, [run.columns for run in runs])
        runs = tasks.map("mask", partial(_restrict, shared), runs)
    lengths = [
        Run(name=name, length=run.values.shape[0], interval=run.interval)
        for name, run in zip(names, runs, strict=True)
    ]
    return runs, Rows.of_runs(lengths)


def _read_run(space: Space, mask: _Mask, use_sidecar: bool, recording: Recording) -> _Masked:
    file = open_image(recording, space)
    if file.length == 1:
        raise InvalidInput(f"{file.name} has one volume, but the first image is a time series.")
    interval = file.interval
    # On a server, a sidecar that was uploaded as a companion lies beside its image.
    if use_sidecar and isinstance(path := recording[0], Path):
        (interval,) = find_repetition_times([path]) or [interval]
    return replace(_read_together([file], space, mask, True), interval=interval)


def _read_together(files: Sequence[ImageFile], space: Space, mask: _Mask, series: bool) -> _Masked:
    inside = mask.inside
    scan = Scan(partial(_slabs, files, space), inside, series and inside is None)
    name = files[0].name if len(files) == 1 else "the images"
    keep, counts = choose_voxels(scan.survey(), inside, series, name)
    values = Stacked([scan.values(keep, _dtype(files))])
    return _Masked(values, columns_of(space, keep), counts, _remarks(files, space))


def _slabs(files: Sequence[ImageFile], space: Space) -> Iterator[np.ndarray]:
    return (slab for file in files for slab in file.compact_slabs(space))


def _dtype(files: Sequence[ImageFile]) -> np.dtype[Any]:
    return np.result_type(*{file.dtype for file in files})


def _remarks(files: Sequence[ImageFile], space: Space) -> list[tuple[str, str]]:
    return [remark for file in files for remark in remarks(file, space)]


def _intersect(space: Space, columns: list[Voxels | Sites]) -> Voxels | Sites:
    shared = reduce(np.logical_and, (own.mask for own in columns))
    if not shared.any():
        raise InvalidInput("No voxel is usable in every run. Check that the runs are aligned.")
    return columns_of(space, shared)


def _restrict(shared: Voxels | Sites, run: _Masked) -> _Masked:
    values = np.compress(shared.mask[run.columns.mask], run.values[:], axis=1)
    counts = run.counts | {"unshared_voxels": run.columns.count - shared.count}
    return replace(run, values=Stacked([values]), columns=shared, counts=counts)


def _read_volumes(files: list[Recording], space: Space, mask: _Mask) -> list[_Masked]:
    """Volumes that each make one row, on the voxels that differ between them."""
    if len(files) == 1:
        return [_read_together([open_image(files[0])], space, mask, False)]
    size = min(SUBJECTS_PER_TASK, (len(files) + 1) // 2)
    batches = [files[span] for span in spans(len(files), size)]
    groups = tasks.map("read", partial(_read_group, space, mask), batches)
    columns, counts = tasks.call("mask", _choose, groups, space, mask)
    parts = tasks.map("mask", partial(_widen, columns), groups)
    return [
        _Masked(part, columns, counts, group.remarks)
        for part, group in zip(parts, groups, strict=True)
    ]


def _read_group(space: Space, mask: _Mask, batch: list[Recording]) -> _Group:
    files = [open_image(recording, space) for recording in batch]
    for file in files:
        if file.length > 1:
            raise InvalidInput(
                f"{file.name} has {file.length} volumes, but one per file was expected."
            )
    scan = Scan(partial(_slabs, files, space), mask.inside, False)
    found = scan.survey()
    varies = found.varies & found.finite
    values = scan.values(varies.ravel("F"), _dtype(files))
    bits = np.packbits(varies.T), np.packbits(found.finite.T)
    return _Group(Stacked([values]), *bits, *scan.steady(), _remarks(files, space))


def _choose(
    groups: list[_Group], space: Space, mask: _Mask
) -> tuple[Voxels | Sites, dict[str, int]]:
    shape = shape_of(space)
    size = prod(shape)
    varies = _bits(reduce(np.bitwise_or, (group.varies for group in groups)), size)
    finite = _bits(reduce(np.bitwise_and, (group.finite for group in groups)), size)
    first = _steady(groups[0], size)
    alike = np.zeros(size, np.int32)
    for group in groups:
        tasks.checkpoint()
        same = group.steady_values == first[group.steady_cells]
        varies[group.steady_cells[~same]] = True
        alike[group.steady_cells[same]] += 1
    varies |= (first != 0) & (alike < len(groups))
    varies, finite, nonzero = (
        flags.reshape(shape, order="F") for flags in (varies, finite, varies | (first != 0))
    )
    found = Survey(varies, finite, nonzero, sum(group.values.shape[0] for group in groups), None)
    keep, counts = choose_voxels(found, mask.inside, False, "the images")
    return columns_of(space, keep), counts


def _bits(packed: np.ndarray, size: int) -> np.ndarray:
    return np.unpackbits(packed, count=size).view(bool)


def _steady(group: _Group, size: int) -> np.ndarray:
    values = np.zeros(size, group.steady_values.dtype)
    values[group.steady_cells] = group.steady_values
    return values


def _widen(columns: Voxels | Sites, group: _Group) -> Stacked:
    """A group's rows on all chosen voxels, including those that vary only between groups."""
    mask, own = columns.mask, group.values
    wanted = offsets_of(mask)
    varies = _bits(group.varies, mask.size)
    known = np.flatnonzero(varies[wanted])
    rank = np.zeros(mask.size, np.int32)
    rank[varies] = np.arange(own.shape[1])
    position = rank[wanted[known]].astype(np.intp)
    values = np.empty((own.shape[0], wanted.size), own.dtype)
    values[:] = _steady(group, mask.size)[wanted]
    for row, stored in zip(values, own[:], strict=True):
        row[known] = stored.take(position)
    return Stacked([values])


def _notes(
    columns: Voxels | Sites, counts: dict[str, int], remarks: list[tuple[str, str]], single: bool
) -> list[str]:
    reasons = REASONS | {"constant_voxels": "are zero"} if single else REASONS
    notes = [
        f"{count:,} {columns.noun} were left out because they {reasons[reason]}."
        for reason, count in counts.items()
        if count
    ]
    for remark in dict.fromkeys(remark for remark, _ in remarks):
        first, *rest = dict.fromkeys(name for own, name in remarks if own == remark)
        notes.append(
            f"{first} and {len(rest):,} more were {remark}." if rest else f"{first} was {remark}."
        )
    if isinstance(grid := getattr(columns, "grid", None), VoxelGrid) and not grid.space:
        notes.append("The header states no orientation, so left and right are not known.")
    return notes
