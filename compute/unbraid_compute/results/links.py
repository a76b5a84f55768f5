"""Which links between modalities a result's tests support."""

from typing import Any

from unbraid_compute.results.result import Result

SIGNIFICANCE_LEVEL = 0.05


def list_significant_links(result: Result) -> list[tuple[int, dict[str, Any]]]:
    """The links in which all modalities are shown to take part, each with its index.

    `p_value` alone would let a link between two images vouch for the SNPs of a third modality.
    """
    return [
        (index, link)
        for index, link in enumerate(result.summary["links"])
        if link["p_value_all"] is not None and link["p_value_all"] <= SIGNIFICANCE_LEVEL
    ]
