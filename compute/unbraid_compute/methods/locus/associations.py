"""Tests of each source's loadings against the job's covariates."""

from dataclasses import dataclass

import numpy as np

from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Inputs, Layout
from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.locus.inputs import Covariates
from unbraid_compute.numerics.nuisance import confound_positions, orthonormal, read_columns
from unbraid_compute.results.result import DATA, Result, Table


@dataclass(frozen=True)
class Design:
    subjects: np.ndarray
    """The rows of the data that have every covariate."""
    table: Dataset
    """Their covariates and confounds."""
    confounds: list[str]
    """The columns of `table` that are adjusted for and not tested."""
    notes: list[str]

    def test(self, loadings: np.ndarray) -> Table:
        """What `Result.test` gives, with the smallest p first."""
        own = Result(
            {"loadings": loadings[self.subjects]},
            summary={},
            dimensions={"loadings": ["row", "component"]},
            layouts={DATA: self.table.layout},
        )
        tests = own.test(self.table, adjust=self.confounds).sort_values("p", kind="stable")
        return tests.astype(object).where(tests.notna(), None).to_dict("list")


def design_of(covariates: Covariates, inputs: Inputs) -> Design:
    """Covariates that cannot be tested are refused here, before the fit."""
    join, names = covariates.join, list(covariates.columns)
    values = np.asarray(inputs.extras["covariates"].values, float)[join.positions["covariates"]]
    values = values[:, list(covariates.columns.values())]
    if not (complete := np.isfinite(values).all(axis=1)).any():
        raise InvalidInput("covariates: no subject has them all. Leave out those with most gaps.")
    notes = [
        f"Not in the tests of loadings, being only in the {name}: {listed(ids, 20)}."
        for name, ids in join.unmatched.items()
    ]
    if not complete.all():
        notes.append(f"Not in the tests for lack of a covariate: {np.sum(~complete)} subjects.")
    if covariates.removed:
        notes.append(f"Adjusted for and not tested, being confounds: {listed(covariates.removed)}.")
    subjects = join.positions["data"][complete]
    confounds, levels = _select_confounds(inputs, subjects)
    levels |= {name: covariates.levels[name] for name in names if name in covariates.levels}
    values = np.column_stack([values[complete], *confounds.values()])
    columns = Variables(count=values.shape[1], names=[*names, *confounds], levels=levels)
    table = Dataset(values, Layout(rows=Rows(count=len(subjects)), columns=columns))
    design = Design(subjects, table, list(confounds), notes)
    try:
        design.test(np.zeros((design.subjects.max() + 1, 1)))
    except InvalidInput as error:
        raise InvalidInput(f"covariates: {error}") from None
    return design


def _select_confounds(
    inputs: Inputs, subjects: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """The confounds of these subjects and their levels, less what earlier confounds determine.

    A test refuses redundant terms. So of sites that are nested in scanners, some become indicators.
    """
    if (table := inputs.extras.get("confounds")) is None:
        return {}, {}
    levels: dict[str, list[str]] = getattr(table.columns, "levels", {})
    prefix = "" if getattr(table.columns, "names", None) else "confound_"
    positions = confound_positions(inputs)[subjects]
    design = [np.ones(len(subjects))]
    selected: dict[str, np.ndarray] = {}
    for name, column in read_columns(table, positions, "confounds").items():
        terms = {prefix + name: column}
        if name in levels:
            codes = np.unique(column).astype(int)[1:]
            terms = {f"{name}={levels[name][code]}": column == code for code in codes}
        independent = {}
        for label, term in terms.items():
            centred = (term - term.mean()) * (term.min() != term.max())
            if orthonormal(np.column_stack([*design, centred])).shape[1] > len(design):
                design.append(centred)
                independent[label] = term
        is_whole = independent and len(independent) == len(terms)
        selected |= {prefix + name: column} if is_whole else independent
    return selected, {name: levels[name] for name in selected if name in levels}
