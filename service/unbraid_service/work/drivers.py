"""The driver of each kind of work."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter
from sqlalchemy import Row

from unbraid.wire import JobRequest
from unbraid_compute import tasks
from unbraid_compute.data.dataset import Dataset, Inputs
from unbraid_compute.data.matrix import fingerprint, size_of
from unbraid_compute.plans.execute import execute
from unbraid_compute.plans.recipe import Recipe
from unbraid_compute.results.document import ResultDocument
from unbraid_compute.results.result import Result
from unbraid_compute.sources import AnySource
from unbraid_compute.sources.base import Source
from unbraid_compute.sources.reading import by_modality
from unbraid_service.cluster import on_worker
from unbraid_service.store.files import StoredFile, with_companions
from unbraid_service.work.published import Publication, manifest_of, open_dataset, open_result

if TYPE_CHECKING:
    from unbraid_service.lab import Lab

_SOURCE: TypeAdapter[Source] = TypeAdapter(AnySource)


def recipe_of(request: JobRequest) -> Recipe:
    return Recipe(**{name: getattr(request, name) for name in Recipe.model_fields})


def inputs_of(request: JobRequest, open_one: Callable[[str], Dataset]) -> Inputs:
    extras = {"confounds": request.confounds, "covariates": request.covariates}
    return Inputs(
        {name: open_one(dataset) for name, dataset in by_modality(request.data).items()},
        {role: open_one(dataset) for role, dataset in extras.items() if dataset},
    )


def ingest(lab: "Lab", work: Row[Any]) -> Publication:
    files = {id: StoredFile(*fields) for id, fields in work.request["files"].items()}
    source = _SOURCE.validate_python(work.request["source"])
    companions = [files[str(path)] for path in source.companions]
    source = source.model_copy(update={"companions": []})
    placed = with_companions([files[str(path)] for path in source.paths()], companions)
    dataset = source.with_files(lambda path: placed[files[str(path)]]).read()
    digest = dataset.fingerprint or tasks.call("hash", fingerprint, dataset.lazy().values)
    arrays = {"values": dataset.values}
    if dataset.removed_confounds is not None:
        arrays["removed_confounds"] = dataset.removed_confounds
    return Publication(
        dataset.layout.model_dump_json(),
        manifest_of(work.id, arrays, fingerprint=digest),
        sum(map(size_of, arrays.values())),
        {
            "shape": dataset.shape,
            "rows": dataset.rows.kind,
            "columns": dataset.columns.kind,
            "notes": dataset.layout.notes,
        },
    )


def run_job(lab: "Lab", work: Row[Any]) -> Publication:
    request = JobRequest.model_validate(work.request)
    inputs = inputs_of(request, lambda id: open_dataset(lab.database, lab.store, id))
    result = execute(recipe_of(request), inputs)
    return Publication(
        ResultDocument.of(result).model_dump_json(),
        manifest_of(work.id, result.arrays),
        sum(map(size_of, result.arrays.values())),
    )


def export(lab: "Lab", work: Row[Any]) -> Publication:
    files = tasks.call("export", _save, open_result(lab.database, lab.store, work.request["job"]))
    size = sum(file["size"] for file in files.values())
    return Publication("{}", manifest_of(work.id, {}, files=files), size)


def _save(result: Result) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory(dir=on_worker.scratch_folder()) as scratch:
        folder = result.save(scratch)
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        keep = on_worker.attempt.get().keep_file
        return {path.relative_to(folder).as_posix(): keep(path) for path in paths}


DRIVERS = {"data": ingest, "job": run_job, "export": export}
