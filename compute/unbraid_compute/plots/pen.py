"""Panels that paint straight onto matplotlib's renderer.

A report repeats one panel dozens of times. As axes, nearly all of its time goes into building and
measuring ticks. A painted panel is one artist that knows its own layout, and it is still vector
graphics in SVG and PDF.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist, allow_rasterization
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import FigureBase
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D, BboxBase
from numpy.typing import ArrayLike
from PIL import Image

TEXT_SIZE = 9.0
TEXT_COLOUR = "#222222"
MINUS = "\N{MINUS SIGN}"
Align = Literal["start", "centre", "end"]
Area = FigureBase | Axes


class Pen:
    """Draws in a box. All lengths are points from its lower left corner; text is never markup."""

    def __init__(self, renderer: RendererBase, box: BboxBase) -> None:
        self._renderer = renderer
        self._scale = np.asarray(renderer.points_to_pixels(1.0)).item()
        self._origin = box.p0
        self._place = Affine2D().scale(self._scale).translate(*box.p0)
        self.width: float = box.width / self._scale
        self.height: float = box.height / self._scale

    def text(
        self,
        x: float,
        y: float,
        text: str,
        align: Align = "centre",
        *,
        upward: bool = False,
        bold: bool = False,
        size: float = TEXT_SIZE,
    ) -> None:
        """One line, aligned along its direction and centred across it."""
        zoom = size / TEXT_SIZE
        along = zoom * text_width(text, bold) * {"start": 0, "centre": 0.5, "end": 1}[align]
        across = 0.36 * size
        x, y = self._pixel(x + across, y - along) if upward else self._pixel(x - along, y - across)
        context, angle = self._context(TEXT_COLOUR), 90 if upward else 0
        if isinstance(self._renderer, RendererAgg):
            context.set_linewidth(0)
            context.set_snap(False)
            place = Affine2D().scale(self._scale * zoom).rotate_deg(angle)
            place.translate(round(x), round(y))
            self._renderer.draw_path(context, _outline(text, bold)[0], place, context.get_rgb())
        else:  # Vector formats get real text, which can be edited.
            y = self._renderer.get_canvas_width_height()[1] - y if self._renderer.flipy() else y
            self._renderer.draw_text(context, x, y, text, _font(bold, size), angle)
        context.restore()

    def lines(self, points: ArrayLike, colour: str = TEXT_COLOUR, width: float = 0.6) -> None:
        """Separate lines of equally many points: (lines x points x 2)."""
        vertices = np.asarray(points, float)
        if not vertices.size:
            return
        codes = np.full(vertices.shape[:2], Path.LINETO)
        codes[:, 0] = Path.MOVETO
        context = self._context(colour)
        context.set_linewidth(width)
        self._renderer.draw_path(context, Path(vertices.reshape(-1, 2), codes.ravel()), self._place)
        context.restore()

    def dots(self, points: np.ndarray, colour: str, radius: float = 1.2) -> None:
        """A filled circle at each of `points` (points x 2)."""
        context, size = self._context(colour), Affine2D().scale(radius * self._scale)
        context.set_linewidth(0)
        self._renderer.draw_markers(
            context, Path.unit_circle(), size, Path(points), self._place, context.get_rgb()
        )
        context.restore()

    def image(self, colours: np.ndarray, x: float, y: float, width: float, height: float) -> None:
        """Cells of RGBA bytes (rows x columns x 4), first row lowest, without smoothing."""
        scale = self._scale * self._renderer.get_image_magnification()
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        pixels = np.array(Image.fromarray(colours).resize(size, Image.Resampling.NEAREST))
        context = self._context(TEXT_COLOUR)
        self._renderer.draw_image(context, *self._pixel(x, y), pixels)
        context.restore()

    def _pixel(self, x: float, y: float) -> tuple[float, float]:
        return self._origin[0] + x * self._scale, self._origin[1] + y * self._scale

    def _context(self, colour: str) -> Any:
        context = self._renderer.new_gc()
        context.set_foreground(to_rgba(colour), isRGBA=True)
        return context


class _Panel(Artist):
    def __init__(self, box: BboxBase, painter: Callable[[Pen], None]) -> None:
        super().__init__()
        self._box, self._painter = box, painter
        self.set_in_layout(False)

    @allow_rasterization
    def draw(self, renderer: RendererBase) -> None:
        self._painter(Pen(renderer, self._box))


def paint(area: Area, painter: Callable[[Pen], None], *, rasterized: bool = False) -> None:
    """Have `painter` fill an area, at whatever size that has when it is drawn.

    What is `rasterized` becomes one image in vector formats.
    """
    if isinstance(area, Axes):
        area.set_axis_off()
    panel = _Panel(area.bbox, painter)  # type: ignore[union-attr]
    panel.set_rasterized(rasterized)
    area.add_artist(panel)


def ticks(low: float, high: float, most: int, whole: bool = False) -> dict[float, str]:
    """Round values in a range, with their labels."""
    values = MaxNLocator(most, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)
    shown = [float(value) for value in values if low <= value <= high]
    if any("e" in number(value) for value in shown):
        return {value: _scientific(value) for value in shown}
    return {value: number(value) for value in shown}


def number(value: float) -> str:
    return f"{value + 0.0:.6g}".replace("-", MINUS)


def _scientific(value: float) -> str:
    text = np.format_float_scientific(value, 4, trim="-", exp_digits=1) if value else "0"
    return text.replace(".e", "e").replace("+", "").replace("-", MINUS)


def text_width(text: str, bold: bool = False) -> float:
    return _outline(text, bold)[1]


@lru_cache(4096)
def _outline(text: str, bold: bool) -> tuple[Path, float]:
    """The shape and width of a text, in points.

    Labels are many and their letters few, so each letter is shaped once. Other scripts, whose
    letters may join, are shaped as a whole.
    """
    pieces = re.findall(f"[ -~{MINUS}]|[^ -~{MINUS}]+", text)
    if len(pieces) == 1:
        width = text_to_path.get_text_width_height_descent(text, _font(bold), False)[0]
        vertices, codes = text_to_path.get_text_path(_font(bold), text)
        scale = TEXT_SIZE / text_to_path.FONT_SCALE
        return Path(np.reshape(vertices, (-1, 2)) * scale, codes), width
    shapes, width = [], 0.0
    for shape, advance in (_outline(piece, bold) for piece in pieces):
        shapes.append(Path(shape.vertices + np.array([width, 0]), shape.codes))
        width += advance
    return Path.make_compound_path(*shapes), width


@cache
def _font(bold: bool, size: float = TEXT_SIZE) -> FontProperties:
    return FontProperties(size=size, weight="bold" if bold else "normal")
