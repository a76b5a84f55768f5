from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.methods.dica import classes, pooling
from unbraid_compute.methods.dica.features import Features, features_of
from unbraid_compute.methods.dica.regression import chunks_of, regress, without
from unbraid_compute.methods.dica.simulate import simulate_lesions
from unbraid_compute.methods.dica.spec import DICA
from unbraid_compute.methods.solver import Maps, Rerun, Seed, Simulation, Solver, infomax_merit
from unbraid_compute.numerics.components import components_of
from unbraid_compute.numerics.infomax import Density, Unmixing, infomax
from unbraid_compute.numerics.mixtures.em import Mixture
from unbraid_compute.numerics.resampling import draw
from unbraid_compute.numerics.series.description import build_run_table
from unbraid_compute.numerics.whitening import Whitened, whiten
from unbraid_compute.results.confounds import add_confound_model
from unbraid_compute.results.result import DATA, Result

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block

STARTS = 4
MIXTURES, ICA, CLASSES = range(3)
"""The children of a fit's seed."""


@dataclass(frozen=True)
class Fit:
    pool: pooling.Pool
    """Its maps are the sources."""
    unmixing: Unmixing
    mixture: Mixture | None
    """The mixture, if there is only one."""
    sources: np.ndarray | None
    """Kept to save a pass, except in an ensemble."""
    seed: Seed

    @property
    def converged(self) -> bool:
        """A pool is not moved by a few members that stopped early."""
        return (
            self.unmixing.converged and self.pool.not_converged <= self.pool.scores.shape[0] // 10
        )


class DICASolver(Solver[DICA, Features, Fit]):
    def prepare(self, inputs: Inputs, seed: Seed) -> Features:
        return tasks.fuse("prepare", partial(features_of, self.spec, inputs), size=inputs.size)

    def fit(self, prepared: Features, seed: Seed) -> Fit:
        spec, mixture = self.spec, None
        if spec.mixtures == 1:
            pool, mixture = tasks.call(
                "mixture", pooling.single, spec, prepared, seed.child(MIXTURES)
            )
        else:
            pool = pooling.pooled(spec, prepared, seed.child(MIXTURES))
        maps = pooling.project(prepared.statistics, pool.maps)
        white, sphering = tasks.call("whiten", _sphere, maps, pool, prepared.baseline)
        seeds = [seed.child(ICA).child(i) for i in range(STARTS if spec.start == "best" else 1)]
        density = spec.density_for(prepared.name)
        found = tasks.map("unmix", partial(self._unmix, white, density), seeds)
        best = max(found, key=lambda own: (own.converged, infomax_merit(own)))
        pool, sources = tasks.call("unmix", _unmixed, pool, maps, sphering, best)
        return Fit(pool, best, mixture, sources, seed)

    def _unmix(self, white: np.ndarray, density: Density, seed: Seed) -> Unmixing:
        return infomax(
            white,
            seed.generator(),
            start=np.eye(len(white)) if self.spec.start == "identity" else None,
            density=density,
            tolerance=self.spec.tolerance,
            max_iterations=self.spec.max_iterations,
        )

    def fit_columns(self, prepared: Features, positions: np.ndarray, seed: Seed) -> Fit:
        """Fit to some columns only, in a task. `maps` still gives the sources on all of them."""
        part = replace(prepared, statistics=prepared.statistics.at(positions))
        return replace(self.fit(part, seed), sources=None)

    def rerun(self, inputs: Inputs, prepared: Features, rerun: Rerun) -> Fit:
        """The mixtures always start at random, so `start="identity"` stays as it is."""
        if rerun.bootstrap is None:
            return replace(self.fit(prepared, rerun.seed), sources=None)
        positions = draw(prepared.statistics.columns, rerun.bootstrap.generator())
        return self.fit_columns(prepared, positions, rerun.seed)

    def maps(self, prepared: Features, fit: Fit) -> Maps:
        sources = fit.sources
        if sources is None:
            sources = pooling.project(prepared.statistics, fit.pool.maps)
        if prepared.is_valid is not None:
            sources = tasks.call("log-odds", Features.expand_columns, prepared, sources)
        return {"": sources}

    def score(self, inputs: Inputs, prepared: Features, fit: Fit, seed: Seed) -> dict[str, Any]:
        mixture = self._mixture(prepared, fit)
        converged = fit.converged and mixture.converged
        return classes.evidence(prepared, mixture) | {"converged": converged}

    def _mixture(self, prepared: Features, fit: Fit) -> Mixture:
        return fit.mixture or classes.likeliest(self.spec, prepared, fit.seed.child(CLASSES))

    def finish(self, inputs: Inputs, prepared: Features, fit: Fit, seed: Seed) -> Result:
        return self.finish_consensus(inputs, prepared, fit, self.maps(prepared, fit), seed)

    def finish_consensus(
        self, inputs: Inputs, prepared: Features, fit: Fit, maps: Maps, seed: Seed
    ) -> Result:
        mixture, white = self._mixture(prepared, fit), whiten(maps[""], self.spec.components)
        fit = replace(fit, sources=None, mixture=mixture)
        return tasks.call("finish", self._finish, inputs.only, prepared, fit, white)

    def _finish(self, dataset: Dataset, features: Features, fit: Fit, white: Whitened) -> Result:
        mixture = fit.mixture
        assert mixture
        cleaned = (without(features.nuisance, chunk) for chunk in _modelled(dataset, features))
        # The maps have unit variance over all columns, of which the invalid ones are 0.
        (valid_maps,) = features.select_valid_columns([white.values])
        valid_share = valid_maps.shape[1] / white.values.shape[1]
        rows = regress(features.select_valid_columns(cleaned), valid_maps)
        # Different measures have different units, and so count equally.
        spreads = np.sqrt(rows.variances) if features.name == "measures" else np.ones(1)
        total = valid_share * float(np.sum(rows.variances / spreads**2))
        slopes = valid_share * rows.slopes / spreads[:, None]
        found = components_of(white.dewhitening, white.values, slopes)

        odds = (pooling.odds_of(self.spec, features, mixture, c) for c in features.statistics)
        mixing = valid_share * regress(odds, valid_maps).slopes @ np.linalg.inv(found.unmixing)
        assigned = classes.labels(features, mixture)
        # Centring leaves a rounding error in the invalid columns, whose values may be enormous.
        (valid_sources,) = features.select_valid_columns([found.sources])
        named: classes.Named = {
            "sources": (features.expand_columns(valid_sources), ["component", "column"]),
            "loadings": (found.loadings * spreads[:, None], ["row", "component"]),
            "mixing": (mixing, ["log_odds", "component"]),
            "class_labels": (features.expand_columns(assigned, -1), ["column"]),
            **classes.parameters(features, mixture),
        }
        tables = {
            "components": found.table(total),
            "classes": classes.table(features, mixture, assigned),
        }
        if series := features.series:
            named["row_means"] = (rows.means, ["row"])
            for name, (array, axes) in named.items():
                if "row" in axes:
                    power = {"principal_axes": 0, "class_variances": 2}.get(name, 1)
                    restored = series.restore_rows(dataset.rows, array, axes.index("row"), power)
                    named[name] = (restored, axes)
            named["column_means"] = (series.column_means, ["column"])
            named["column_scales"] = (series.scales, ["column"])
            tables["runs"] = build_run_table(dataset.rows, series.dummy_counts)
        elif features.name == "gaussian" or self.spec.detrend == "none":
            # With these, `Result.project` treats new rows as the fitted ones were treated.
            means = [chunk.mean(axis=0, dtype=np.float64) for chunk in _modelled(dataset, features)]
            named["column_means"] = (np.concatenate(means), ["column"])
            named["row_means"] = (rows.means, ["row"])
        summary = {
            "components": self.spec.components,
            "family": features.name,
            "classes": self.spec.classes,
            "mixtures": self.spec.mixtures,
            "density": self.spec.density_for(features.name),
            "converged": fit.converged and mixture.converged,
            "iterations": fit.unmixing.iterations,
            "gradient": fit.unmixing.gradient,
            "mixture_iterations": mixture.iterations,
            "mixtures_not_converged": fit.pool.not_converged,
            "restarted_classes": fit.pool.restarts,
            "variance_explained": float(np.sum(slopes**2) / total),
            **classes.evidence(features, mixture),
            "notes": [],
            **features.summary,
        }
        result = Result(
            arrays={name: array for name, (array, _) in named.items()},
            dimensions={name: axes for name, (_, axes) in named.items()},
            layouts={DATA: dataset.layout},
            summary=summary,
            table_columns=tables,
        )
        add_confound_model(result, features.confound_model)
        return result

    def as_fitted(self, result: Result, values: np.ndarray) -> np.ndarray:
        return values != 0 if result.summary["family"] == "bernoulli" else values

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.dica.report import blocks

        return blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        dataset, patterns = simulate_lesions(seed)
        return Simulation(
            DICA(components=2, classes=8, mixtures=10), dataset, {"sources": patterns}
        )


def _modelled(dataset: Dataset, features: Features) -> Iterator[np.ndarray]:
    """The data by chunks of columns. A binary map is 1 where it is on, whatever its own value."""
    for chunk in chunks_of(features.get_matrix(dataset)):
        yield chunk != 0 if features.name == "bernoulli" else chunk


def _sphere(
    maps: np.ndarray, pool: pooling.Pool, baseline: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whiten maps that are nearly uncorrelated already, without turning them.

    Principal axes would be arbitrary here, and `start="identity"` would lose its meaning.
    """
    if baseline.size:
        maps = np.hstack([maps, np.broadcast_to(pool.maps(baseline), maps.shape)])
    white = whiten(maps, len(maps))
    sphering = white.vectors @ np.linalg.inv(white.dewhitening)
    return white.vectors.astype(np.float32) @ white.values, sphering


def _unmixed(
    pool: pooling.Pool, maps: np.ndarray, sphering: np.ndarray, fit: Unmixing
) -> tuple[pooling.Pool, np.ndarray]:
    matrix = fit.matrix @ sphering
    pool, sources = pool.mixed(matrix), matrix.astype(np.float32) @ maps
    means = sources.mean(axis=1, dtype=np.float64)
    sources -= means[:, None]
    return replace(pool, shift=pool.shift + means), sources
