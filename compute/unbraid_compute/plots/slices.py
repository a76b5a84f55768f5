"""A map of voxels as a row of axial slices, with anterior at the top and left on the left."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from matplotlib.figure import FigureBase
from nibabel import orientations

from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.plots.pen import Pen, number, paint, text_width
from unbraid_compute.plots.scale import BRAIN_GREY, Scale, limit_of

SLICES = 6
THRESHOLD = 2.0
"""The |z| above which a source is shown."""
LEAST_TAIL = 0.1
"""The share of its variance that must lie above that. Gaussian noise has 0.26 there."""


@dataclass(frozen=True)
class _Stack:
    """The mask's bounding box, turned to be shown."""

    columns: np.ndarray
    """(slices x up x across): the column of each cell, or -1."""
    slice_of: np.ndarray
    """The slice of each column."""
    labels: list[str]
    aspect: float
    sides: str


def draw_slices(
    figure: FigureBase,
    voxels: Voxels,
    values: np.ndarray,
    label: str = "Value",
    *,
    limit: float | None = None,
) -> None:
    """Show the slices that hold most of a map (columns,), with every value coloured.

    `limit` is the end of the colour scale, where another panel shares that.
    """
    _draw(figure, voxels, values, Scale(label, limit or limit_of(values)), None)


def draw_overlay(
    figure: FigureBase, voxels: Voxels, scores: np.ndarray, means: np.ndarray | None
) -> None:
    """Show the strong z-scores of a source, over `means` if these show anatomy.

    A source without a tail, such as a sub-Gaussian one, is shown whole.
    """
    if np.square(scores[np.abs(scores) > THRESHOLD]).sum() < LEAST_TAIL * scores.size:
        draw_slices(figure, voxels, scores, "z-score")
    else:
        scale = Scale("z-score", max(limit_of(scores), THRESHOLD + 1), THRESHOLD)
        _draw(figure, voxels, scores, scale, _anatomy(means))


def overlay_caption(voxels: Voxels) -> str:
    sides = (
        "Slices are labelled in millimetres, and the subject's left is on the left."
        if voxels.grid.space
        else "The images' header states no orientation, so left and right are not marked and "
        "coordinates are nominal."
    )
    return (
        f"Maps are z-scores, shown where |z| > {THRESHOLD:g}, or whole if under "
        f"{LEAST_TAIL:.0%} of their variance lies there. {sides}"
    )


def _draw(
    figure: FigureBase, voxels: Voxels, values: np.ndarray, scale: Scale, greys: np.ndarray | None
) -> None:
    stack = _stack(voxels)
    chosen = _strongest(stack, np.nan_to_num(values) / scale.limit)
    columns = np.hstack(list(stack.columns[chosen]))
    inside = columns[columns >= 0]
    colours = scale.colours(values[inside])
    bare = colours[:, 3] == 0
    colours[bare, :3] = BRAIN_GREY if greys is None else greys[inside[bare], None]
    colours[:, 3] = 255
    mosaic = np.zeros((*columns.shape, 4), np.uint8)
    mosaic[columns >= 0] = colours
    paint(figure, partial(_paint, mosaic, [stack.labels[i] for i in chosen], stack, scale))


def _paint(mosaic: np.ndarray, labels: list[str], stack: _Stack, scale: Scale, pen: Pen) -> None:
    margin, below = 16.0, 16.0
    room = pen.width - 2 * margin - scale.width, pen.height - below - 4
    shape = mosaic.shape[0] * stack.aspect / mosaic.shape[1]
    width = min(room[0], room[1] / shape)
    height = width * shape
    x, middle = margin + (room[0] - width) / 2, below + room[1] / 2
    pen.image(mosaic, x, middle - height / 2, width, height)
    if len(labels) > 1 and max(map(text_width, labels)) + 3 > width / len(labels):
        labels = [labels[0].replace(" ", ""), *(label.partition("= ")[2] for label in labels[1:])]
    every = 1 + int(max(map(text_width, labels[1:]), default=0) * len(labels) / width)
    for index, label in list(enumerate(labels))[::every]:
        pen.text(x + (index + 0.5) * width / len(labels), middle - height / 2 - 8, label)
    if stack.sides:
        pen.text(x - 2, middle, stack.sides[0], "end", bold=True)
        pen.text(x + width + 2, middle, stack.sides[1], "start", bold=True)
    scale.paint(pen, x + width + margin + 4, middle, room[1])


@lru_cache(2)
def _stack(voxels: Voxels) -> _Stack:
    turn = orientations.io_orientation(np.array(voxels.grid.affine))
    if np.isnan(turn).any():
        turn = np.array([[0, 1], [1, 1], [2, 1]])
    affine = voxels.grid.affine @ orientations.inv_ornt_aff(turn, voxels.grid.shape)
    cells = voxels.cells()
    cells = np.where(turn[:, 1] < 0, np.array(voxels.grid.shape) - 1 - cells, cells)
    cells = cells[:, np.argsort(turn[:, 0])].T.copy()
    first, last = cells.min(axis=1), cells.max(axis=1)
    cells -= first[:, None]
    extent = last - first + 1
    # A single sagittal or coronal slice is shown as it lies.
    depth = min((2, 1, 0), key=lambda axis: extent[axis] > 1)
    across, up = (axis for axis in range(3) if axis != depth)
    gap = 1 + extent[across] // 40
    columns = np.full((extent[depth], extent[up], extent[across] + 2 * gap), -1, np.int32)
    columns[cells[depth], cells[up], cells[across] + gap] = np.arange(voxels.count)

    centres = np.tile([*(first + last) / 2, 1], (extent[depth], 1))
    centres[:, depth] = np.arange(first[depth], last[depth] + 1)
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    places = np.round(centres @ affine[depth], 1 if sizes[depth] >= 1 else 2)
    return _Stack(
        columns,
        cells[depth],
        [f"{'xyz'[depth]} = {number(place)}" for place in places],
        sizes[up] / sizes[across] if sizes.all() else 1.0,
        # Without a code for its space, a header does not say which side is which.
        ("LR", "PA")[across] if voxels.grid.space else "",
    )


def _strongest(stack: _Stack, values: np.ndarray) -> list[int]:
    """From each of a few equal slabs, the slice with the largest values."""
    weight = np.bincount(stack.slice_of, np.square(np.square(values)))
    used = np.flatnonzero(np.bincount(stack.slice_of))
    slabs = np.array_split(used, min(SLICES, used.size))
    return [slab[weight[slab].argmax()] for slab in slabs]


def _anatomy(means: np.ndarray | None) -> np.ndarray | None:
    """Grey levels, if the means are intensities: not signed, flat, or mostly near zero."""
    if means is None:
        return None
    low, median, high = np.percentile(means[:: 1 + means.size // 20_000], [1, 50, 99])
    if low < 0 or median < 0.25 * high or high - low <= 0.2 * high:
        return None
    return (45 + 175 * np.clip((means - low) / (high - low), 0, 1)).astype(np.uint8)
