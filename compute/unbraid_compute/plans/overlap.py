"""Dice between the runs of ensembles, a bounded number of runs at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import spans
from unbraid_compute.numerics import matching
from unbraid_compute.numerics.ensemble_sizes import LEAST_TILE, TILE_BYTES, signs_bytes
from unbraid_compute.results.result import Result

TASK_WORDS = 2**25
"""Comparing this many words of signs is worth a task of its own."""


@dataclass(frozen=True)
class Runs:
    """The maps of some runs, as small as Dice allows."""

    parts: Sequence[np.ndarray]
    """Per run its packed signs or, with a `basis`, its unmixing matrix."""
    columns: int
    basis: np.ndarray | None = None

    @classmethod
    def of_maps(cls, maps: np.ndarray) -> Self:
        return cls([matching.signs_of(maps)], maps.shape[1])

    @classmethod
    def of_result(cls, result: Result, prefix: str) -> Self:
        """The reruns of an ensemble, or else the one fit."""
        columns = result.arrays[f"{prefix}sources"].shape[1]
        if f"{prefix}rerun_basis" in result:
            return cls(result[f"{prefix}rerun_unmixing"], columns, result[f"{prefix}rerun_basis"])
        if f"{prefix}rerun_signs" in result:
            return cls(result[f"{prefix}rerun_signs"], columns)
        return cls.of_maps(result[f"{prefix}sources"])

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, span: slice) -> Self:
        return replace(self, parts=self.parts[span])

    @property
    def components(self) -> int:
        return self.parts[0].shape[0]

    def signs(self, run: int, components: slice = slice(None)) -> np.ndarray:
        part = self.parts[run][components]
        if self.basis is None:
            return part
        return matching.signs_of(part.astype(self.basis.dtype) @ self.basis)

    def reordered(self, positions: np.ndarray) -> Self:
        """With column `positions[i]` in place i."""
        if self.basis is not None:
            return replace(self, basis=self.basis[:, positions])
        unpacked = (matching.unpack(signs, self.columns) for signs in self.parts)
        return replace(self, parts=[matching.pack(signs[:, positions]) for signs in unpacked])

    def tiles(self) -> list[slice]:
        size = signs_bytes(self.components, self.columns)
        if self.basis is not None:  # Each task computes its signs, so a small tile wastes work.
            return spans(len(self), max(TILE_BYTES // size, LEAST_TILE))
        by_work = int(np.sqrt(TASK_WORDS / (self.components * size / 16)))
        return spans(len(self), max(min(by_work, TILE_BYTES // size, 32), len(self) // 32, 1))


@dataclass(frozen=True)
class Overlap:
    """Pairs of runs are in the order (0, 1), (0, 2), ..., (1, 2), ..."""

    matched: np.ndarray
    """(components x pairs): Dice of the matched maps, the best match first."""
    by_cluster: np.ndarray
    """(clusters x pairs): Dice of the two runs' partners of each cluster."""


@dataclass(frozen=True)
class _Tile:
    first: Runs
    second: Runs | None
    """None stands for the pairs within `first`."""
    partners: tuple[np.ndarray, np.ndarray] | None = None


def within(runs: Runs, partners: np.ndarray, how: matching.Matching) -> Overlap:
    """A driver over all pairs of `runs`. `partners` is (runs x clusters)."""
    tiles = runs.tiles()
    places = [(a, b) for index, a in enumerate(tiles) for b in tiles[index:]]
    items = [
        _Tile(runs[a], None if a == b else runs[b], (partners[a], partners[b])) for a, b in places
    ]
    outputs = tasks.map("dice", partial(_measure, how), items)
    return tasks.call("dice", _upper_triangle, places, outputs, len(runs))


def between(first: Runs, second: Runs, how: matching.Matching) -> np.ndarray:
    """A driver: matched Dice, (components x first's runs x second's runs)."""
    places = [(a, b) for a in first.tiles() for b in second.tiles()]
    items = [_Tile(first[a], second[b]) for a, b in places]
    outputs = tasks.map("dice", partial(_measure, how), items)
    return _join(places, outputs, len(first), len(second))[0]


def summarise(dice: list[np.ndarray]) -> dict[str, float]:
    values = np.concatenate([matched.ravel() for matched in dice])
    low, median = np.percentile(values, [10, 50]).tolist()
    return {"mean_dice": float(values.mean()), "median_dice": median, "dice_10th_percentile": low}


def _measure(how: matching.Matching, tile: _Tile) -> np.ndarray:
    """(2 x components x runs x runs): matched Dice, then that of the partners."""
    left = right = [tile.first.signs(run) for run in range(len(tile.first))]
    if tile.second is not None:
        right = [tile.second.signs(run) for run in range(len(tile.second))]
    out = np.zeros((2, min(len(left[0]), len(right[0])), len(left), len(right)))
    for i in range(len(left)):
        for j in range(i + 1 if tile.second is None else 0, len(right)):
            tasks.checkpoint()
            dice = matching.dice(left[i], right[j])
            out[0, :, i, j] = dice[matching.match(dice, how)]
            if tile.partners:
                out[1, :, i, j] = dice[tile.partners[0][i], tile.partners[1][j]]
    return out


def _join(
    places: list[tuple[slice, slice]], outputs: list[np.ndarray], height: int, width: int
) -> np.ndarray:
    joined = np.zeros((*outputs[0].shape[:2], height, width))
    for (a, b), output in zip(places, outputs, strict=True):
        joined[..., a, b] = output
    return joined


def _upper_triangle(
    places: list[tuple[slice, slice]], outputs: list[np.ndarray], runs: int
) -> Overlap:
    first, second = np.triu_indices(runs, 1)
    return Overlap(*np.ascontiguousarray(_join(places, outputs, runs, runs)[..., first, second]))
