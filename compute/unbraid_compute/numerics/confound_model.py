"""Confound coefficients that were fitted on some subjects, and apply unchanged to new ones."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.listing import listed
from unbraid_compute.data.matrix import Array, spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.gram import read_width
from unbraid_compute.numerics.nuisance import Detrend, confound_positions, read_columns, trends
from unbraid_compute.tasks import checkpoint


@dataclass(frozen=True)
class ConfoundModel:
    """data = column means + (terms - their means) @ coefficients + the rest."""

    terms: dict[str, list[Any]]
    """A table: `confound`, its `level` if it is categorical, and the term's `mean`."""
    coefficients: np.ndarray
    """(terms x columns)"""

    @classmethod
    def fit(cls, values: Array, inputs: Inputs, detrend: Detrend) -> Self:
        """`values` are those of the job's dataset, after any smoothing."""
        table, positions = inputs.extras["confounds"], confound_positions(inputs)
        columns = _decode_columns(table, positions)
        keys = [
            (name, level)
            for name, column in columns.items()
            for level in (np.unique(column).tolist() if column.dtype.kind == "U" else [None])
        ]
        design = _build_design(columns, keys)
        means = design.mean(axis=0)
        design = (design - means) * (np.ptp(design, axis=0) > 0)
        norms = np.linalg.norm(design, axis=0)
        norms[norms == 0] = 1
        trend = trends(inputs.only.rows, detrend)
        inverse = np.linalg.pinv((design - trend @ (trend.T @ design)) / norms, rtol=1e-7)
        inverse /= norms[:, None]
        coefficients = np.empty((len(keys), values.shape[1]))
        for span in spans(values.shape[1], max(read_width(values) // 2, 1)):
            checkpoint()
            coefficients[:, span] = inverse @ values[:, span]
        names, levels = map(list, zip(*keys, strict=True))
        return cls({"confound": names, "level": levels, "mean": means.tolist()}, coefficients)

    def code_rows(self, inputs: Inputs) -> np.ndarray:
        """(new rows x terms): the terms less their fitted means. Confounds are matched by name."""
        table, positions = inputs.extras["confounds"], confound_positions(inputs)
        keys = list(zip(self.terms["confound"], self.terms["level"], strict=True))
        names = list(dict.fromkeys(self.terms["confound"]))
        columns = _decode_columns(table, positions, names)
        if len(names) == table.columns.count == 1 and not getattr(table.columns, "names", None):
            columns = dict(zip(names, _decode_columns(table, positions).values(), strict=True))
        if missing := [name for name in names if name not in columns]:
            raise InvalidInput(
                f"confounds: the table of the new rows lacks {listed(missing)}. Give it the "
                "columns that the fit had, under the same names."
            )
        for name, column in columns.items():
            _check_levels(name, column, [level for key, level in keys if key == name])
        return _build_design(columns, keys) - self.terms["mean"]


def _decode_columns(
    table: Dataset, positions: np.ndarray, names: list[str] | None = None
) -> dict[str, np.ndarray]:
    """Categorical columns as text, since another table may give the same levels other codes."""
    levels = getattr(table.columns, "levels", {})
    return {
        name: np.array(levels[name])[column.astype(int)] if name in levels else column
        for name, column in read_columns(table, positions, "confounds", names).items()
    }


def _build_design(columns: dict[str, np.ndarray], keys: list[tuple[str, str | None]]) -> np.ndarray:
    terms = [columns[name] if level is None else columns[name] == level for name, level in keys]
    return np.column_stack(terms).astype(float)


def _check_levels(name: str, column: np.ndarray, fitted_levels: list[Any]) -> None:
    was_categorical = fitted_levels != [None]
    if was_categorical != (column.dtype.kind == "U"):
        kind = "categorical" if was_categorical else "numeric"
        raise InvalidInput(
            f"confounds: column {name} was {kind} in the fit, but is not for the new rows. Read "
            "both tables with the same `categorical`."
        )
    if was_categorical and (unknown := sorted(set(column.tolist()) - set(fitted_levels))):
        raise InvalidInput(
            f"confounds: column {name} has the level {unknown[0]!r}, for which the fit has no "
            f"coefficient. Its levels were: {listed(fitted_levels, 40)}."
        )
