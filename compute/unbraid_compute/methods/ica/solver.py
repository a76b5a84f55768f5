from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.methods.ica.preparation import Prepared, prepare_matrix, prepare_series
from unbraid_compute.methods.ica.simulate import simulate_fmri
from unbraid_compute.methods.ica.spec import ICA
from unbraid_compute.methods.solver import Maps, Rerun, Seed, Simulation, Solver
from unbraid_compute.numerics import order, spatial
from unbraid_compute.numerics.components import components_of
from unbraid_compute.numerics.infomax import Unmixing
from unbraid_compute.numerics.nuisance import nuisance_basis
from unbraid_compute.numerics.series.description import build_run_table
from unbraid_compute.numerics.series.smoothing import replace_values
from unbraid_compute.results.confounds import add_confound_model
from unbraid_compute.results.result import DATA, Result

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block


class ICASolver(Solver[ICA, Prepared, Unmixing]):
    def prepare(self, inputs: Inputs, seed: Seed) -> Prepared:
        prepare = prepare_series if inputs.only.rows.kind == "time" else prepare_matrix
        return tasks.fuse("prepare", partial(prepare, self.spec, inputs), size=inputs.size)

    def fit(self, prepared: Prepared, seed: Seed) -> Unmixing:
        return tasks.call("fit", spatial.unmix, prepared.white.values, self.spec, seed.generator())

    def finish(self, inputs: Inputs, prepared: Prepared, fit: Unmixing, seed: Seed) -> Result:
        return tasks.call("finish", self._finish, inputs.only.layout, prepared, fit)

    def _finish(self, layout: Layout, prepared: Prepared, fit: Unmixing) -> Result:
        white = prepared.white
        found = components_of(fit.matrix, white.values, white.dewhitening)
        result = Result(
            arrays={
                "sources": found.sources,
                "loadings": found.loadings,
                "column_means": white.column_means,
                "row_means": white.row_means,
                "unmixing": found.unmixing @ prepared.projection,
            },
            dimensions={
                "sources": ["component", "column"],
                "loadings": ["row", "component"],
                "column_means": ["column"],
                "row_means": ["row"],
                "unmixing": ["component", "row"],
            },
            layouts={DATA: layout},
            summary=spatial.fit_summary(white, fit) | {"notes": []},
            table_columns={"components": spatial.component_table(white, fit, found)},
        )
        if prepared.series:
            _add_series(result, prepared)
        if (scales := prepared.column_scales) is not None:
            result.arrays["column_scales"], result.dimensions["column_scales"] = scales, ["column"]
            if not prepared.series:
                result.arrays["column_means"] = white.column_means * scales
        add_confound_model(result, prepared.confound_model)
        if self.spec.components == "auto":
            _add_order(result, prepared)
        return result

    def score(
        self, inputs: Inputs, prepared: Prepared, fit: Unmixing, seed: Seed
    ) -> dict[str, Any]:
        dataset, series = replace_values(inputs.only, prepared.transformed), prepared.series
        values = series.build_matrix(dataset) if series else dataset.values
        detrend = self.spec.preprocessing.detrend
        nuisance = series.nuisance if series else nuisance_basis(inputs, detrend)
        samples = order.independent_columns(values, dataset.columns, nuisance, prepared.white)
        density, scales = self.spec.density, prepared.column_scales
        return spatial.grid_figures(prepared.white, fit, density, samples, scales)

    def rerun(self, inputs: Inputs, prepared: Prepared, rerun: Rerun) -> Unmixing:
        bootstrap = rerun.bootstrap.generator() if rerun.bootstrap else None
        return spatial.unmix(prepared.white.values, self.spec, rerun.seed.generator(), bootstrap)

    def basis(self, prepared: Prepared) -> Maps:
        return {"": prepared.white.values}

    def maps(self, prepared: Prepared, fit: Unmixing) -> Maps:
        return {"": fit.matrix}

    def finish_consensus(
        self, inputs: Inputs, prepared: Prepared, fit: Unmixing, maps: Maps, seed: Seed
    ) -> Result:
        return self.finish(inputs, prepared, replace(fit, matrix=maps[""]), seed)

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.ica.report import blocks

        return blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        dataset, sources = simulate_fmri(seed)
        return Simulation(ICA(components=len(sources)), dataset, {"sources": sources})


def _add_series(result: Result, prepared: Prepared) -> None:
    """Put the dummy volumes and each run's gain back into the arrays that have rows."""
    series, rows, arrays = prepared.series, result.layouts[DATA].rows, result.arrays
    assert series
    arrays["loadings"] = series.restore_rows(rows, result["loadings"])
    arrays["row_means"] = series.restore_rows(rows, result["row_means"])
    arrays["unmixing"] = series.restore_rows(rows, result["unmixing"], axis=1, power=-1)
    result.summary |= series.summarize(rows)
    result.table_columns["runs"] = build_run_table(rows, series.dummy_counts)


def _add_order(result: Result, prepared: Prepared) -> None:
    eigenvalues = prepared.spectrum
    columns = prepared.white.values.shape[1]
    samples = order.independent_samples(eigenvalues, columns / prepared.smoothness)
    curves = order.order_curves(eigenvalues, samples)
    result.summary["independent_columns"] = round(samples)
    result.table_columns["order"] = {
        "components": list(range(1, len(curves.mdl) + 1)),
        "eigenvalue": eigenvalues[: len(curves.mdl)].tolist(),
        "mdl": curves.mdl.tolist(),
        "evidence": curves.evidence.tolist(),
    }
