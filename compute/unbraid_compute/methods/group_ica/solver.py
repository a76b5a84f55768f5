from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.data.listing import listed
from unbraid_compute.data.matrix import Array, Stacked
from unbraid_compute.data.rows import Rows
from unbraid_compute.methods.group_ica.dual import GroupMaps, Subject, regress_subject
from unbraid_compute.methods.group_ica.reduction import ReducedRun, reduce_group, reduce_run
from unbraid_compute.methods.group_ica.simulate import simulate_study
from unbraid_compute.methods.group_ica.spec import SMALL_STUDY, GroupICA
from unbraid_compute.methods.group_ica.study import group_by_person, study_of
from unbraid_compute.methods.group_ica.subject_runs import split_subjects
from unbraid_compute.methods.solver import Maps, Rerun, Seed, Simulation, Solver
from unbraid_compute.numerics import order, spatial
from unbraid_compute.numerics.components import components_of
from unbraid_compute.numerics.infomax import Unmixing
from unbraid_compute.numerics.series.description import build_run_table, summarize_dummy_volumes
from unbraid_compute.numerics.series.joined import count_items_per_task
from unbraid_compute.numerics.series.runs import RunData
from unbraid_compute.numerics.series.smoothing import smooth_values
from unbraid_compute.numerics.series.time_courses import IntensityScale, SpatialRegression, fit_run
from unbraid_compute.numerics.whitening import Whitened
from unbraid_compute.results.result import DATA, Result, Table

if TYPE_CHECKING:
    from unbraid_compute.report.blocks import Block

SCORED_RUNS = 20
"""A grid point's criterion is computed on at most this many runs."""


@dataclass(frozen=True)
class Prepared:
    white: Whitened
    column_scales: np.ndarray
    smoothed: Stacked | None
    dummy_counts: dict[str, list[int]]
    """Per subject, that of each run."""
    retained: list[float]
    """Per subject, the share of its variance that went into the group."""
    intensity_scale: IntensityScale
    notes: list[str]
    reduced_runs: dict[str, list[ReducedRun]]
    """Per subject. Those of a small study are not kept, since storing them would take longer."""


class GroupICASolver(Solver[GroupICA, Prepared, Unmixing]):
    def prepare(self, inputs: Inputs, seed: Seed) -> Prepared:
        driver = partial(self._prepare, inputs)
        return tasks.fuse("reduce", driver, size=0) if inputs.size <= SMALL_STUDY else driver()

    def _prepare(self, inputs: Inputs) -> Prepared:
        steps = self.spec.preprocessing
        smoothed = smooth_values(study_of(inputs), steps.smoothing_fwhm)
        subjects = split_subjects(inputs, steps, smoothed)
        by_subject = self._reduce_runs(subjects, inputs)
        reduced = list(chain(*by_subject.values()))
        group = reduce_group(self.spec, reduced, len(subjects))

        pairs = zip(chain(*subjects.values()), reduced, strict=True)
        demeaned = [run.name for run, reduction in pairs if not reduction.has_mean]
        scale, notes = self.spec.intensity_scale, []
        if scale == "auto":
            scale = "noise" if demeaned else "mean"
            if 0 < len(demeaned) < len(reduced):
                notes.append(
                    "All runs were scaled by their residual noise, because some have no mean "
                    f"intensity: {listed(demeaned)}. Check that they were preprocessed alike."
                )
        return Prepared(
            group.white,
            group.column_scales,
            smoothed,
            {name: [run.dummy_count for run in runs] for name, runs in by_subject.items()},
            [fmean(run.retained for run in runs) for runs in by_subject.values()],
            scale,
            notes,
            by_subject if inputs.size > SMALL_STUDY else {},
        )

    def _reduce_runs(
        self, subjects: dict[str, list[RunData]], inputs: Inputs
    ) -> dict[str, list[ReducedRun]]:
        """A driver, for any of the subjects of `inputs`."""
        run_count = len(study_of(inputs).rows.runs)
        shares = [(run, 1 / len(runs)) for runs in subjects.values() for run in runs]
        reduce = partial(reduce_run, self.spec, run_count)
        reduced = iter(
            tasks.map("reduce", reduce, shares, batch=count_items_per_task(run_count, inputs.size))
        )
        return {name: [next(reduced) for _ in runs] for name, runs in subjects.items()}

    def prepare_subset(
        self, inputs: Inputs, prepared: Prepared, subjects: np.ndarray, seed: Seed
    ) -> Prepared:
        people = group_by_person(prepared.dummy_counts)
        names = [name for index in subjects for name in people[index]]
        if not (reduced := prepared.reduced_runs):
            runs = self._list_subjects(inputs, prepared)
            reduced = self._reduce_runs({name: runs[name] for name in names}, inputs)
        group = reduce_group(self.spec, [r for name in names for r in reduced[name]], len(names))
        return replace(prepared, white=group.white, column_scales=group.column_scales)

    def _list_subjects(self, inputs: Inputs, prepared: Prepared) -> dict[str, list[RunData]]:
        subjects = split_subjects(inputs, self.spec.preprocessing, prepared.smoothed)
        return {
            name: [
                replace(run, dummy_count=count)
                for run, count in zip(runs, prepared.dummy_counts[name], strict=True)
            ]
            for name, runs in subjects.items()
        }

    def fit(self, prepared: Prepared, seed: Seed) -> Unmixing:
        return tasks.call("fit", spatial.unmix, prepared.white.values, self.spec, seed.generator())

    def rerun(self, inputs: Inputs, prepared: Prepared, rerun: Rerun) -> Unmixing:
        bootstrap = rerun.bootstrap.generator() if rerun.bootstrap else None
        return spatial.unmix(prepared.white.values, self.spec, rerun.seed.generator(), bootstrap)

    def score(
        self, inputs: Inputs, prepared: Prepared, fit: Unmixing, seed: Seed
    ) -> dict[str, Any]:
        """The runs count as joined in time, each scaled to the same variance."""
        runs = [run for runs in self._list_subjects(inputs, prepared).values() for run in runs]
        runs = runs[:: -(-len(runs) // SCORED_RUNS)]
        regression = SpatialRegression.from_maps(prepared.white.values, prepared.column_scales)
        fits = [fit_run(run, regression, "none") for run in runs]
        loadings = np.vstack([f.time_courses[:, :-1] / np.sqrt(f.mean_squares) for f in fits])
        white = replace(
            prepared.white,
            eigenvalues=np.linalg.svdvals(loadings) ** 2,
            total=sum(f.total_variance / f.mean_squares for f in fits),
            dimensions=sum(min(f.free_rows, len(prepared.column_scales) - 1) for f in fits),
        )
        columns, first = study_of(inputs).columns, runs[0]
        samples = order.independent_columns(first.steady_values, columns, first.build_nuisance())
        return spatial.grid_figures(white, fit, self.spec.density, samples, prepared.column_scales)

    def basis(self, prepared: Prepared) -> Maps:
        return {"": prepared.white.values}

    def maps(self, prepared: Prepared, fit: Unmixing) -> Maps:
        return {"": fit.matrix}

    def finish_consensus(
        self, inputs: Inputs, prepared: Prepared, fit: Unmixing, maps: Maps, seed: Seed
    ) -> Result:
        return self.finish(inputs, prepared, replace(fit, matrix=maps[""]), seed)

    def finish(self, inputs: Inputs, prepared: Prepared, fit: Unmixing, seed: Seed) -> Result:
        driver = partial(self._finish, inputs, prepared, fit)
        return tasks.fuse("finish", driver, size=0) if inputs.size <= SMALL_STUDY else driver()

    def _finish(self, inputs: Inputs, prepared: Prepared, fit: Unmixing) -> Result:
        layout, recordings = study_of(inputs).layout, self._list_subjects(inputs, prepared)
        group, table = tasks.call(
            "finish", _build_group_maps, prepared.white, prepared.column_scales, fit
        )
        regress = partial(regress_subject, group, prepared.intensity_scale)
        batch = count_items_per_task(len(recordings), inputs.size)
        subjects = tasks.map("dual regression", regress, recordings.items(), batch=batch)
        places = [[run.span for run in runs] for runs in recordings.values()]
        loadings, row_means = tasks.call("finish", _join, [s.courses for s in subjects], places)
        similarity = np.array([subject.similarity for subject in subjects], float)

        per_subject = ["subjects/row", "component"]
        arrays: dict[str, tuple[Array, list[str]]] = {
            "sources": (group.sources, ["component", "column"]),
            "loadings": (loadings, ["row", "component"]),
            "amplitudes": (np.array([subject.amplitudes for subject in subjects]), per_subject),
            "similarity": (similarity, per_subject),
            "column_means": (prepared.white.column_means, ["column"]),
            "column_scales": (prepared.column_scales, ["column"]),
            "row_means": (row_means, ["row"]),
        }
        for name, subject in zip(recordings, subjects, strict=True):
            arrays[f"subject_sources/{name}"] = (subject.sources, ["component", "column"])
        run_table = _build_run_table(layout.rows, recordings, subjects)
        dummies = summarize_dummy_volumes(layout.rows, run_table["dummy_volumes"])
        table["variance_explained"] = np.mean([s.component_variance for s in subjects], 0).tolist()
        people = Rows.of_subjects(list(recordings))
        return Result(
            arrays={name: array for name, (array, _) in arrays.items()},
            dimensions={name: axes for name, (_, axes) in arrays.items()},
            layouts={
                DATA: layout,
                "subjects": Layout(rows=people, columns=Variables(count=self.spec.components)),
            },
            summary=spatial.fit_summary(prepared.white, fit)
            | {
                "variance_explained": fmean(subject.variance_explained for subject in subjects),
                "subjects": people.count,
                "runs": len(layout.rows.runs),
                "intensity_scale": prepared.intensity_scale,
                "dummy_volumes": dummies["dummy_volumes"],
                "notes": dummies["notes"] + prepared.notes,
            },
            table_columns={
                "components": table | {"similarity": similarity.mean(axis=0).tolist()},
                "runs": run_table,
                "subjects": _subject_table(recordings, prepared.retained, similarity),
            },
        )

    def report(self, result: Result) -> Iterator["Block"]:
        from unbraid_compute.methods.group_ica.report import blocks

        return blocks(result)

    @classmethod
    def simulate(cls, seed: int) -> Simulation:
        study = simulate_study(seed)
        spec = GroupICA(components=len(study.sources))
        return Simulation(spec, study.dataset, {"sources": study.sources})


def _build_group_maps(
    white: Whitened, column_scales: np.ndarray, fit: Unmixing
) -> tuple[GroupMaps, Table]:
    sizes = np.diag(np.sqrt(white.eigenvalues[: white.components]))
    components = components_of(fit.matrix, white.values, sizes)
    regression = SpatialRegression.from_maps(components.sources, column_scales)
    maps = GroupMaps(components.sources, components.unmixing @ components.unmixing.T, regression)
    return maps, spatial.component_table(white, fit, components)


def _build_run_table(
    rows: Rows, recordings: dict[str, list[RunData]], subjects: list[Subject]
) -> Table:
    """In the order of the study's rows."""
    entries = sorted(
        (run.span.start, name, run.dummy_count, intensity)
        for (name, runs), subject in zip(recordings.items(), subjects, strict=True)
        for run, intensity in zip(runs, subject.intensities, strict=True)
    )
    _, names, dummy_counts, intensities = map(list, zip(*entries, strict=True))
    return build_run_table(rows, dummy_counts) | {"subject": names, "intensity_unit": intensities}


def _join(courses: list[Stacked], places: list[list[slice]]) -> tuple[np.ndarray, np.ndarray]:
    """The loadings and the row means of all subjects, in the order of the study's rows."""
    height = sum(own.shape[0] for own in courses)
    loadings, means = np.empty((height, courses[0].shape[1] - 1), np.float32), np.empty(height)
    for own, spans in zip(courses, places, strict=True):
        tasks.checkpoint()
        values, rows = np.asarray(own), np.r_[*spans]
        loadings[rows], means[rows] = values[:, :-1], values[:, -1]
    return loadings, means


def _subject_table(
    recordings: dict[str, list[RunData]], retained: list[float], similarity: np.ndarray
) -> Table:
    return {
        "subject": list(recordings),
        "runs": [len(runs) for runs in recordings.values()],
        "volumes": [sum(run.values.shape[0] for run in runs) for runs in recordings.values()],
        "variance_retained": retained,
        "similarity": similarity.mean(axis=1).tolist(),
    }
