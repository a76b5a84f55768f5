"""Files: their records, from the start of an upload to their deletion."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select, update

from unbraid.errors import Conflict, NotFound, TooLarge
from unbraid.wire import FileInfo, Page, Upload
from unbraid_compute.errors import InvalidInput
from unbraid_service.database.tables import files, new_id, uses
from unbraid_service.lab import Lab
from unbraid_service.records.paging import Paging
from unbraid_service.records.users import User, room_left
from unbraid_service.store.files import StoredFile
from unbraid_service.store.objects import check_room
from unbraid_service.work.journal import charge, discard
from unbraid_service.work.trash import purge

WHOLE = files.c.folder.is_not(None)


def _info(row: Row[Any]) -> FileInfo:
    return FileInfo.model_validate(row._asdict())


def _own(connection: Connection, owner: str, id: str, *conditions: Any) -> Row[Any]:
    query = select(files).where(files.c.id == id, files.c.owner == owner, *conditions)
    if row := connection.execute(query).first():
        return row
    raise NotFound(f"You have no file with the ID {id}.")


def _state(lab: Lab, row: Row[Any]) -> Upload:
    if row.folder:
        return Upload(id=row.id, offset=row.size, file=_info(row))
    staged = lab.uploads / row.id
    return Upload(id=row.id, offset=staged.stat().st_size if staged.exists() else 0, file=None)


def get_file(lab: Lab, user: User, id: str) -> FileInfo:
    with lab.database.read() as connection:
        return _info(_own(connection, user.name, id, WHOLE))


def list_files(lab: Lab, user: User, paging: Paging) -> Page[FileInfo]:
    with lab.database.read() as connection:
        return paging.page(
            connection, select(files).where(files.c.owner == user.name, WHOLE), _info
        )


def stored_file(connection: Connection, user: User, id: str) -> StoredFile:
    row = _own(connection, user.name, id, WHOLE)
    return StoredFile(f"files/{row.folder}/content", row.name, row.sha256)


def get_upload(lab: Lab, user: User, id: str) -> tuple[Upload, int]:
    """An upload, and the size that it was announced with."""
    with lab.database.read() as connection:
        row = _own(connection, user.name, id)
    return _state(lab, row), row.size


def begin_upload(lab: Lab, user: User, name: str, size: int, sha256: str = "") -> Upload:
    """With a hash, an earlier upload of this user's with the same content is found again."""
    if len(name.encode()) > 255:
        raise InvalidInput("name: a file's name may have at most 255 bytes.")
    if size > lab.settings.max_file_size:
        raise TooLarge(f"{name} is larger than the limit of {lab.settings.max_file_size:,} bytes.")
    row = {"id": new_id("file"), "owner": user.name, "name": name, "size": size, "sha256": sha256}
    with lab.database.write() as connection:
        twins = _twins(connection, user.name, size, sha256) if sha256 else []
        folder = next((twin.folder for twin in twins if twin.folder), None)
        for twin in twins:
            if twin.name == name and (twin.folder or not folder):
                return _state(lab, twin)
        if not folder:
            room_left(connection, lab.settings, user.name, size)
            check_room(lab.uploads, size)
            charge(connection, user.name, size)
        connection.execute(insert(files), row | {"folder": folder, "created": time.time()})
        return _state(lab, _own(connection, user.name, str(row["id"])))


def _twins(connection: Connection, owner: str, size: int, sha256: str) -> list[Row[Any]]:
    query = select(files).filter_by(owner=owner, size=size, sha256=sha256)
    return list(connection.execute(query.order_by(files.c.folder.is_(None), files.c.id)))


def finish_upload(lab: Lab, user: User, id: str, sha256: str) -> FileInfo:
    """Move the staged bytes to the store. They are on disk before the database says so."""
    staged: Path = lab.uploads / id
    size = staged.stat().st_size
    with lab.database.read() as connection:
        row = _own(connection, user.name, id)
        if size > row.size:
            room_left(connection, lab.settings, user.name, size - row.size)
    if row.sha256 not in ("", sha256):
        delete_file(lab, user.name, id)
        raise InvalidInput(
            f"{row.name} arrived with another SHA-256 than was announced, and was discarded. "
            "If it changed meanwhile, send it again."
        )
    lab.store.adopt(f"files/{id}/content", staged)
    lab.store.sync(f"files/{id}")
    with lab.database.write() as connection:
        this = update(files).where(files.c.id == id, ~WHOLE)
        if connection.execute(this.values(folder=id, size=size, sha256=sha256)).rowcount:
            charge(connection, user.name, size - row.size)
        return _info(_own(connection, user.name, id))


def delete_file(lab: Lab, owner: str, id: str, *conditions: Any) -> None:
    with lab.database.write() as connection:
        row = _own(connection, owner, id, *conditions)
        if connection.scalar(select(uses.c.work).where(uses.c.used == id)):
            raise Conflict(f"{row.name} is being read as a dataset. Wait for that, or delete it.")
        connection.execute(delete(files).where(files.c.id == id))
        twins = _twins(connection, owner, row.size, row.sha256)
        if row.folder and any(twin.folder == row.folder for twin in twins):
            return
        charge(connection, owner, -row.size)
        discard(connection, prefix := f"files/{row.folder or id}")
    (lab.uploads / id).unlink(missing_ok=True)
    purge(lab, prefix)


def collect_stalled_uploads(lab: Lab) -> None:
    with lab.database.read() as connection:
        rows = connection.execute(select(files).where(~WHOLE)).all()
    stalled = time.time() - lab.settings.upload_expiry
    for row in rows:
        staged = lab.uploads / row.id
        with suppress(NotFound, FileNotFoundError):
            if (staged.stat().st_mtime if staged.exists() else row.created) < stalled:
                delete_file(lab, row.owner, row.id, ~WHOLE)
