"""Trends and confounds to remove from every column."""

from typing import Literal

import numpy as np

from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.join import join_rows
from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput

Degree = Literal[0, 1, 2, 3]
Detrend = Literal["none", Degree]


def trend_size(rows: Rows, degree: Detrend) -> int:
    """The dimensions that detrending takes from the rows."""
    if degree == "none":
        return 0
    return sum(min(degree + 1, span.stop - span.start) for span in rows.spans())


def trends(rows: Rows, degree: Detrend) -> np.ndarray:
    """Orthonormal polynomials within each run (rows x terms)."""
    basis, used = np.zeros((rows.count, trend_size(rows, degree))), 0
    for span in rows.spans() if degree != "none" else []:
        assert degree != "none"
        time = np.linspace(-1, 1, span.stop - span.start)
        own = np.linalg.qr(np.polynomial.legendre.legvander(time, degree))[0]
        basis[span, used : used + own.shape[1]] = own
        used += own.shape[1]
    return basis


def read_columns(
    table: Dataset, positions: np.ndarray, role: str, names: list[str] | None = None
) -> dict[str, np.ndarray]:
    """Some rows of a table's columns, or of those among `names`. A missing value is refused."""
    values = np.asarray(table.values, np.float64)[positions]
    labels = getattr(table.columns, "names", None) or [str(i) for i in range(values.shape[1])]
    columns: dict[str, np.ndarray] = {}
    for name, column in zip(labels, values.T, strict=True):
        if names is not None and name not in names:
            continue
        if not np.isfinite(column).all():
            row = positions[np.flatnonzero(~np.isfinite(column))[0]]
            where = table.rows.ids[row] if table.rows.ids else f"row {row}"
            raise InvalidInput(f"{role}: column {name} has no value for {where}. Fill it in.")
        columns[name if name not in columns else f"{name}#{len(columns)}"] = column
    return columns


def regressors(table: Dataset, positions: np.ndarray, role: str) -> np.ndarray:
    """A constant and some rows of a table, with an indicator per level of each category."""
    levels = table.columns.levels if isinstance(table.columns, Variables) else {}
    design = [np.ones(len(positions))]
    for name, column in read_columns(table, positions, role).items():
        if name in levels:
            design += [column == level for level in np.unique(column)[1:]]
        elif np.ptp(column) > 0:
            design.append(column - column.mean())
    return np.column_stack(design)


def describe_confounds(table: Dataset, role: str) -> str:
    """Such as "the confounds age (numeric), site (categorical, 3 levels)"."""
    if names := getattr(table.columns, "names", None):
        levels = getattr(table.columns, "levels", {})
        numeric = [name for name in names if name not in levels]
        terms = [f"{listed(numeric, 200)} (numeric)"] * bool(numeric)
        terms += [f"{name} (categorical, {len(own)} levels)" for name, own in levels.items()]
        return f"the {role} {', '.join(terms)}"
    return f"{table.columns.count} unnamed {role}"


def orthonormal(design: np.ndarray) -> np.ndarray:
    """A basis (rows x rank) of the columns of `design`, whatever their units."""
    if not design.size:
        return design
    norms = np.linalg.norm(design, axis=0)
    vectors, values, _ = np.linalg.svd(design / np.where(norms, norms, 1), full_matrices=False)
    return np.ascontiguousarray(vectors[:, values > 1e-7 * values[0]])


def check_runs(data: Rows, confounds: Rows) -> None:
    """Confounds of time series pair by row, so a table per run must have that run's length."""
    if len(confounds.runs) == len(data.runs):
        for run, table in zip(data.runs, confounds.runs, strict=True):
            if run.length != table.length:
                raise InvalidInput(
                    f"confounds: {table.name} has {table.length} rows, but {run.name} has "
                    f"{run.length} volumes. Give the tables in the order of the runs."
                )
    if confounds.count != data.count:
        raise InvalidInput(
            f"confounds: there are {confounds.count} rows for {data.count} volumes. "
            "Give one table per run, or one with a row per volume of all runs."
        )


def confound_positions(inputs: Inputs) -> np.ndarray:
    """The row of the confounds that belongs to each row of the data."""
    if inputs.only.rows.kind == "time":
        check_runs(inputs.only.rows, inputs.extras["confounds"].rows)
    join = join_rows({"data": inputs.only.rows, "confounds": inputs.extras["confounds"].rows})
    if missing := join.unmatched.get("data"):
        raise InvalidInput(f"confounds: there is no row for {', '.join(missing[:10])}.")
    return join.positions["confounds"]


def nuisance_basis(inputs: Inputs, degree: Detrend) -> np.ndarray:
    """An orthonormal basis (rows x terms) of the trends and confounds of a job's one dataset."""
    basis = trends(inputs.only.rows, degree)
    if "confounds" not in inputs.extras:
        return basis
    given = regressors(inputs.extras["confounds"], confound_positions(inputs), "confounds")
    return extended(basis, given)


def extended(basis: np.ndarray, design: np.ndarray) -> np.ndarray:
    """An orthonormal basis, and after it what the columns of `design` add to it."""
    added = orthonormal(design)
    vectors, values, _ = np.linalg.svd(added - basis @ (basis.T @ added), full_matrices=False)
    added = vectors[:, values > 1e-7]
    return np.hstack([basis, added - basis @ (basis.T @ added)])
