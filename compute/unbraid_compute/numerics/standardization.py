"""Scaling of named variables, whose units may differ."""

import numpy as np

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.matrix import Array, Stacked


def has_named_variables(columns: Columns) -> bool:
    return isinstance(columns, Variables) and columns.names is not None


def standardize_columns(
    values: Array, rows: np.ndarray | slice = slice(None)
) -> tuple[Stacked, np.ndarray]:
    """`values` over their columns' standard deviations within `rows`, and these divisors.

    A column that is constant or not finite has a divisor of 1.
    """
    matrix = np.asarray(values, float)
    kept = matrix[rows]
    with np.errstate(invalid="ignore"):
        deviations = kept.std(axis=0, ddof=1)
        scales = np.where(deviations > 1e-12 * np.abs(kept).max(axis=0), deviations, 1.0)
    return Stacked([matrix / scales]), scales
