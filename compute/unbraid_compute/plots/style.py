"""What all figures share."""

from matplotlib.figure import Figure

from unbraid_compute.formats.png_out import png_of

DIVERGING = "RdBu_r"
INK = "#1f4e79"
DPI = 200
"""Of saved figures. One that is 10 inches wide has about 300 when printed across a page."""


class _NotebookFigure(Figure):
    """Notebooks know how to show a plain figure only once pyplot is loaded."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return png_of(self, DPI), {"width": round(100 * self.get_figwidth())}


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of this size in inches, which lays itself out."""
    return _NotebookFigure(figsize=(width, height), layout="constrained")


def literal(text: object) -> str:
    """Users' text as a label: matplotlib would read what stands between two $ as a formula."""
    return str(text).replace("$", r"\$")
