"""An array file as a dataset: a small one in one task, a large one by ranges of rows."""

from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.matrix import Stacked, spans
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.arrays import StoredArray, open_array
from unbraid_compute.model import validating
from unbraid_compute.sources.base import parsing
from unbraid_compute.sources.matrix import Matrix

TASK_BYTES = 2**27
LAYOUT_BYTES = 2**29


def read_matrix(source: Matrix) -> Dataset:
    layout, first, rest = tasks.call("read", _begin, source)
    others = (
        tasks.map("read", partial(_read_rows, source.file, source.variable), rest) if rest else []
    )
    removed = None
    if source.removed_confounds:
        removed = tasks.call("read", _read_confounds, source.removed_confounds, layout.rows.count)
    return Dataset(Stacked([first, *others]), layout, removed_confounds=removed)


def _read_confounds(path: Path, row_count: int) -> Stacked:
    with open_array(path, None) as stored:
        values = stored[:].reshape(_matrix_shape(stored))
    if len(values) != row_count or not np.isfinite(values).all():
        raise InvalidInput(
            f"removed_confounds: {path.name} must have {row_count} rows of finite numbers."
        )
    return Stacked([values])


def _begin(source: Matrix) -> tuple[Layout, Stacked, list[slice]]:
    """The layout, the first rows, and the ranges of rows that are left for other tasks."""
    with open_array(source.file, source.variable) as stored:
        shape = _matrix_shape(stored)
        rest = []
        if stored.entry.streams and stored.shape == shape and not source.transpose:
            step = max(1, TASK_BYTES // (shape[1] * stored.entry.dtype.itemsize))
            first, *rest = spans(shape[0], step)
            values = stored[first]
        else:
            values = stored[:].reshape(shape)
    if source.transpose:
        values, shape = np.ascontiguousarray(values.T), shape[::-1]
    if source.layout:
        return _read_layout(source.layout), Stacked([values]), rest
    layout = Layout(
        rows=Rows(count=shape[0]), columns=Variables(count=shape[1]), notes=stored.notes
    )
    return layout, Stacked([values]), rest


def _matrix_shape(stored: StoredArray) -> tuple[int, ...]:
    """A vector is one column, and further axes of length 1 do not count."""
    shape = stored.shape
    if len(shape) <= 2:
        return shape[0], prod(shape[1:])
    if len(longer := tuple(length for length in shape if length > 1)) == 2:
        return longer
    raise InvalidInput(
        f"{stored.path.name} has shape {shape}, but must be a matrix of rows (time points or "
        "subjects) x columns (voxels or variables). Read networks with `connectivity`."
    )


def _read_layout(path: Path) -> Layout:
    if path.stat().st_size > LAYOUT_BYTES:
        raise InvalidInput(
            f"{path.name} is above {LAYOUT_BYTES >> 20} MiB, the limit for a layout."
        )
    with parsing(path, "JSON"), validating(path.name):
        return Layout.model_validate_json(path.read_text("utf-8-sig"))


def _read_rows(path: Path, variable: str | None, span: slice) -> Stacked:
    with open_array(path, variable) as stored:
        return Stacked([stored[span]])
