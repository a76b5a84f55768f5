"""Between users' fields and the codes 0, 1, ... that kernels work on.

In a coded field (uint8) the number of labels itself stands for a missing pixel.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from unbraid_compute.data.matrix import spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.mrf.families import LABELS
from unbraid_compute.tasks import checkpoint

BAND = 2**18
"""Pixels that are converted at a time."""
ROUNDING = 1e-3
"""How far from a whole number a label may be, as it is after an image header's scaling."""

_CONTINUOUS = "so it is a continuous image and not a field of labels. Segment it with HiddenMRF."


def labels_in(field: np.ndarray) -> list[int]:
    """The distinct labels of a field, in rising order."""
    found: set[int] = set()
    for band in _bands(field):
        checkpoint()
        values = field[band].ravel()
        # numpy sorts 32-bit values with vector instructions, which is faster than its hashing.
        values = np.sort(values.astype(np.promote_types(values.dtype, np.int32), copy=False))
        values = values[np.append(True, values[1:] != values[:-1])]
        values = values[~np.isnan(values)]
        if np.isinf(values).any():
            raise InvalidInput("The field holds infinite values. Mark missing pixels with NaN.")
        if (fractional := values[np.abs(values - np.rint(values)) > ROUNDING]).size:
            raise InvalidInput(f"The field holds values such as {fractional[0]:g}, {_CONTINUOUS}")
        found = set(merge_labels([found, map(int, np.rint(values[: 100 * LABELS]))]))
    return sorted(found)


def merge_labels(sets: Iterable[Iterable[int]]) -> list[int]:
    labels = sorted(set().union(*sets))
    if len(labels) > LABELS:
        raise InvalidInput(f"The field holds more than {LABELS} distinct values, {_CONTINUOUS}")
    return labels


def count_of(labels: int | Sequence[int] | None) -> int | None:
    return len(labels) if isinstance(labels, Sequence) else labels


def choose_labels(found: Sequence[int], wanted: int | Sequence[int] | None) -> list[int]:
    """The label that each code stands for. `wanted` lists them, or says how many there are."""
    if isinstance(wanted, Sequence):
        if unknown := sorted(set(found) - set(wanted)):
            raise InvalidInput(f"labels: the field also holds {unknown}. List them or mask them.")
        return list(wanted)
    if wanted is None and len(found) < 2:
        held = f"only the label {found[0]}" if found else "only missing pixels"
        raise InvalidInput(f"The field holds {held}, but a model needs two labels or more.")
    if wanted is None or wanted == len(found):
        return list(found)
    if all(0 <= label < wanted for label in found):
        return list(range(wanted))
    raise InvalidInput(
        f"labels: the field holds {list(found)}, but the model has {wanted} labels. List the label "
        "of each of theta's rows."
    )


def encode(field: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """The coded field. Every value must be one of `labels`, or NaN."""
    codes = np.empty(field.shape, np.uint8)
    for band in _bands(field):
        checkpoint()
        values = np.rint(field[band]) if field.dtype.kind == "f" else field[band]
        codes[band] = len(labels)
        for code, label in enumerate(labels):
            codes[band] -= (values == label) * np.uint8(len(labels) - code)
    return codes


def decode(codes: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """Whole numbers, or floats with NaN if any pixel is missing."""
    largest = max(map(abs, labels))
    if codes.max() < len(labels):
        dtype = np.promote_types(np.int16, np.min_scalar_type(-largest - 1))
        return np.array(labels, dtype)[codes]
    return np.array([*labels, np.nan], np.float32 if largest < 2**24 else float)[codes]


def _bands(field: np.ndarray) -> list[slice]:
    return spans(len(field), max(1, BAND // field.shape[1]))
