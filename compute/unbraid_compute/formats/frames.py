"""A pandas frame as a table, so that it follows the same rules as a file."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.numerals import TEXT, Numbers, parse_numbers
from unbraid_compute.formats.tables import Table
from unbraid_compute.formats.tabulate import tabulate
from unbraid_compute.sources.table import TableOptions


def frame_dataset(data: Any, options: TableOptions) -> Dataset:
    """An index that is named, or is text, holds the IDs."""
    frame = data.to_frame() if isinstance(data, pd.Series) else data
    if frame.empty:
        raise InvalidInput("The frame is empty.")
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise InvalidInput("The frame has an index of several levels. Give it one level.")
    if options.transpose:
        labelled = _only_counts(frame.index) and frame.dtypes.iloc[0].kind == "O"
        frame = (frame.set_index(frame.columns[0]) if labelled else frame).T.infer_objects()
    names = [str(name) for name in frame.columns]
    declared = [n for n, kind in zip(names, frame.dtypes, strict=True) if kind == "category"]
    options = options.model_copy(
        update={"categorical": [*options.categorical, *declared], "transpose": False}
    )
    singles = all(kind == np.float32 for kind in frame.dtypes)
    if _only_counts(frame.index) or _is_time(frame.index):
        bare = _only_counts(frame.columns) and not declared
        dataset = tabulate(_table(frame, None if bare else names), options)
    else:
        label = "" if frame.index.name is None else str(frame.index.name)
        table = _table(frame.reset_index(allow_duplicates=True), [label, *names])
        dataset = tabulate(table, options, 0 if label else None)
    return replace(dataset, values=np.asarray(dataset.values, np.float32)) if singles else dataset


def _only_counts(index: pd.Index) -> bool:
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def _is_time(index: pd.Index) -> bool:
    kind = index.dtype.kind
    return kind in "mM" or (kind == "f" and bool((index.to_numpy() % 1).any()))


def _table(frame: pd.DataFrame, names: list[str] | None) -> Table:
    """Columns of numbers are taken as they are; only long integers, being IDs, also get text."""
    numeric = np.array([kind.kind in "iufb" for kind in frame.dtypes])
    values, words = np.full(frame.shape, np.nan), np.zeros(frame.shape, bool)
    values[:, numeric] = frame.loc[:, numeric].to_numpy(np.float64, na_value=np.nan)
    cells = np.zeros(frame.shape, TEXT)
    for column in np.flatnonzero(~numeric | (np.abs(values) >= 2**53).any(axis=0)):
        cells[:, column] = ["" if pd.isna(c) else str(c).strip() for c in frame.iloc[:, column]]
    text = np.flatnonzero(~numeric).tolist()
    parsed = parse_numbers(cells[:, text])
    values[:, text], words[:, text] = parsed.values, parsed.words
    given = Numbers(values, words, {text[index]: row for index, row in parsed.unclear.items()})
    return Table("The frame", names, cells, range(1, len(frame) + 1), [], given)
