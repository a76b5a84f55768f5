"""What ICA of one dataset and of a group share, from whitened data onwards."""

import math
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from unbraid_compute.numerics.components import Components
from unbraid_compute.numerics.infomax import Density, Unmixing, infomax
from unbraid_compute.numerics.resampling import resample_whitened
from unbraid_compute.numerics.whitening import Whitened


class Settings(Protocol):
    @property
    def density(self) -> Density: ...
    @property
    def tolerance(self) -> float: ...
    @property
    def max_iterations(self) -> int: ...


def unmix(
    white: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
    bootstrap: np.random.Generator | None = None,
) -> Unmixing:
    """Infomax on `white`, or on a bootstrap of its columns. The matrix applies to `white`."""
    if bootstrap is not None:
        sample = resample_whitened(white, bootstrap)
        fit = unmix(sample.values, settings, rng)
        return replace(fit, matrix=fit.matrix @ sample.sphering)
    return infomax(
        white,
        rng,
        density=settings.density,
        tolerance=settings.tolerance,
        max_iterations=settings.max_iterations,
    )


def fit_summary(white: Whitened, fit: Unmixing) -> dict[str, Any]:
    return {
        "components": white.components,
        "converged": fit.converged,
        "iterations": fit.iterations,
        "gradient": fit.gradient,
        "variance_explained": float(white.eigenvalues[: white.components].sum() / white.total),
    }


def component_table(white: Whitened, fit: Unmixing, found: Components) -> dict[str, list[Any]]:
    """The densities of a consensus are those of one rerun, whose sources may have other shapes."""
    is_sub_gaussian = fit.sub_gaussian[found.order] & (found.kurtosis < 0)
    return found.table(white.total) | {"sub_gaussian": is_sub_gaussian.tolist()}


def grid_figures(
    white: Whitened,
    fit: Unmixing,
    density: Density,
    samples: float,
    column_scales: np.ndarray | None = None,
) -> dict[str, Any]:
    """With the BIC of independent sources in the kept subspace, and spherical noise outside it."""
    kept, rest = white.eigenvalues[: white.components], white.dimensions - white.components
    noise = max(white.total - kept.sum(), 1e-7 * white.total) / max(rest, 1)
    peaked = 2.0 if density == "logistic" else np.pi
    normalisers = np.where(fit.sub_gaussian, np.sqrt(math.tau * math.e), peaked)
    deviance = np.log(kept * normalisers**2).sum() - 2 * fit.log_likelihood
    deviance += rest * np.log(math.tau * math.e * noise)
    if column_scales is not None:  # The Jacobian, since each grid point has scales of its own.
        deviance += 2 * white.dimensions * np.log(column_scales).mean()
    bic = samples * deviance + white.dimensions * white.components * np.log(samples)
    summary = fit_summary(white, fit)
    shown = ("converged", "iterations", "variance_explained")
    return {"bic": float(bic)} | {name: summary[name] for name in shown}
