"""What a report is made of. All text is plain, and is escaped by the page."""

from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.figure import Figure

from unbraid_compute.results.result import Table


@dataclass(frozen=True)
class Picture:
    name: str
    """The stem of its file when a result is saved."""
    title: str
    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class Listing:
    """A table. The page shows its first rows."""

    title: str
    caption: str
    columns: Table


@dataclass(frozen=True)
class Text:
    title: str
    body: str


Block = Picture | Listing | Text
