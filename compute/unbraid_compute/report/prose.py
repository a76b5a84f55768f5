"""A result's provenance and values in words."""

import json
from collections.abc import Iterator
from typing import Any

from unbraid_compute.data.listing import listed
from unbraid_compute.plans.report import VARIED
from unbraid_compute.plans.settings import Reruns
from unbraid_compute.results.result import DATA, Result

ROW_NOUNS = {
    "subjects": "subjects",
    "time": "time points",
    "measures": "measures",
    "tensor": "tensor entries",
}
CLUSTERING = "Himberg, Hyvärinen and Esposito (2004), NeuroImage 22, 1214-1222."
DICE = "Keeratimahat and Nichols (2022), Biometrics 78(3), 1113-1117, doi:10.1111/biom.13591."
LONGEST_LIST = 24


def methods_paragraph(result: Result) -> str:
    """What a paper needs to say for the analysis to be repeated."""
    provenance, title = result.provenance, result.spec.title
    versions = dict(provenance["versions"])
    inputs = "; ".join(_inputs(result))
    unused = {"method", *result.spec.list_unused_fields(result.layouts, result.summary)}
    settings = {name: value for name, value in provenance["spec"].items() if name not in unused}
    sentences = [
        f"{title} was run with unbraid {versions.pop('unbraid')}{inputs and f' on {inputs}'}.",
        *provenance.get("steps", []),
        *_grid(result),
        f"The {'chosen ' * bool(provenance.get('grid'))}settings were {_settings(settings)}.",
        *_reruns(result),
        f"The random seed was {provenance['seed']}.",
        _outcome(result.summary),
        f"The software was {', '.join(f'{name} {number}' for name, number in versions.items())}.",
    ]
    return " ".join(filter(None, sentences))


def citations(result: Result) -> list[str]:
    return [*result.spec.citations, *[CLUSTERING, DICE] * _is_consensus(result)]


def cell(value: Any) -> str:
    """A JSON value for people. The saved files have all digits and all entries."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, dict):
        return listed([f"{words(k)}: {_inner(inner)}" for k, inner in value.items()], LONGEST_LIST)
    if isinstance(value, list):
        return listed([*map(_inner, value)], LONGEST_LIST) or "none"
    return "" if value is None else str(value)


def summary_cells(result: Result) -> dict[str, str]:
    """The figures that can be taken in at a glance. Tables show those with more structure."""

    def is_flat(value: Any) -> bool:
        inner = value.values() if isinstance(value, dict) else value
        return bool(value) and not any(isinstance(entry, list | dict) for entry in inner)

    return {
        words(name): cell(value)
        for name, value in result.summary.items()
        if name != "notes"
        and (is_flat(value) if isinstance(value, list | dict) else value is not None)
    }


def words(name: Any) -> str:
    return str(name).replace("_", " ")


def _inner(value: Any) -> str:
    return f"({cell(value)})" if isinstance(value, list | dict) else cell(value) or "none"


def _inputs(result: Result) -> Iterator[str]:
    for name, identity in result.provenance["inputs"].items():
        rows, columns = identity["shape"]
        layout, height = result.layouts.get(name), f"{rows:,} rows"
        if layout and layout.rows.count == rows:
            height = f"{rows:,} {ROW_NOUNS.get(layout.rows.kind, 'rows')}"
            height += f" in {len(layout.rows.runs)} runs" * (len(layout.rows.runs) > 1)
        if layout and layout.columns.count == columns:
            size = layout.columns.size_in_words(height)
        else:
            size = f"{height} \N{MULTIPLICATION SIGN} {columns:,} columns"
        yield size if name == DATA else f"{name} ({size})"


def _grid(result: Result) -> Iterator[str]:
    if grid := result.provenance.get("grid"):
        figure = result.summary.get("ranked_by")
        ranking = f", ranked by {words(figure)}" if figure else ""
        yield f"A grid search tried every combination of {_settings(grid['values'])}{ranking}."


def _reruns(result: Result) -> Iterator[str]:
    if reruns := result.provenance.get("reruns"):
        varied = VARIED[reruns["vary"]]
        yield f"The fit was run {reruns['count']} times; reruns differed in {varied}."
        stability = f"stability was measured as signed Dice after {reruns['matching']} matching."
        if Reruns.model_validate(reruns).varies_subjects:
            yield f"The reported components are those of all subjects, and {stability}"
        elif _is_consensus(result):
            clustered = "Their components were clustered by absolute correlation into a consensus"
            yield f"{clustered}, and {stability}"


def _is_consensus(result: Result) -> bool:
    return any(name.rpartition("/")[2] == "rerun_components" for name in result.arrays)


def _settings(settings: dict[str, Any]) -> str:
    texts = {
        name: json.dumps(value, ensure_ascii=False)
        for name, value in settings.items()
        if value is not None
    }
    return ", ".join(
        f"{name} = {text}" if len(text) <= 200 else f"{name} as in the provenance"
        for name, text in texts.items()
    )


def _outcome(summary: dict[str, Any]) -> str:
    if stopped := summary.get("reruns_not_converged", 0) + summary.get("reruns_failed", 0):
        return f"Of the reruns, {stopped} failed or did not converge."
    if not summary["converged"]:
        return "The fit did not converge."
    if "reruns" in summary:
        return "All reruns converged."
    steps = summary.get("iterations")
    return f"The fit converged in {steps:,} iteration{'s' * (steps > 1)}." if steps else ""
