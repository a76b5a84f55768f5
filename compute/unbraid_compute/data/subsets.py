"""Some of the subjects of a job's inputs, without reading any values."""

from typing import Any

import numpy as np

from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.join import join_rows
from unbraid_compute.data.matrix import Array, Stacked, spans
from unbraid_compute.data.rows import Rows

READ_VALUES = 2**23


class RowSelection:
    """Rows of a matrix in any order. They are read by ranges of bounded size."""

    def __init__(self, values: Array, indices: np.ndarray) -> None:
        self._values, self._indices = Stacked([values]), indices
        self.shape: tuple[int, ...] = (len(indices), values.shape[1])
        self.dtype = values.dtype

    def __getitem__(self, index: slice | tuple[slice, ...]) -> np.ndarray:
        rows, columns, *_ = (*(index if isinstance(index, tuple) else (index,)), slice(None))
        indices, width = self._indices[rows], len(range(self.shape[1])[columns])
        selected = np.empty((len(indices), width), self.dtype)
        for span in spans(self._values.shape[0], max(READ_VALUES // max(width, 1), 1)):
            if (is_inside := (indices >= span.start) & (indices < span.stop)).any():
                inside = indices[is_inside]
                block = self._values[inside.min() : inside.max() + 1, columns]
                selected[is_inside] = block[inside - inside.min()]
        return selected

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


def take_rows(inputs: Inputs, indices: np.ndarray) -> Inputs:
    """`indices` count the rows that all inputs share."""
    join = join_rows({name: dataset.rows for name, dataset in inputs.all.items()})
    ids = join.rows.ids and [join.rows.ids[index] for index in indices]

    def take_dataset(name: str, dataset: Dataset) -> Dataset:
        rows = Rows(kind=dataset.rows.kind, count=len(indices), ids=ids)
        values = Stacked([RowSelection(dataset.values, join.positions[name][indices])])
        return Dataset(values, dataset.layout.model_copy(update={"rows": rows}))

    return Inputs(
        {name: take_dataset(name, dataset) for name, dataset in inputs.data.items()},
        {name: take_dataset(name, dataset) for name, dataset in inputs.extras.items()},
    )
