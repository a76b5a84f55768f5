"""Accepting work. All that can be refused is refused here, and what is accepted is on disk."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select

from unbraid.errors import Conflict, QuotaExceeded, TooLarge
from unbraid.wire import DatasetInfo, DatasetRequest, JobInfo, JobRequest, WorkInfo, source_digest
from unbraid_compute import __version__
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.plans.preview import Preview, preview
from unbraid_compute.sources.base import Source
from unbraid_compute.sources.reading import by_modality, source_for
from unbraid_service.database.tables import new_id, uses, works
from unbraid_service.lab import Lab
from unbraid_service.logs import log
from unbraid_service.records.files import stored_file
from unbraid_service.records.users import User, room_left
from unbraid_service.records.works import HEADERS, info_of, succeeded, visible
from unbraid_service.store.files import StoredFile
from unbraid_service.work.drivers import inputs_of, recipe_of
from unbraid_service.work.journal import ACTIVE, UNFINISHED
from unbraid_service.work.published import open_dataset


def submit_dataset(lab: Lab, user: User, request: DatasetRequest) -> DatasetInfo:
    """The same reading of the same files gives the dataset that the user already has."""
    ids = request.files or [str(path) for path in request.source.paths()]  # type: ignore[union-attr]
    with lab.database.write() as connection:
        files = {id: stored_file(connection, user, id) for id in ids}
        source = request.source or _by_endings(files)
        digest = source_digest(source, lambda id: (files[str(id)].name, files[str(id)].sha256))
        if known := _alive(connection, user.name, "data", digest):
            return info_of(lab, known)
        stored = {
            "source": source.model_dump(mode="json"),
            "files": {id: [file.key, file.name, file.sha256] for id, file in files.items()},
            "room": room_left(connection, lab.settings, user.name),
        }
        name = request.name or files[ids[0]].name
        row = _enter(connection, lab, user.name, "data", stored, files, digest=digest, name=name)
    return _start(lab, row)


def _by_endings(files: dict[str, StoredFile]) -> Source:
    """The first file's ending picks the source. Files with other endings are its companions."""
    kind = source_for(next(iter(files.values())).name)
    main = [id for id, file in files.items() if file.name.lower().endswith(kind.suffixes)]
    others = sorted(files.keys() - set(main))
    return kind.of_files([*map(Path, main)], companions=others)


def dry_run(lab: Lab, user: User, request: JobRequest) -> Preview:
    def open_one(id: str) -> Dataset:
        return open_dataset(lab.database, lab.store, succeeded(lab, user, "data", id).id)

    seen = preview(recipe_of(request), inputs_of(request, open_one))
    capacity = lab.supervisor.dispatcher.capacity
    if capacity is not None and seen.memory > capacity:
        raise TooLarge(
            f"This job needs about {seen.memory / 1e9:.2f} GB of memory for one task, and the "
            f"largest worker has {capacity / 1e9:.2f} GB for that. Use fewer components or less "
            "data, or ask for larger workers."
        )
    return seen


def submit_job(lab: Lab, user: User, request: JobRequest, key: str | None = None) -> JobInfo:
    digest = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
    with lab.database.read() as connection:
        if first := _repeated(connection, user, key, digest):
            return info_of(lab, first)
    seen = dry_run(lab, user, request)
    named = [*by_modality(request.data).values(), request.confounds, request.covariates]
    needs = {dataset for dataset in named if dataset}
    with lab.database.write() as connection:
        if first := _repeated(connection, user, key, digest):
            return info_of(lab, first)
        for dataset in needs:
            visible(connection, user, "data", dataset)
        room_left(connection, lab.settings, user.name)
        row = _enter(
            connection,
            lab,
            user.name,
            "job",
            request.model_dump(mode="json"),
            needs,
            digest=digest,
            name=request.name,
            idempotency_key=key,
            fits=seen.fits,
            about={"method": request.spec.method, "memory": seen.memory},
        )
    return _start(lab, row)


def submit_export(lab: Lab, user: User, id: str) -> WorkInfo:
    """A result's files are made when they are first asked for, and are then kept with it."""
    job = succeeded(lab, user, "job", id)
    with lab.database.write() as connection:
        if known := _alive(connection, job.owner, "export", id):
            return info_of(lab, known)
        visible(connection, user, "job", id)
        row = _enter(connection, lab, job.owner, "export", {"job": id}, [], digest=id, fits=0)
    return _start(lab, row)


def _alive(connection: Connection, owner: str, kind: str, digest: str) -> Row[Any] | None:
    rows = connection.execute(HEADERS.filter_by(owner=owner, digest=digest, kind=kind))
    return next((row for row in rows.all() if row.state in (*ACTIVE, "succeeded")), None)


def _repeated(connection: Connection, user: User, key: str | None, digest: str) -> Row[Any] | None:
    query = HEADERS.filter_by(owner=user.name, idempotency_key=key)
    first = connection.execute(query).first() if key else None
    if first and first.digest != digest:
        raise Conflict(f"This Idempotency-Key was used for another request, job {first.id}.")
    return first


def _enter(
    connection: Connection,
    lab: Lab,
    owner: str,
    kind: str,
    request: dict[str, Any],
    needs: Iterable[str],
    fits: int = 1,
    **columns: Any,
) -> Row[Any]:
    unfinished = works.c.state.in_(UNFINISHED), works.c.owner == owner
    queued = connection.scalar(select(func.sum(works.c.fits)).where(*unfinished)) or 0
    if fits and queued + fits > lab.settings.queue_quota:
        raise QuotaExceeded(
            f"You have {queued:,} fits unfinished and this adds {fits:,}, past your quota of "
            f"{lab.settings.queue_quota:,}. Wait for some jobs, or cancel them."
        )
    id = new_id(kind)
    row = {"id": id, "kind": kind, "owner": owner, "name": "", "state": "queued", "fits": fits}
    row |= {"about": {}, "request": request, "version": __version__, "created": time.time()}
    connection.execute(insert(works), row | columns)
    if used := [{"work": id, "used": one} for one in needs]:
        connection.execute(insert(uses), used)
    return connection.execute(HEADERS.where(works.c.id == id)).one()


def _start(lab: Lab, row: Row[Any]) -> Any:
    log.info("work accepted", job=row.id, user=row.owner)
    lab.supervisor.add(row.id, row.owner, row.kind)
    return info_of(lab, row)
