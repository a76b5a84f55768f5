"""The transform that keeps the few largest edges of count data from determining the sources."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import Stacked, spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.numerics.gram import read_width

SAMPLE_VALUES = 2**22
MAX_EFFECTIVE_SHARE = 0.25
"""The logarithm is considered if a smaller share of the edges holds the variance."""
MIN_GAIN = 2.0
"""The factor by which the logarithm must raise that share."""


@dataclass(frozen=True)
class LogTransformed:
    """A matrix that is transformed as it is read."""

    values: Stacked
    scale: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.values.dtype, np.float32)

    def __getitem__(self, index: Any) -> np.ndarray:
        return apply_log(self.values[index], self.scale)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype=dtype)


def apply_log(values: np.ndarray, scale: float) -> np.ndarray:
    """log(1 + values / scale), in at least single precision."""
    if (values < 0).any():
        raise InvalidInput(
            f'data: transform="log1p" is for edges of at least 0, but one is {values.min():g}. '
            "Give the counts as they are in the files."
        )
    return np.log1p(np.divide(values, scale, dtype=np.result_type(values.dtype, np.float32)))


def compute_log_jacobian(column_means: np.ndarray, row_count: int, scale: float) -> float:
    """The summed log derivative of `apply_log`, from the means of the transformed columns."""
    return -row_count * float(np.sum(column_means.astype(float) + np.log(scale)))


def choose_log_scale(values: Stacked, transform: Literal["auto", "log1p"]) -> float | None:
    """The `scale` of `apply_log` for subjects x edges, or None if they need no transform."""
    stride, parts = -(-values.shape[0] * values.shape[1] // SAMPLE_VALUES), []
    for span in spans(values.shape[1], read_width(values)):
        tasks.checkpoint()
        chunk = values[:, span]
        if transform == "auto" and not (chunk.min() >= 0 and np.isfinite(chunk.max())):
            return None
        parts.append(chunk[:, ::stride].astype(float))
    sample = np.hstack(parts)
    positive = sample[sample > 0]
    # Weighted or normalised counts have no natural unit, so their small values stand for 1.
    scale = 1.0 if (positive % 1 == 0).all() else float(np.quantile(positive, 0.05))
    if transform == "log1p":
        return scale
    before, after = map(_compute_effective_share, (sample, apply_log(sample, scale)))
    return scale if before < MAX_EFFECTIVE_SHARE and after > MIN_GAIN * before else None


def _compute_effective_share(values: np.ndarray) -> float:
    """The participation ratio of the edges' variances: 1 if all are equal, 1 / edges at least."""
    variances = values.var(axis=0)
    if not (variances := variances[variances > 0]).size:
        return 1.0
    variances /= variances.max()
    return float(variances.mean() ** 2 / np.mean(variances**2))
