"""The ancestry components and the influential subjects, as parts of a result."""

import numpy as np

from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows
from unbraid_compute.methods.parallel_ica.preparation import Prepared
from unbraid_compute.methods.parallel_ica.spec import MIN_ANCESTRY_SNPS
from unbraid_compute.results.result import Result, Table

MAX_INFLUENTIAL_WEIGHT = 0.5
DOMINANT_SHARE = 0.5
"""A subject with more of a component's variance than this dominates the component."""


def add_ancestry(result: Result, prepared: Prepared, is_panel_unadjusted: bool) -> None:
    if is_panel_unadjusted:
        result.summary["notes"].append(
            f"Ancestry was not estimated, since that takes at least {MIN_ANCESTRY_SNPS:,} SNPs. "
            "Unless the covariates include it, a link with the genotypes may be due to ancestry."
        )
    if (ancestry := prepared.ancestry) is None:
        return
    result.summary["ancestry"] = {
        "modality": prepared.ancestry_modality,
        "components": len(ancestry.eigenvalues),
        "snps": ancestry.snp_count,
    }
    result.table_columns["ancestry_spectrum"] = {
        "component": list(range(len(ancestry.spectrum))),
        "eigenvalue": ancestry.spectrum.tolist(),
        "adjusted_for": np.isin(ancestry.spectrum, ancestry.eigenvalues).tolist(),
    }
    if ancestry.components.size:
        result.arrays["ancestry"] = ancestry.components
        result.dimensions["ancestry"] = [f"{prepared.ancestry_modality}/row", "ancestry_component"]


def add_influential_subjects(result: Result, prepared: Prepared, rows: Rows) -> None:
    """Each modality's weights, a table of the subjects with low ones, and notes that name them."""
    labels = rows.ids or [f"row {index}" for index in range(rows.count)]
    columns = ("subject", "modality", "weight", "component", "variance_share")
    table: Table = {column: [] for column in columns}
    for name, weighted in prepared.weighted.items():
        weights = result.arrays[f"{name}/subject_weights"] = weighted.weights
        result.dimensions[f"{name}/subject_weights"] = [f"{name}/row"]
        squares = result[f"{name}/loadings"] ** 2
        shares = squares / squares.sum(axis=0)
        indices = np.argsort(weights, kind="stable")[: np.sum(weights < MAX_INFLUENTIAL_WEIGHT)]
        table["subject"] += [labels[index] for index in indices]
        table["modality"] += [name] * len(indices)
        table["weight"] += weights[indices].tolist()
        table["component"] += shares[indices].argmax(axis=1).tolist()
        table["variance_share"] += shares[indices].max(axis=1).tolist()
        if dominant := [labels[i] for i in indices if shares[i].max() > DOMINANT_SHARE]:
            result.summary["notes"].append(
                f"{name}: most of a component's variance comes from one subject: "
                f"{listed(dominant)}. Such subjects are downweighted in the links, but still shape "
                "the sources. Check their data, and consider excluding them."
            )
    result.table_columns["influential_subjects"] = table
