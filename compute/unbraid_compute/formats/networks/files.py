"""Files of networks as one dataset: many a few at a time, a large one by ranges of subjects."""

from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from unbraid_compute import limits, tasks
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.matrix import Stacked, spans
from unbraid_compute.formats.arrays import SUFFIXES, StoredArray, open_array
from unbraid_compute.formats.networks.batch import Batch, combine, mended
from unbraid_compute.formats.networks.shapes import Labelled, interpret, of_stack, subject_axis
from unbraid_compute.formats.networks.study import as_dataset
from unbraid_compute.formats.networks.text import read_delimited
from unbraid_compute.sources.base import parsing
from unbraid_compute.sources.connectivity import Connectivity
from unbraid_compute.sources.images import subject_ids

FILES_PER_TASK = 16
TASK_BYTES = 2**27


def read_networks(source: Connectivity) -> Dataset:
    files, options = source.files, source.model_copy(update={"files": [], "atlas": None})
    if len(files) == 1:
        first, rest = tasks.call("read", _begin, options, files[0])
        others = tasks.map("read", partial(_read_span, options, files[0]), rest) if rest else []
        batches = [first, *others]
    else:
        named = list(zip(files, subject_ids(files), strict=True))
        groups = [named[span] for span in spans(len(files), FILES_PER_TASK)]
        batches = tasks.map("read", partial(_read_group, options), groups)
    return as_dataset(batches, options, source.atlas)


def _read_group(options: Connectivity, files: list[tuple[Path, str]]) -> Batch:
    batch = combine([_read_whole(options, path, label, False) for path, label in files])
    return replace(batch, values=Stacked([np.asarray(batch.values)]))


def _read_whole(options: Connectivity, path: Path, label: str, alone: bool) -> Batch:
    tasks.checkpoint()
    if path.name.lower().endswith(".nii"):
        batch = interpret(_parcels(path), options, alone and ".ptseries" not in path.name)
    elif _is_array(path):
        with open_array(path, options.variable) as stored:
            batch = interpret(Labelled(path.name, stored[:], notes=stored.notes), options, alone)
    else:
        batch = read_delimited(path, options, alone)
    if batch.values.shape[0] == 1 and not batch.ids:
        batch = replace(batch, ids=[label])
    return mended(batch, options)


def _is_array(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _parcels(path: Path) -> Labelled:
    """CIFTI's parcellated matrices and time series."""
    from nibabel.cifti2 import Cifti2Image, ParcelsAxis

    with parsing(path, "a CIFTI file of parcels (for voxels, first average them by region)"):
        image = Cifti2Image.from_filename(path)
        limits.check_decoded_size(path.name, 8 * prod(image.shape))
        if not isinstance(parcels := image.header.get_axis(1), ParcelsAxis):
            raise ValueError("its columns are not parcels")
        return Labelled(path.name, image.get_fdata(), columns=parcels.name.tolist())


def _begin(options: Connectivity, path: Path) -> tuple[Batch, list[slice]]:
    """The first subjects of the only file, and the ranges that are left for other tasks."""
    if _is_array(path):
        with open_array(path, options.variable) as stored:
            size, axis = prod(stored.shape) * stored.entry.dtype.itemsize, _axis(stored, options)
            if axis is not None and stored.entry.streams and size > TASK_BYTES:
                count = stored.shape[axis]
                first, *rest = spans(count, max(1, TASK_BYTES * count // size))
                return replace(_read_span(options, path, first), notes=stored.notes), rest
    return _read_whole(options, path, subject_ids([path])[0], True), []


def _axis(stored: StoredArray, options: Connectivity) -> int | None:
    """The axis of subjects, where the shape shows one."""
    shape = stored.shape
    if len(shape) == 2 and shape[0] != shape[1] and options.content in (None, "edges"):
        return int(options.transpose)
    if len(shape) != 3 or 1 in shape:
        return None
    return 0 if options.content == "time_series" else subject_axis(shape, stored.path.name)


def _read_span(options: Connectivity, path: Path, span: slice) -> Batch:
    with open_array(path, options.variable) as stored:
        axis = _axis(stored, options) or 0
        values = _gather(stored, options.variable, axis, span) if axis else stored[span]
    name = f"{path.name} (from subject {span.start + 1} on)" if span.start else path.name
    if values.ndim == 3 and options.content != "time_series":
        batch = of_stack(np.moveaxis(values, axis, 0), path.name, span.start)
    else:
        own = options.model_copy(update={"content": options.content or "edges"})
        batch = interpret(Labelled(name, values), own, True)
    return mended(replace(batch, name=name), options)


def _gather(stored: StoredArray, variable: str | None, axis: int, span: slice) -> np.ndarray:
    """A range of a later axis. It may touch every page of the file, so it is read in pieces."""
    step = max(1, TASK_BYTES // 4 // (prod(stored.shape[1:]) * stored.entry.dtype.itemsize))
    pieces = []
    for rows in spans(stored.shape[0], step):
        tasks.checkpoint()
        # Opened anew, so that the pages of a mapped file do not pile up in memory.
        with open_array(stored.path, variable) as again:
            pieces.append(again[rows, *[slice(None)] * (axis - 1), span])
    return np.concatenate(pieces)
