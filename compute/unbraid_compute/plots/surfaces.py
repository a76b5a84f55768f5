"""A map of vertices or grayordinates: on the cortex where its mesh is known, else as a profile."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from matplotlib.figure import FigureBase
from scipy import ndimage

from unbraid_compute.data.columns.surfaces import Sites, Structure
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.plots.pen import Pen, paint
from unbraid_compute.plots.scale import Scale, limit_of
from unbraid_compute.plots.series import draw_profile
from unbraid_compute.plots.slices import draw_slices
from unbraid_compute.plots.style import INK, literal

PIXELS = 240
"""Across one view of a hemisphere."""
LEFT_OUT = 120
TEXT: dict[str, Any] = {"fontsize": 9}


def draw_sites(figure: FigureBase, sites: Sites, values: np.ndarray) -> None:
    """Surfaces go above, and any voxels below them as slices."""
    parts = sites.by_structure(sites.filled(values, np.nan))
    if sites.noun == "parcels":
        draw_profile(figure, values, sites.labels()["parcel"])
        return
    surfaces = [part for part in parts if part[0].vertices]
    volumes = [part for part in parts if part[0].grid and np.isfinite(part[1]).any()]
    above, below = figure.subfigures(2) if surfaces and volumes else (figure, figure)  # type: ignore[misc]
    limit = None
    if surfaces and all(own.name in sites.meshes for own, _ in surfaces):
        limit = limit_of(values)
        _draw_views(above, sites, surfaces, Scale("Value", limit))
    elif surfaces:
        _draw_profiles(above, surfaces)
    if volumes:
        _draw_voxels(below, volumes, limit)


def _draw_voxels(
    figure: FigureBase, parts: list[tuple[Structure, np.ndarray]], limit: float | None
) -> None:
    grid = parts[0][0].grid
    assert grid is not None
    volume = np.full(grid.shape, np.nan, np.float32)
    for own, values in parts:
        volume.flat[own.places] = values
    inside = np.isfinite(volume)
    draw_slices(figure, Voxels.of_mask(inside, grid), volume[inside], limit=limit)


def _draw_profiles(figure: FigureBase, parts: list[tuple[Structure, np.ndarray]]) -> None:
    panels = figure.subplots(1, len(parts), sharey=True, squeeze=False)[0]
    for axes, (own, values) in zip(panels, parts, strict=True):
        order = np.argsort(own.places)
        starts = np.arange(0, len(order), 1 + len(order) // 1500)
        low, high = (pick.reduceat(values[order], starts) for pick in (np.fmin, np.fmax))
        axes.vlines(own.places[order][starts], np.minimum(low, 0), np.maximum(high, 0), INK, lw=0.5)
        axes.set_xlabel(literal(f"Vertex of {own.name}" if own.name else "Vertex"), **TEXT)
        axes.tick_params(labelsize=TEXT["fontsize"])
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Value", **TEXT)


def _draw_views(
    figure: FigureBase, sites: Sites, parts: list[tuple[Structure, np.ndarray]], scale: Scale
) -> None:
    pictures, labels = [], []
    for index, (own, values) in enumerate(parts):
        colours = np.full((own.vertices or 0, 3), LEFT_OUT)
        shown = np.isfinite(values)
        colours[own.places[shown]] = scale.colours(values[shown])[:, :3]
        for label, vertex, light in _views(sites)[index]:
            pictures.append(np.dstack([colours[vertex] * light[..., None], 255 * (vertex >= 0)]))
            labels.append(label)
    height = max(len(picture) for picture in pictures)
    pictures = [np.pad(own, [(0, height - len(own)), (6, 6), (0, 0)]) for own in pictures]
    paint(figure, partial(_paint_views, np.hstack(pictures).astype(np.uint8), labels, scale))


def _paint_views(mosaic: np.ndarray, labels: list[str], scale: Scale, pen: Pen) -> None:
    room = pen.width - scale.width - 28, pen.height - 20
    width = min(room[0], room[1] * mosaic.shape[1] / len(mosaic))
    height = width * len(mosaic) / mosaic.shape[1]
    x, middle = 16 + (room[0] - width) / 2, 16 + room[1] / 2
    pen.image(mosaic, x, middle - height / 2, width, height)
    for index, label in enumerate(labels):
        pen.text(x + (index + 0.5) * width / len(labels), middle - height / 2 - 8, label)
    scale.paint(pen, x + width + 12, middle, room[1])


@lru_cache(2)
def _views(sites: Sites) -> list[list[tuple[str, np.ndarray, np.ndarray]]]:
    """Each surface from the left and from the right, which for a left one is lateral, medial."""
    views = []
    for own in sites.structures():
        if (points := sites.coordinates(own)) is not None:
            labels = {
                "CortexLeft": ("L lateral", "L medial"),
                "CortexRight": ("R medial", "R lateral"),
            }.get(own.name, ("From the left", "From the right"))
            views.append([(labels[side > 0], *_project(points, side)) for side in (-1, 1)])
    return views


def _project(points: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel the vertex that an eye on this side of x sees, or -1, and how it is lit.

    Each vertex covers a disc a little wider than the gaps in the mesh, and the nearest disc wins.
    """
    plane = np.column_stack([points[:, 2], side * points[:, 1]])
    plane -= plane.min(axis=0)
    radius = min(int(np.ceil(1.6 * PIXELS / np.sqrt(len(points)))), PIXELS // 8)
    zoom = (PIXELS - 1 - 2 * radius) / (plane.max() or 1)
    rows, across = (plane * zoom + radius).round().astype(int).T
    depth = side * points[:, 0] * zoom
    nearest = np.full((rows.max() + radius + 1, PIXELS), -np.inf)
    vertex = np.full(nearest.shape, -1)
    order = np.argsort(depth)
    rows, across, depth = rows[order], across[order], depth[order]
    for up, right in np.argwhere(np.ones((2 * radius + 1,) * 2)) - radius:
        if (distance := np.hypot(up, right)) <= radius:
            height = depth - 3 * distance
            wins = height > nearest[rows + up, across + right]
            pixels = rows[wins] + up, across[wins] + right
            nearest[pixels], vertex[pixels] = height[wins], order[wins]
    seen = vertex >= 0
    relief = np.where(seen, side * points[vertex, 0] * zoom, 0)
    smooth = ndimage.gaussian_filter(relief, radius) / np.maximum(
        ndimage.gaussian_filter(seen.astype(float), radius), 1e-6
    )
    return vertex, 0.55 + 0.45 / np.sqrt(1 + np.hypot(*np.gradient(smooth)) ** 2)
