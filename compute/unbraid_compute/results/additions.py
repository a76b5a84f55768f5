"""Tables and maps that a user adds to a result."""

from typing import Any

import numpy as np
import orjson
import pandas as pd

from unbraid_compute.data.dataset import as_numbers
from unbraid_compute.errors import InvalidInput
from unbraid_compute.results.maps import maps_name
from unbraid_compute.results.result import Result


def add(result: Result, name: str, value: Any) -> None:
    """The provenance lists what was added, since a rerun does not make it."""
    added = result.provenance.get("added", [])
    if not isinstance(name, str) or (name in result and name not in added):
        raise InvalidInput(f"{name!r} cannot be added: choose a name that the job did not use.")
    if isinstance(value, pd.DataFrame):
        frame = value.reset_index() if any(value.index.names) else value
        columns = {str(label): column.tolist() for label, column in frame.items()}
        text = orjson.dumps(columns, lambda cell: None if pd.isna(cell) else str(cell))
        result.arrays.pop(name, None)
        result.table_columns[name] = orjson.loads(text)
    else:
        maps = as_numbers(value, name)
        result.dimensions[name] = _dimensions(result, name, maps)
        result.table_columns.pop(name, None)
        result.arrays[name] = maps
    result.provenance["added"] = list(dict.fromkeys([*added, name]))


def _dimensions(result: Result, name: str, maps: np.ndarray) -> list[str]:
    """Maps called "snp/strong" lie on the columns of "snp/sources"."""
    like = maps_name(result, name.rpartition("/")[0] or None)
    shape, dimensions = result.arrays[like].shape, result.dimensions[like]
    if maps.ndim not in (1, 2) or maps.shape[-1] != shape[-1] or not maps.size:
        raise InvalidInput(
            f"{name} has shape {maps.shape}. Add a pandas frame, or maps x {shape[-1]} columns."
        )
    return dimensions if maps.shape == shape else ["map", dimensions[-1]][-maps.ndim :]
