"""From runs to the subspace of maps that they share, in two steps."""

from dataclasses import dataclass, replace

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.matrix import Array, Stacked, size_of
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.group_ica.spec import GroupICA
from unbraid_compute.numerics.footprint import READ_BYTES
from unbraid_compute.numerics.infomax import infomax
from unbraid_compute.numerics.series import scaling
from unbraid_compute.numerics.series.detection import count_dummy_volumes
from unbraid_compute.numerics.series.passes import measure_columns
from unbraid_compute.numerics.series.runs import RunData
from unbraid_compute.numerics.series.time_courses import has_mean_intensity, require_mean_intensity
from unbraid_compute.numerics.whitening import Whitened, whiten

NOISE_DISCOUNT = 0.9
"""For a single run, the weight of a principal component at the noise level is 1 less this."""
CANDIDATE_RATIO = 0.5
"""Group eigenvalues above this share of the last one needed are too close to it to be dropped."""
SMALL_EXTENT = 0.25
"""A source that covers less than this share of the median source's columns loses weight."""


@dataclass(frozen=True)
class ReducedRun:
    values: Stacked
    """(subject components x columns): weighted combinations of whitened principal components."""
    column_terms: Stacked
    """(4 x columns), to be summed over runs: see `_PooledColumns`."""
    dummy_count: int
    has_mean: bool
    retained: float
    """The share of the scaled run's variance that its components hold."""


@dataclass(frozen=True)
class _PooledColumns:
    """Each is (columns,)."""

    means: np.ndarray
    inverse_variance_scales: np.ndarray
    inverse_noise_scales: np.ndarray
    offset_products: np.ndarray
    """The row means that the runs' components lost, times these components."""


@dataclass(frozen=True)
class GroupSubspace:
    white: Whitened
    """Only its values, eigenvalues and column means describe the study."""
    column_scales: np.ndarray


def reduce_run(spec: GroupICA, run_count: int, item: tuple[RunData, float]) -> ReducedRun:
    """`item` has the run and its share of its subject's weight."""
    run, subject_share = item
    if size_of(run.values) <= READ_BYTES:
        run = replace(run, values=np.asarray(run.values))
    run = replace(run, dummy_count=count_dummy_volumes(run))
    values, nuisance = run.steady_values, run.build_nuisance()
    assert spec.subject_components
    try:
        moments = measure_columns(values, nuisance)
        median = moments.median_squares
        scales = np.ones_like(moments.squares)
        if spec.scale_voxels:
            scales = scaling.compute_variance_scales(moments.squares, median)
        matrix: Array = scaling.ScaledMatrix(values, scales, np.sqrt(median), True)
        white = whiten(
            np.asarray(matrix) if isinstance(values, np.ndarray) else matrix,
            spec.subject_components,
            nuisance,
            at_most=True,
            input_noise=scaling.compute_input_noise(
                values, moments.means, scales * np.sqrt(median)
            ),
        )
    except InvalidInput as error:
        raise InvalidInput(f"{run.name}: {str(error).removeprefix('data: ')}") from None
    rank = white.dimensions if white.components == spec.subject_components else white.components
    if rank < spec.components:
        raise InvalidInput(
            f"components: {spec.components} were asked for, but {run.name} has rank {rank} once "
            f"means, trends and confounds are removed. Ask for at most {rank}, or leave that run "
            "out."
        )
    if spec.intensity_scale == "mean":
        require_mean_intensity(run.name, moments, len(nuisance))

    noise_scales = scaling.compute_noise_scales(
        white, min(spec.components, white.components), moments.squares / median, scales
    )
    weighting = np.sqrt(subject_share) * _build_weighting(white, run_count)
    weighted = weighting.astype(np.float32) @ white.values
    column_terms = [
        moments.means / run_count,
        subject_share / scales,
        subject_share / noise_scales,
        (weighting @ white.offsets).astype(np.float32) @ weighted,
    ]
    return ReducedRun(
        Stacked([weighted]),
        Stacked([np.array(column_terms, np.float32)]),
        run.dummy_count,
        has_mean_intensity(moments, len(nuisance)),
        float(white.eigenvalues[: white.components].sum() / white.total),
    )


def _build_weighting(white: Whitened, run_count: int) -> np.ndarray:
    """(components x components), to multiply a run's whitened components by.

    Whitening lets the group keep what runs share, and not what has most variance in a few.
    Components near the noise level weigh less in a small group, where they could pass for shared.
    Time courses gain weight with their lag-1 autocorrelation, up to a factor of 2, since the BOLD
    response is slower than pulsation and thermal noise.
    """
    eigenvalues = white.eigenvalues[: white.components]
    noise_level = (white.total - eigenvalues[:-1].sum()) / (white.dimensions - white.components + 1)
    noise_shares = np.clip(noise_level / eigenvalues, 0, 1)
    signal_weights = 1 - NOISE_DISCOUNT / np.sqrt(run_count) * noise_shares
    lagged = white.vectors[1:].T @ white.vectors[:-1]
    autocorrelations, axes = np.linalg.eigh((lagged + lagged.T) / 2)
    return np.sqrt(np.outer(1 + autocorrelations.clip(0), signal_weights)) * axes.T


def reduce_group(spec: GroupICA, runs: list[ReducedRun], subject_count: int) -> GroupSubspace:
    """A driver."""
    stack = Stacked([run.values for run in runs])
    spare_count = spec.candidate_count - spec.components
    white = whiten(
        stack,
        spec.candidate_count,
        centre_rows=False,
        at_most=True,
        loadings=False,
        spare_count=spare_count,
    )
    if white.components < spec.components:
        raise InvalidInput(
            f"components: {spec.components} were asked for, but the runs' principal components "
            f"have rank {white.components} together. Ask for fewer, or for more subject_components."
        )
    white = replace(white, vectors=np.empty((0, white.components)), row_means=np.empty(0))
    pooled = tasks.call("reduce", _pool_columns, [run.column_terms for run in runs])
    return tasks.call("reduce", _choose_subspace, white, pooled, spec.components, subject_count)


def _pool_columns(parts: list[Stacked]) -> _PooledColumns:
    totals = np.zeros(parts[0].shape)
    for part in parts:
        tasks.checkpoint()
        totals += np.asarray(part)
    return _PooledColumns(*totals)


def _choose_subspace(
    white: Whitened, pooled: _PooledColumns, component_count: int, subject_count: int
) -> GroupSubspace:
    eigenvalues = white.eigenvalues[: white.components]
    count = int(np.sum(eigenvalues > CANDIDATE_RATIO * eigenvalues[component_count - 1]))
    maps, eigenvalues = white.values[:count], eigenvalues[:count]
    offsets = maps @ pooled.offset_products.astype(np.float32) / (maps.shape[1] * eigenvalues)
    factors = pooled.inverse_noise_scales / pooled.inverse_variance_scales
    candidates = scaling.whiten_rescaled(maps, offsets, factors)
    axes = np.eye(count)
    if count > component_count:
        axes = _find_shared_axes(candidates, eigenvalues)[:component_count]
    # Orthonormal combinations of the candidates that span the chosen axes, largest first.
    spanning = (axes * np.sqrt(axes**2 @ eigenvalues)[:, None]) @ candidates.dewhitening
    _, sizes, rotation = np.linalg.svd(spanning, full_matrices=False)
    subspace = replace(
        candidates,
        values=rotation.astype(np.float32) @ candidates.values,
        vectors=np.empty((0, component_count)),
        eigenvalues=sizes**2,
        column_means=pooled.means,
    )
    column_scales = np.maximum(subject_count / pooled.inverse_noise_scales, 1)
    return GroupSubspace(subspace, column_scales)


def _find_shared_axes(candidates: Whitened, eigenvalues: np.ndarray) -> np.ndarray:
    """Principal axes (rows) of the group's components, after weighting each source by its presence.

    Networks with correlated time courses have weak contrasts, which plain principal components
    rank below artefacts that only some runs have. A rough ICA tells these apart: a source's
    presence is its mean squared correlation with the runs' components, times their number. Large
    vessels are present in every run, so sources of very small extent also lose weight.
    """
    rough = infomax(
        candidates.values,
        np.random.default_rng(0),
        density="skewed",
        tolerance=5e-3,
        max_iterations=50,
    )
    sources = rough.matrix @ np.linalg.inv(candidates.dewhitening)
    sources /= np.linalg.norm(sources, axis=1, keepdims=True)
    presence = sources**2 @ eigenvalues
    squares = np.square(rough.matrix.astype(np.float32) @ candidates.values)
    extents = squares.sum(axis=1) ** 2 / np.vecdot(squares, squares)
    weights = presence * np.minimum(extents / (SMALL_EXTENT * np.median(extents)), 1)
    loadings = np.sqrt(eigenvalues)[:, None] * np.linalg.inv(sources)
    return np.linalg.svd((loadings * weights) @ sources)[2]
