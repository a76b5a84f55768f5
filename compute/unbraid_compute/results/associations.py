"""Subject loadings against groups and covariates."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.join import join_rows
from unbraid_compute.data.listing import listed
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.linear_model import term_tests
from unbraid_compute.results.maps import is_axis
from unbraid_compute.results.result import Result
from unbraid_compute.sources.reading import as_dataset

Names = str | Sequence[str]
REGRESSED_OUT = (
    "terms: the job regressed {} out of the data, so the loadings cannot show its effect. Run the "
    "job without it among the confounds, or name it in adjust."
)


@dataclass(frozen=True)
class _Covariate:
    name: str
    values: np.ndarray
    levels: list[str] | None
    """The groups that its values stand for, if it is categorical."""

    def coded(self, rows: np.ndarray) -> tuple[np.ndarray, str]:
        """Its columns in the model for these rows, and in words what they measure."""
        values = self.values[rows]
        present = np.unique(values)
        if len(present) < 2:
            raise InvalidInput(f"{self.name} is the same for all subjects tested. Leave it out.")
        if self.levels is None:
            return values[:, None], "slope"
        names = [self.levels[int(code)] for code in present]
        effect = f"{names[1]} - {names[0]}" if len(names) == 2 else f"{len(names)} groups"
        return values[:, None] == present[1:], effect

    def describe_coding(self, rows: np.ndarray) -> str:
        if self.levels is None:
            return f"{self.name} (numeric)"
        return f"{self.name} (categorical, {len(np.unique(self.values[rows]))} levels)"


def associations(
    result: Result,
    covariates: Any,
    terms: Names | None,
    adjust: Names,
    of: str | None,
    fdr: float,
) -> pd.DataFrame:
    if not 0 < fdr < 1:
        raise InvalidInput(f"fdr: the rate must lie between 0 and 1, not {fdr}.")
    arrays, table = _loadings_names(result, of), as_dataset(covariates).load()
    known = _covariates(table)
    nuisance = _chosen("adjust", adjust, list(known))
    removed = [name for name in result.provenance.get("regressed_out", []) if name in known]
    nuisance += removed
    tested = [name for name in known if name not in nuisance]
    tested = tested if terms is None else _chosen("terms", terms, list(known))
    if not tested:
        raise InvalidInput("terms: no column is left to test.")
    if refused := [name for name in tested if name in removed]:
        raise InvalidInput(REGRESSED_OUT.format(refused[0]))
    model = [known[name] for name in dict.fromkeys([*tested, *nuisance])]

    frames = []
    left_out: dict[str, None] = {}
    for name in arrays:
        own, theirs, absent = _pair(result, name, table, model)
        left_out |= dict.fromkeys(absent)
        loadings = result[name].reshape(len(result[name]), -1)[own]
        for frame in _tests(loadings, model, theirs, tested):
            if "/" in name:
                frame.insert(0, "modality", name.rpartition("/")[0])
            frames.append(frame)
    tests = pd.concat(frames, ignore_index=True)
    tests["q"] = false_discovery_control(tests["p"].to_numpy())
    tests["significant"] = tests["q"] <= fdr
    tests["model"] = tests.pop("model")
    tests.attrs["left_out"] = list(left_out)
    if left_out:
        message = (
            f"{len(left_out)} subjects lack covariates and were left out: {listed([*left_out])}"
        )
        warnings.warn(message, stacklevel=3)
    return tests


def _loadings_names(result: Result, of: str | None) -> list[str]:
    """Time points and measures are not independent samples, so they are never tested."""
    per_subject = [
        name
        for name, axes in result.dimensions.items()
        if name in result.arrays
        and len(axes) in (1, 2)
        and is_axis(axes[0], "row")
        and result.layout_of(axes[0]).rows.kind in ("subjects", "plain")
    ]
    if of:
        names = [name for name in (of, f"{of}/loadings") if name in per_subject][:1]
    else:
        usual = {"loadings", *(f"{modality}/loadings" for modality in result.layouts)}
        names = [name for name in per_subject if name in usual]
    if names:
        return names
    if per_subject:
        raise InvalidInput(f"of: name one of these arrays to test: {listed(per_subject, 20)}.")
    raise InvalidInput(
        "This result has no loadings per subject. Those of time points or measures are not "
        "independent samples, and cannot be tested in this way."
    )


def _covariates(table: Dataset) -> dict[str, _Covariate]:
    names = getattr(table.columns, "names", None)
    names = names or [f"column_{index}" for index in range(table.columns.count)]
    levels = getattr(table.columns, "levels", {})
    return {
        name: _Covariate(name, values, levels.get(name))
        for name, values in zip(names, np.asarray(table.values).T, strict=True)
    }


def _chosen(parameter: str, names: Names, known: list[str]) -> list[str]:
    chosen = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in chosen:
        if name not in known:
            raise InvalidInput(
                f"{parameter}: the covariates have no column {name!r}. "
                f"They have: {listed(known, 30)}."
            )
    return chosen


def _pair(
    result: Result, name: str, table: Dataset, model: list[_Covariate]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The rows of the loadings and of the table for each complete subject, and who is not one."""
    rows = result.layout_of(result.dimensions[name][0]).rows
    join = join_rows({name: rows, "covariates": table.rows})
    own, theirs = join.positions[name], join.positions["covariates"]
    known = np.isfinite([covariate.values[theirs] for covariate in model])
    complete = known.all(axis=0)
    if not complete.any():
        emptiest = model[known.sum(axis=1).argmin()].name
        raise InvalidInput(f"No subject has every covariate; {emptiest} is missing most often.")
    ids = rows.ids or [f"row {index}" for index in range(rows.count)]
    absent = np.delete(np.array(ids, object), own[complete]).tolist()
    return own[complete], theirs[complete], absent


def _tests(
    loadings: np.ndarray, model: list[_Covariate], rows: np.ndarray, tested: list[str]
) -> Iterator[pd.DataFrame]:
    coded = {covariate.name: covariate.coded(rows) for covariate in model}
    tests = term_tests(loadings, {name: columns for name, (columns, _) in coded.items()})
    for name in tested:
        test = tests[name]
        _refuse_orthogonal(name, coded[name][0], loadings)
        yield pd.DataFrame(
            {
                "component": range(loadings.shape[1]),
                "term": name,
                "effect": coded[name][1],
                "subjects": len(loadings),
                "estimate": test.estimate,
                "standard_error": test.standard_error,
                "t": test.estimate / test.standard_error,
                "f": test.f,
                "df": test.df,
                "residual_df": test.residual_df,
                "partial_eta_squared": test.partial_eta_squared,
                "p": test.p,
                "model": " + ".join(covariate.describe_coding(rows) for covariate in model),
            }
        )


def _refuse_orthogonal(name: str, columns: np.ndarray, loadings: np.ndarray) -> None:
    """Detects a removed confound that had another name, or none."""
    design, centred = (x - x.mean(axis=0) for x in (columns.astype(float), loadings.astype(float)))
    bounds = np.outer(np.linalg.norm(design, axis=0), np.linalg.norm(centred, axis=0))
    if np.ptp(loadings, axis=0).any() and (np.abs(design.T @ centred) <= 1e-6 * bounds).all():
        raise InvalidInput(REGRESSED_OUT.format(name))
