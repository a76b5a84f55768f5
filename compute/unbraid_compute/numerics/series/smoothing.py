"""Gaussian smoothing of volumes within their mask."""

from dataclasses import replace
from functools import partial

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import Voxels
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.matrix import Array, Stacked, spans
from unbraid_compute.numerics.gram import refuse_non_finite
from unbraid_compute.numerics.series.runs import build_windows

TASK_BYTES = 2**24


def smooth_values(dataset: Dataset, fwhm: float | None) -> Stacked | None:
    """A driver. The smoothed values (rows x voxels), or None without `fwhm` (millimetres)."""
    if not fwhm:
        return None
    row_count, column_count = dataset.shape
    batches = spans(row_count, max(1, TASK_BYTES // (4 * column_count)))
    smooth = partial(_smooth_rows, dataset.columns, fwhm)
    return Stacked(tasks.map("smooth", smooth, build_windows(dataset.values, batches)))


def replace_values(dataset: Dataset, smoothed: Stacked | None) -> Dataset:
    return dataset if smoothed is None else replace(dataset, values=smoothed, fingerprint=None)


def compute_noise_gain(columns: Columns, fwhm: float | None) -> float:
    """An upper estimate of the factor by which smoothing multiplies the variance of white noise."""
    if not fwhm:
        return 1.0
    assert isinstance(columns, Voxels)
    widths = 2 * np.sqrt(np.pi) * _compute_sigmas(columns, fwhm)
    # At the edge of the mask, the kernel covers fewer voxels.
    return min(3 / float(np.prod(np.clip(widths, 1, columns.grid.shape))), 1.0)


def _compute_sigmas(voxels: Voxels, fwhm: float) -> np.ndarray:
    """In voxels along each axis. An axis of length 1 may have no size."""
    sizes = voxels.grid.voxel_sizes
    return fwhm / np.sqrt(8 * np.log(2)) / np.where(sizes > 0, sizes, np.inf)


def _smooth_rows(voxels: Columns, fwhm: float, window: Array) -> Stacked:
    """The kernel is normalised within the mask, so that the zeros outside do not darken the rim."""
    from scipy import ndimage

    assert isinstance(voxels, Voxels)
    mask = voxels.mask
    mask = mask[ndimage.find_objects(mask.view(np.uint8))[0]]
    sigmas = _compute_sigmas(voxels, fwhm)
    radii = np.minimum(np.ceil(4 * sigmas), mask.shape).astype(int).tolist()
    rows = np.asarray(window)
    refuse_non_finite(rows)
    smoothed = np.empty(rows.shape, np.result_type(rows.dtype, np.float32))
    volume = np.zeros(mask.shape, smoothed.dtype)

    def convolve_row(row: np.ndarray | float) -> np.ndarray:
        tasks.checkpoint()
        volume[mask] = row
        return ndimage.gaussian_filter(volume, sigmas, mode="constant", radius=radii)[mask]

    coverage = convolve_row(1.0)
    for row, target in zip(rows, smoothed, strict=True):
        np.divide(convolve_row(row), coverage, out=target)
    return Stacked([smoothed])
