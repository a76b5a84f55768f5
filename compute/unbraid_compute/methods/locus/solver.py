from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.edges import Edges
from unbraid_compute.data.dataset import Dataset, Inputs, Layout
from unbraid_compute.data.matrix import Array, Stacked
from unbraid_compute.methods.locus import iteration, outcome, reduction
from unbraid_compute.methods.locus.associations import Design, design_of
from unbraid_compute.methods.locus.edge_order import check_order
from unbraid_compute.methods.locus.inputs import covariates_of, network_of
from unbraid_compute.methods.locus.iteration import Fit
from unbraid_compute.methods.locus.loadings import Products, products
from unbraid_compute.methods.locus.reduction import Reduced
from unbraid_compute.methods.locus.simulate import simulate_study
from unbraid_compute.methods.locus.spec import Locus
from unbraid_compute.methods.locus.transform import (
    LogTransformed,
    apply_log,
    choose_log_scale,
    compute_log_jacobian,
)
from unbraid_compute.methods.locus.validation import compute_split_half_figures
from unbraid_compute.methods.solver import Maps, Rerun, Seed, Simulation, Solver
from unbraid_compute.numerics.confound_model import ConfoundModel
from unbraid_compute.numerics.nuisance import confound_positions, orthonormal, regressors
from unbraid_compute.numerics.whitening import Whitened
from unbraid_compute.results.confounds import add_confound_model
from unbraid_compute.results.result import Result

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block


@dataclass(frozen=True)
class Prepared:
    reduced: Reduced
    layout: Layout
    picked: Stacked | None
    """The edges of a plain table, in their order. Other data is read where it is."""
    design: Design | None
    log_scale: float | None
    """Of the logarithm that the edges get, if any."""
    confounds: np.ndarray | None
    """(subjects x terms), with a constant."""

    def values(self, inputs: Inputs) -> Array:
        return _transform_values(self.picked or inputs.only.values, self.log_scale)

    def compute_products(self, inputs: Inputs, sources: Array) -> Products:
        """A driver."""
        nuisance = (
            None if self.confounds is None else tasks.call("loadings", orthonormal, self.confounds)
        )
        return products(self.values(inputs), sources, nuisance)

    def edges(self, fit: Fit) -> np.ndarray:
        return fit.edges(self.layout.columns.count)


class LocusSolver(Solver[Locus, Prepared, Fit]):
    def prepare(self, inputs: Inputs, seed: Seed) -> Prepared:
        return tasks.fuse("prepare", partial(self._prepare, inputs), size=inputs.size)

    def _prepare(self, inputs: Inputs) -> Prepared:
        dataset, design, picked = inputs.only, None, None
        network = network_of(dataset)
        if covariates := covariates_of(inputs):
            design = tasks.call("prepare", design_of, covariates, inputs)
        if network.columns is not None:
            picked = tasks.call("prepare", _pick, dataset, network.columns)
        values, log_scale, confounds = picked or dataset.values, None, None
        if (transform := self.spec.get_transform()) != "none":
            log_scale = tasks.call("prepare", choose_log_scale, Stacked([values]), transform)
        if "confounds" in inputs.extras:
            confounds = tasks.call("prepare", _code_confounds, inputs)
        white = reduction.reduce(_transform_values(values, log_scale), self.spec, confounds)
        reduced = tasks.call("start", self._start, white, network.edges, log_scale)
        layout = dataset.layout.model_copy(update={"columns": network.edges})
        return Prepared(reduced, layout, picked, design, log_scale, confounds)

    def _start(self, white: Whitened, edges: Edges, log_scale: float | None) -> Reduced:
        if edges.order_assumed:
            check_order(white.values[: self.spec.components])
        reduced = reduction.with_start(white, self.spec)
        if not log_scale:
            return reduced
        log_jacobian = compute_log_jacobian(white.column_means, len(white.vectors), log_scale)
        return replace(reduced, log_jacobian=log_jacobian)

    def fit(self, prepared: Prepared, seed: Seed) -> Fit:
        return tasks.call("fit", iteration.fit, self.spec, prepared.reduced)

    def finish(self, inputs: Inputs, prepared: Prepared, fit: Fit, seed: Seed) -> Result:
        return tasks.fuse("finish", partial(self._finish, inputs, prepared, fit), size=inputs.size)

    def _finish(self, inputs: Inputs, prepared: Prepared, fit: Fit) -> Result:
        fit = tasks.call("finish", outcome.signed, fit)
        sources = tasks.call("finish", fit.edges, prepared.layout.columns.count)
        sums = prepared.compute_products(inputs, sources)
        parts = prepared.layout, prepared.reduced, prepared.design
        result = tasks.call("finish", outcome.assemble, self.spec, *parts, fit, sources, sums)
        result.summary["transform"] = "log1p" if prepared.log_scale else "none"
        if prepared.log_scale:
            result.summary["transform_scale"] = prepared.log_scale
        if prepared.confounds is not None:
            model = tasks.call("finish", ConfoundModel.fit, prepared.values(inputs), inputs, 0)
            add_confound_model(result, model)
        return result

    def score(self, inputs: Inputs, prepared: Prepared, fit: Fit, seed: Seed) -> dict[str, Any]:
        sources = prepared.edges(fit)
        sums = prepared.compute_products(inputs, sources)
        total = prepared.reduced.white.total * sources.shape[1]
        return compute_split_half_figures(
            self.spec, prepared.values(inputs), prepared.confounds, total, seed.generator()
        ) | outcome.figures(self.spec, prepared.reduced, fit, sources, sums)

    def rerun(self, inputs: Inputs, prepared: Prepared, rerun: Rerun) -> Fit:
        reduced, count = prepared.reduced, self.spec.components
        if rerun.bootstrap:
            rng = rerun.bootstrap.generator()
            reduced = reduction.resampled(
                prepared.values(inputs), self.spec, prepared.confounds, reduced, rng
            )
        if rerun.random_start:
            rotation = rerun.seed.generator().standard_normal((count, count))
            start = reduction.rotate(reduced.white.values[:count], rotation)
            reduced = replace(reduced, start=start)
        return iteration.fit(self.spec, reduced)

    def maps(self, prepared: Prepared, fit: Fit) -> Maps:
        return {"": prepared.edges(fit)}

    def finish_consensus(
        self, inputs: Inputs, prepared: Prepared, fit: Fit, maps: Maps, seed: Seed
    ) -> Result:
        return self.finish(inputs, prepared, tasks.call("finish", _nearest, fit, maps[""]), seed)

    def as_fitted(self, result: Result, values: np.ndarray) -> np.ndarray:
        scale = result.summary.get("transform_scale")
        return apply_log(values, scale) if scale else values

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.locus.report import blocks

        return blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        study = simulate_study(seed=seed)
        return Simulation(Locus(components=3), study.dataset(), {"sources": study.sources}, 0.99)


def _transform_values(values: Array, log_scale: float | None) -> Array:
    return Stacked([LogTransformed(Stacked([values]), log_scale)]) if log_scale else values


def _code_confounds(inputs: Inputs) -> np.ndarray:
    return regressors(inputs.extras["confounds"], confound_positions(inputs), "confounds")


def _pick(dataset: Dataset, columns: np.ndarray) -> Stacked:
    return Stacked([np.asarray(dataset.values).take(columns, axis=1)])


def _nearest(fit: Fit, maps: np.ndarray) -> Fit:
    """An average of networks has no low rank, and so no node coordinates, until it is cut."""
    pairs = zip(maps.astype(np.float32), fit.sources, strict=True)
    return replace(fit, sources=[iteration.approximate(*pair) for pair in pairs])
