"""Preprocessing in words and tables, for results and their methods paragraph."""

from typing import Any

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows
from unbraid_compute.numerics.nuisance import describe_confounds
from unbraid_compute.numerics.series.settings import Preprocessing


def describe_preprocessing(
    steps: Preprocessing, rows: Rows, confounds: Dataset | None, summary: dict[str, Any]
) -> list[str]:
    """A sentence for each step that changed the values, in the order of the steps."""
    sentences = []
    if steps.smoothing_fwhm:
        sentences.append(
            "Each volume was smoothed within the mask by a Gaussian kernel of "
            f"{steps.smoothing_fwhm:g} mm FWHM."
        )
    if dummy_count := summary.get("dummy_volumes"):
        detected = ", detected as non-steady-state," * (steps.dummy_volumes == "auto")
        sentences.append(f"Leading volumes ({dummy_count:,} in all){detected} got no weight.")
    if terms := _list_removed_terms(steps, rows, confounds):
        separator = "; " if len(terms) > 2 else " "
        joined = separator.join([*terms[:-1], "and " * (len(terms) > 1) + terms[-1]])
        per_run = ", run by run" * (len(rows.runs) > 1)
        sentences.append(f"One projection removed from each column{per_run}: {joined}.")
    if steps.scale_voxels:
        sentences.append(
            "To choose the principal time courses, each column was divided by the larger of its "
            "standard deviation and the median one. The maps were divided only by the "
            "corresponding ratio of the residual noise."
        )
    return sentences


def _list_removed_terms(steps: Preprocessing, rows: Rows, confounds: Dataset | None) -> list[str]:
    terms: list[str] = []
    if steps.detrend != "none":
        trends = ["", "a linear trend", "a quadratic trend", "a cubic trend"]
        terms += filter(None, ["its mean", trends[steps.detrend]])
    bands = [
        f"{relation} {cutoff:.3g} Hz"
        for relation, cutoff in [("up to", steps.high_pass), ("above", steps.low_pass)]
        if cutoff
    ]
    if bands:
        intervals = [f"{time:g}" for time in rows.list_intervals()]
        terms.append(
            f"discrete cosines {' and '.join(bands)} (repetition time {listed(intervals)} s)"
        )
    if confounds:
        terms.append(describe_confounds(confounds, "confounds"))
    return terms


def build_run_table(rows: Rows, dummy_counts: list[int]) -> dict[str, list[Any]]:
    return {
        "run": [run.name for run in rows.runs],
        "volumes": [run.length for run in rows.runs],
        "dummy_volumes": dummy_counts,
        "repetition_time": [run.interval for run in rows.runs],
    }


def summarize_dummy_volumes(rows: Rows, dummy_counts: list[int]) -> dict[str, Any]:
    """The entries `dummy_volumes` and `notes` of a summary."""
    pairs = zip(rows.runs, dummy_counts, strict=True)
    affected = [f"{count} of {run.name}" for run, count in pairs if count]
    note = f"Leading volumes got no weight, and their loadings are 0: {listed(affected)}."
    return {"dummy_volumes": sum(dummy_counts), "notes": [note] if affected else []}


def describe_joining(rows: Rows, confounds: Dataset | None) -> list[str]:
    """How several runs became one matrix, for the methods that decompose them together."""
    if rows.kind != "time" or len(rows.runs) == 1:
        return []
    shared = " Each confound had one coefficient for all runs." if confounds else ""
    return [
        f"The runs were scaled to the same median standard deviation and joined in time.{shared}"
    ]
