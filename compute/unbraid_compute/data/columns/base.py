"""The contract of a kind of columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import PositiveInt

from unbraid_compute.errors import InvalidInput
from unbraid_compute.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


class Columns(Model):
    """Subclasses import their file and plotting libraries inside the methods that need them."""

    kind: str
    count: PositiveInt

    panel_inches: ClassVar[tuple[float, float]] = (6.4, 1.7)
    """Width and height that `draw` needs for one map."""

    @property
    def noun(self) -> str:
        """What the columns are called in prose."""
        return self.kind

    def size_in_words(self, rows: str) -> str:
        """That of a dataset, given the same of its rows, such as "48 subjects"."""
        return f"{rows} \N{MULTIPLICATION SIGN} {self.count:,} {self.noun}"

    def labels(self) -> dict[str, list]:
        """Table columns that identify each column."""
        return {"column": list(range(self.count))}

    def require_numbers(self, name: str = "data") -> None:
        """Refuse columns whose values only stand for categories."""

    def write(self, stem: Path, maps: np.ndarray, names: Sequence[str]) -> None:
        """Write `maps` (maps x columns) to `stem` plus the suffix of the field's usual format."""
        from unbraid_compute.formats.csv_out import write_csv

        write_csv(
            stem.parent / f"{stem.name}.csv", self.labels() | dict(zip(names, maps, strict=True))
        )

    def draw(self, figure: "FigureBase", values: np.ndarray) -> None:
        """Draw one map (columns,) into an empty figure."""
        from unbraid_compute.plots.series import draw_profile

        draw_profile(figure, values, getattr(self, "names", None))

    def draw_source(
        self, figure: "FigureBase", values: np.ndarray, means: np.ndarray | None
    ) -> None:
        """Draw a component's map. `means` (columns,) are the data's, which may show anatomy."""
        self.draw(figure, values)

    def source_caption(self) -> str:
        """How to read what `draw_source` shows."""
        return ""

    def peaks(self, scores: np.ndarray, threshold: float, most: int) -> list[dict[str, list]]:
        """For each map of z-scores (maps x columns), a table of its strongest places."""
        labels, tables = self.labels(), []
        for values in scores:
            beyond = np.flatnonzero(np.abs(values) > threshold)
            top = beyond[np.argsort(-np.abs(values[beyond]), kind="stable")[:most]]
            named = {name: [column[index] for index in top] for name, column in labels.items()}
            tables.append(named | {"z_score": values[top].tolist()})
        return tables

    def locate(self, other: "Columns") -> np.ndarray:
        """For each of these columns its position in `other`, or -1 where `other` lacks it."""
        if other.kind != self.kind or other.count != self.count or other.labels() != self.labels():
            raise InvalidInput(
                f"The columns differ: {self.count:,} {self.kind} on one side and "
                f"{other.count:,} {other.kind} on the other, or the same number under other names."
            )
        return np.arange(self.count)
