"""Columns that are counts of an allele."""

from collections import Counter
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from unbraid_compute.data.columns.base import Columns

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


class Snps(Columns):
    """Genetic variants. Each column counts one allele: 0, 1 or 2 copies."""

    kind: Literal["snps"] = "snps"
    names: list[str]
    counted_alleles: list[str]
    other_alleles: list[str] | None = None
    chromosomes: list[str] | None = None
    positions: list[int] | None = None
    """In base pairs. A file of counts alone gives neither positions nor chromosomes."""

    panel_inches: ClassVar[tuple[float, float]] = (8.0, 2.0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, values in self.labels().items():
            if len(values) != self.count:
                raise ValueError(f"there are {len(values)} of {name} for {self.count} columns")
        if (self.chromosomes is None) != (self.positions is None):
            raise ValueError("chromosomes and positions must be given together")
        return self

    @property
    def noun(self) -> str:
        return "SNPs"

    def labels(self) -> dict[str, list]:
        labels: dict[str, list | None] = {
            "snp": self.names,
            "chromosome": self.chromosomes,
            "position": self.positions,
            "counted_allele": self.counted_alleles,
            "other_allele": self.other_alleles,
        }
        return {name: values for name, values in labels.items() if values is not None}

    def take(self, indices: np.ndarray) -> "Snps":
        chosen = indices.tolist()
        fields = {
            name: [values[index] for index in chosen]
            for name, values in self
            if isinstance(values, list)
        }
        return self.model_copy(update={"count": len(chosen), **fields})

    def draw(self, figure: "FigureBase", values: np.ndarray, label_peaks: bool = True) -> None:
        from unbraid_compute.plots.manhattan import draw_manhattan

        draw_manhattan(figure, self, values, label_peaks)

    def locate(self, other: Columns) -> np.ndarray:
        """By name and counted allele: a count of the other allele is not the same column."""
        if not isinstance(other, Snps) or other == self:
            return super().locate(other)
        own, theirs = (list(zip(s.names, s.counted_alleles, strict=True)) for s in (self, other))
        mine, times = Counter(own), Counter(theirs)
        position = {key: index for index, key in enumerate(theirs) if times[key] == mine[key] == 1}
        return np.array([position.get(key, -1) for key in own])
