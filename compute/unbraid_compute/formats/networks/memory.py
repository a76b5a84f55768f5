"""Networks that are in memory already."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unbraid_compute.data.dataset import Dataset, as_numbers
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.networks.batch import Batch, mended
from unbraid_compute.formats.networks.shapes import Labelled, interpret
from unbraid_compute.formats.networks.study import as_dataset
from unbraid_compute.sources.connectivity import NetworkOptions
from unbraid_compute.sources.memory import is_frame
from unbraid_compute.sources.table import table


def networks_in_memory(data: Any, options: NetworkOptions, atlas: Path | None) -> Dataset:
    if isinstance(data, Mapping):
        batches = [
            replace(_batch(own, f"Subject {key}", options, False), ids=[str(key)])
            for key, own in data.items()
        ]
    elif isinstance(data, list | tuple):
        batches = [_batch(own, f"Entry {i}", options, False) for i, own in enumerate(data)]
    else:
        batches = [_batch(data, "The array", options, True)]
    if not batches:
        raise InvalidInput("There are no networks: the list is empty.")
    return as_dataset(batches, options, atlas).load()


def _batch(data: Any, name: str, options: NetworkOptions, alone: bool) -> Batch:
    if is_frame(data):
        frame = table(data)
        assert isinstance(frame, Dataset)
        names, levels = getattr(frame.columns, "names", None), getattr(frame.columns, "levels", {})
        kept = [index for index in range(frame.shape[1]) if not names or names[index] not in levels]
        columns = names and [names[index] for index in kept]
        given = Labelled(name, np.asarray(frame.values)[:, kept], frame.rows.ids, columns)
    else:
        given = Labelled(name, as_numbers(data, name))
    return mended(interpret(given, options, alone), options)
