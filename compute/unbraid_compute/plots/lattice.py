"""Fields, images, neighbourhoods and potentials. Each function draws into the axes it is given."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from unbraid_compute.plots.style import DIVERGING, INK

SIDE = 1024
"""A larger lattice is thinned to about this many pixels a side."""
NAMED = 24
"""The most positions that get a name each."""
_DISTINCT = ["#0072b2", "#f0e442", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#333333"]
"""Okabe and Ito's colours, which colour-blind readers tell apart."""


def label_colours(count: int, cmap: Any = None) -> Colormap:
    if cmap is None and count <= len(_DISTINCT):
        return ListedColormap(_DISTINCT[:count])
    return mpl.colormaps.get_cmap(cmap or "viridis").resampled(count)


def draw_field(
    axes: Axes, field: np.ndarray, labels: Sequence[int], legend: bool = True, cmap: Any = None
) -> None:
    """One colour per label; missing pixels stay blank."""
    colours = label_colours(len(labels), cmap)
    shown = np.rint(_thinned(field).astype(float))
    codes = np.full(shown.shape, np.nan)
    for code, label in enumerate(labels):
        codes[shown == label] = code
    _show(axes, codes, field.shape, cmap=colours, vmin=-0.5, vmax=len(labels) - 0.5)
    if legend:
        axes.legend(
            [Patch(color=colours(code)) for code in range(len(labels))],
            map(str, labels),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            ncols=-(-len(labels) // 16),
        )


def draw_image(
    axes: Axes, image: np.ndarray, legend: bool = True, *, label: str = "Value", **style: Any
) -> None:
    shown = _show(axes, _thinned(image), image.shape, **{"cmap": "gray"} | style)
    if legend:
        axes.figure.colorbar(shown, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=label)


def draw_positions(
    axes: Axes, positions: Sequence[Sequence[int]], strengths: np.ndarray | None = None
) -> None:
    """The neighbours of the black pixel, as they lie in a field. Opposite positions are dashed."""
    fills: Any = [INK] * len(positions)
    if strengths is not None:
        bound = np.nan_to_num(np.abs(strengths)).max() or 1
        scale = mpl.cm.ScalarMappable(mpl.colors.Normalize(-bound, bound), DIVERGING)
        axes.figure.colorbar(
            scale, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label="Unequal less equal"
        )
        fills = scale.to_rgba(strengths)
    for (a, b), fill in zip(positions, fills, strict=True):
        faint = {"facecolor": fill, "edgecolor": "0.3", "alpha": 0.3, "linestyle": "--"}
        axes.add_patch(Rectangle((-b - 0.5, -a - 0.5), 1, 1, linewidth=0.5, **faint))
        axes.add_patch(Rectangle((b - 0.5, a - 0.5), 1, 1, linewidth=0.5, fc=fill, ec="0.3"))
    axes.add_patch(Rectangle((-0.5, -0.5), 1, 1, color="black"))
    reach = np.abs(positions).max(initial=1) + 0.75
    axes.set(xlim=(-reach, reach), ylim=(reach, -reach), aspect="equal")
    axes.set(xlabel="b (columns)", ylabel="a (rows)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))


def draw_parameters(
    axes: Axes,
    positions: Sequence[str],
    interactions: Sequence[str],
    estimates: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Estimates with their 95% intervals, grouped by position."""
    names, kinds = list(dict.fromkeys(positions)), list(dict.fromkeys(interactions))
    for index, kind in enumerate(kinds):
        own = [row for row, interaction in enumerate(interactions) if interaction == kind]
        shift = 0.7 * ((index + 0.5) / len(kinds) - 0.5)
        places = [names.index(positions[row]) + shift for row in own]
        axes.errorbar(places, estimates[own], 1.96 * errors[own], fmt="o", ms=3, lw=1, label=kind)
    axes.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    every = -(-len(names) // NAMED)
    axes.set_xticks(range(0, len(names), every), names[::every], rotation=90 * (len(names) > 8))
    axes.set(xlabel="Position", xlim=(-0.6, len(names) - 0.4))
    axes.spines[["top", "right"]].set_visible(False)
    if 1 < len(kinds) <= 10:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _thinned(image: np.ndarray) -> np.ndarray:
    return image[:: -(-image.shape[0] // SIDE), :: -(-image.shape[1] // SIDE)]


def _show(axes: Axes, values: np.ndarray, shape: tuple[int, ...], **style: Any) -> Any:
    extent = (-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5)
    aspect = "equal" if max(shape) <= 8 * min(shape) else "auto"
    axes.set(xticks=[], yticks=[])
    defaults: dict[str, Any] = {"extent": extent, "aspect": aspect, "interpolation": "nearest"}
    return axes.imshow(values, **defaults | style)
