"""One modality of an ensemble: how far its reruns agree, and their consensus."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.errors import NumericalError
from unbraid_compute.numerics import consensus, matching
from unbraid_compute.numerics.consensus import Clusters
from unbraid_compute.numerics.ensemble_sizes import TILE_BYTES, signs_bytes
from unbraid_compute.plans import overlap
from unbraid_compute.plans.overlap import Overlap, Runs
from unbraid_compute.results.result import Result, Table


@dataclass(frozen=True)
class Trace:
    """What is kept of one rerun's maps."""

    coordinates: np.ndarray
    """The unmixing matrix if there is a basis, and otherwise a sketch of the maps."""
    signs: np.ndarray | None
    """With a basis they are kept only while those of all reruns take little room."""
    columns: int

    @classmethod
    def of(cls, maps: np.ndarray, basis: np.ndarray | None, reruns: int) -> Self:
        if not np.isfinite(maps).all():
            raise NumericalError("The fit gave sources that are not finite.")
        if basis is None:
            return cls(consensus.sketch(maps), matching.signs_of(maps), maps.shape[1])
        columns = basis.shape[1]
        keep = reruns * signs_bytes(len(maps), columns) <= 2 * TILE_BYTES
        return cls(maps, Runs([maps], columns, basis).signs(0) if keep else None, columns)


@dataclass(frozen=True)
class Agreement:
    parts: list[np.ndarray]
    """As in `Runs`. The basis stays with the preparation, which many ensembles may share."""
    clusters: Clusters
    overlap: Overlap

    def add_to(
        self, result: Result, prefix: str, maps: np.ndarray, basis: np.ndarray | None
    ) -> None:
        """A driver: describe the sources of `result`, which were made from the consensus `maps`."""
        sources: Any = result.arrays[f"{prefix}sources"]
        arrays, table = tasks.call("finish", self._describe, maps, basis, sources)
        if basis is not None:
            arrays["rerun_basis"] = basis
        for name, array in arrays.items():
            result.arrays[prefix + name] = array
            result.dimensions[prefix + name] = [
                axis if axis.startswith("rerun") else prefix + axis for axis in DIMENSIONS[name]
            ]
        result.table_columns[f"{prefix}clusters"] = table

    def _describe(
        self, maps: np.ndarray, basis: np.ndarray | None, sources: np.ndarray
    ) -> tuple[dict[str, np.ndarray], Table]:
        """The method may have reordered and flipped the consensus."""
        clusters = self.clusters
        if basis is None:
            similarity = matching.correlations(sources, maps)
        else:  # Such maps are dense, so some of their columns tell them apart.
            some = slice(None, None, max(basis.shape[1] // 16_384, 1))
            similarity = matching.correlations(sources[:, some], maps @ basis[:, some])
        order = matching.assign(np.abs(similarity))
        flips = np.where(similarity[np.arange(len(order)), order] < 0, -1, 1)
        arrays = {
            "stability": clusters.quality[order],
            "dice": self.overlap.matched,
            "rerun_components": clusters.partners[:, order],
            "rerun_correlations": clusters.correlations[:, order] * flips,
            "rerun_signs" if basis is None else "rerun_unmixing": np.stack(self.parts),
        }
        return arrays, {
            "component": list(range(len(order))),
            "quality": clusters.quality[order].tolist(),
            "median_dice": np.median(self.overlap.by_cluster, axis=1)[order].tolist(),
            "share_of_reruns": clusters.share[order].tolist(),
            "members": clusters.size[order].tolist(),
        }


DIMENSIONS = {
    "stability": ["component"],
    "dice": ["match", "rerun_pair"],
    "rerun_components": ["rerun", "component"],
    "rerun_correlations": ["rerun", "component"],
    "rerun_signs": ["rerun", "own_component", "plane", "word"],
    "rerun_unmixing": ["rerun", "own_component", "basis"],
    "rerun_basis": ["basis", "basis_column"],
}


def agree(
    traces: list[Trace], clusters: Clusters, basis: np.ndarray | None, how: matching.Matching
) -> Agreement:
    """A driver: measure Dice between all reruns."""
    coordinates, columns = [trace.coordinates for trace in traces], traces[0].columns
    signs = [trace.signs for trace in traces if trace.signs is not None]
    runs = Runs(signs, columns) if signs else Runs(coordinates, columns, basis)
    measured = overlap.within(runs, clusters.partners, how)
    return Agreement(signs if basis is None else coordinates, clusters, measured)
