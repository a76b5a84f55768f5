"""A map of SNPs along the genome."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from unbraid_compute.plots.frame import Frame
from unbraid_compute.plots.pen import TEXT_SIZE, Area, Pen, paint, text_width, ticks
from unbraid_compute.plots.style import INK

if TYPE_CHECKING:
    from unbraid_compute.data.columns.snps import Snps

NAMED = 5
NAME_SIZE = 7.0
SHADES = (INK, "#7fa6c9")
LETTERED = {"X": 23, "Y": 24, "XY": 25, "M": 26, "MT": 26}
"""PLINK's numbers for the chromosomes that have letters."""


@dataclass(frozen=True)
class _Genome:
    """The horizontal axis. Places are shares of it."""

    places: np.ndarray
    shades: np.ndarray
    marks: dict[float, str]
    label: str


@dataclass(frozen=True)
class _Manhattan:
    genome: _Genome
    heights: np.ndarray
    names: list[str]

    def _frame(self, pen: Pen) -> Frame:
        return Frame(pen, 0, 1.2 * float(self.heights.max()) or 1)

    def paint_dots(self, pen: Pen) -> None:
        frame = self._frame(pen)
        points = np.column_stack([frame.x_of(self.genome.places), frame.y_of(self.heights)])
        for shade, colour in enumerate(SHADES):
            pen.dots(points[self.genome.shades == shade], colour)

    def paint_labels(self, pen: Pen) -> None:
        frame, places, free = self._frame(pen), self.genome.places, self.heights.copy()
        frame.paint(self.genome.label, "|Weight|", self.genome.marks)
        for _ in range(NAMED if self.names else 0):
            if free[peak := int(free.argmax())] <= 0:
                break
            name = self.names[peak][:20]
            half = text_width(name) * NAME_SIZE / TEXT_SIZE / 2
            x = float(np.clip(frame.x_of(places[peak]), frame.left + 2 + half, pen.width - half))
            pen.text(x, float(frame.y_of(free[peak])) + 6, name, size=NAME_SIZE)
            free[np.abs(frame.x_of(places) - x) < 2 * half + 8] = 0


def draw_manhattan(area: Area, snps: "Snps", values: np.ndarray, label_peaks: bool = True) -> None:
    """The size of each SNP's weight, and with `label_peaks` the names of the highest peaks."""
    plot = _Manhattan(
        _lay_out(snps), np.abs(np.nan_to_num(values)), snps.names if label_peaks else []
    )
    paint(area, plot.paint_dots, rasterized=True)
    paint(area, plot.paint_labels)


def _lay_out(snps: "Snps") -> _Genome:
    """The chromosomes end to end, in alternating shades."""
    if snps.chromosomes is None or snps.positions is None:
        return _along(np.arange(snps.count), "SNP, in the order of the file", whole=True)
    names, positions = sorted(set(snps.chromosomes), key=_rank), np.array(snps.positions, float)
    if len(names) == 1 and np.ptp(positions):
        return _along(positions / 1e6, f"Position on chromosome {names[0][:20]} (Mb)", whole=False)
    number = {name: index for index, name in enumerate(names)}
    owner = np.array([number[name] for name in snps.chromosomes])
    if not np.ptp(positions):
        positions = np.arange(len(positions), dtype=float)
    lows, highs = np.full(len(names), np.inf), np.full(len(names), -np.inf)
    np.minimum.at(lows, owner, positions)
    np.maximum.at(highs, owner, positions)
    lengths = highs - lows + max(0.004 * np.sum(highs - lows), 1)
    starts, total = np.cumsum(lengths) - lengths, lengths.sum()
    marks: dict[float, str] = {}
    for name, centre in zip(names, (starts + (highs - lows) / 2) / total, strict=True):
        if centre - max(marks, default=-1) > 0.028:
            marks[float(centre)] = name.removeprefix("chr")[:8]
    places = (positions - lows[owner] + starts[owner]) / total
    return _Genome(places, owner % 2, marks, "Chromosome")


def _along(positions: np.ndarray, label: str, whole: bool) -> _Genome:
    low, span = float(positions.min()), float(np.ptp(positions)) or 1.0
    marks = {(at - low) / span: text for at, text in ticks(low, low + span, 6, whole).items()}
    return _Genome((positions - low) / span, np.zeros(len(positions), int), marks, label)


def _rank(chromosome: str) -> tuple[float, str]:
    name = chromosome.upper().removeprefix("CHR")
    return (float(name) if name.isdecimal() else LETTERED.get(name, np.inf)), chromosome
