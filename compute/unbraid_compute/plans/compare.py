"""How far two results, or two ensembles, agree."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics import matching as pairing
from unbraid_compute.plans import overlap
from unbraid_compute.plans.overlap import Runs
from unbraid_compute.results.result import DATA, Result, Table
from unbraid_compute.threads import on_threads

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Comparison:
    """`comparison["dice"]` is an array and `comparison["matches"]` a pandas frame."""

    dice: np.ndarray
    """(components x first's runs x second's runs): Dice of matched maps, the best match first."""
    matches: Table
    """The two sets of `sources` paired one to one, with Dice and correlation."""
    summary: dict[str, float]

    def __getitem__(self, name: str) -> Any:
        if name == "dice":
            return self.dice
        if name == "matches":
            import pandas as pd

            return pd.DataFrame(self.matches)
        raise KeyError(f"{name!r} is not in a comparison, which has: dice, matches")

    def __repr__(self) -> str:
        return f"<Comparison: dice {self.dice.shape}, median {self.summary['median_dice']:.3f}>"

    def plot(self) -> "Figure":
        """The distribution of Dice."""
        from unbraid_compute.plots.stability import draw_dice

        return draw_dice(self.dice)


def compare(
    first: Result | np.ndarray,
    second: Result | np.ndarray,
    *,
    matching: pairing.Matching = "greedy",
    modality: str | None = None,
) -> Comparison:
    """Signed Dice between the components of two results on the same columns.

    An ensemble takes part with every one of its reruns. To compare its consensus instead, pass
    `result["sources"]`: any array of maps x columns will do. `modality` picks one of several.
    """
    if matching not in ("greedy", "optimal"):
        raise InvalidInput(f'matching: {matching!r} is neither "greedy" nor "optimal".')
    with on_threads():
        one, runs = _side(first, "first", modality)
        other, other_runs = _side(second, "second", modality)
        positions = _positions(one, other)
        maps, other_maps = np.asarray(one.values), np.asarray(other.values)
        if (positions != np.arange(len(positions))).any():
            other_maps, other_runs = other_maps[:, positions], other_runs.reordered(positions)
        dice = overlap.between(runs, other_runs, matching)
        of_sources = pairing.dice(pairing.signs_of(maps), pairing.signs_of(other_maps))
        pairs = pairing.match(of_sources, matching)
        matches = {
            "first": pairs[0].tolist(),
            "second": pairs[1].tolist(),
            "dice": of_sources[pairs].tolist(),
            "correlation": pairing.correlations(maps, other_maps)[pairs].clip(-1, 1).tolist(),
        }
    return Comparison(dice, matches, overlap.summarise([dice]))


def _side(side: Result | np.ndarray, name: str, modality: str | None) -> tuple[Dataset, Runs]:
    """The sources as a dataset with the result's columns, and the runs behind them."""
    if not isinstance(side, Result):
        bare = Dataset.of_array(side, f"{name}: the array of maps")
        maps = np.asarray(bare.values, np.result_type(bare.values.dtype, np.float32))
        if not np.isfinite(maps).all():
            raise InvalidInput(f"{name}: the maps have values that are not finite.")
        return Dataset(maps, bare.layout), Runs.of_maps(maps)
    prefix = _prefix(side, name, modality)
    maps = side[f"{prefix}sources"]
    columns = side.layout_of(side.dimensions[f"{prefix}sources"][-1]).columns
    layout = Dataset.of_array(maps).layout.model_copy(update={"columns": columns})
    return Dataset(maps, layout), Runs.of_result(side, prefix)


def _prefix(result: Result, name: str, modality: str | None) -> str:
    """A result with one set of sources is compared whatever the modality."""
    if "sources" in result.arrays:
        return ""
    found = [key for key in result.layouts if key != DATA and f"{key}/sources" in result.arrays]
    if not found:
        raise InvalidInput(f"{name}: this result has no components to compare.")
    if modality not in found:
        raise InvalidInput(f"modality: name one of {', '.join(found)}, which {name} holds.")
    return f"{modality}/"


def _positions(first: Dataset, second: Dataset) -> np.ndarray:
    """Where each column of the first lies in the second. Columns without names go by position."""
    a, b = first.columns, second.columns
    unnamed = any(side.kind == "variables" and not side.names for side in (a, b))  # type: ignore[attr-defined]
    if a.count == b.count:
        positions = np.arange(a.count) if unnamed else a.locate(b)
        if (positions >= 0).all():
            return positions
    raise InvalidInput(
        f"The columns differ: the first has {a.count:,} {a.kind} and the second "
        f"{b.count:,} {b.kind}{', but not the same ones' if a.count == b.count else ''}. "
        "Fit both to the same columns, for images with one mask."
    )
