"""A backup is a data folder of its own, with SQLite and a store, whatever the server uses."""

import tempfile
from pathlib import Path

from filelock import FileLock
from sqlalchemy import insert, select

from unbraid.discovery import TOKEN
from unbraid.errors import Conflict, StorageError
from unbraid_compute.errors import InvalidInput
from unbraid_service.database.tables import files, identity, metadata, outputs, users
from unbraid_service.lab import Lab, open_lab
from unbraid_service.server import alone
from unbraid_service.settings import Settings
from unbraid_service.store.objects import MARKER, storing
from unbraid_service.work.published import keys_of
from unbraid_service.work.trash import BACKUP_LOCK

COMPLETE = "backup-complete"


def _folder(folder: Path) -> Settings:
    return Settings(data_dir=folder, database=None, store=None)


def back_up(settings: Settings, folder: Path) -> None:
    """The server may be running. It puts off deleting from the store until this is done."""
    if folder.exists() and any(folder.iterdir()):
        raise InvalidInput(f"{folder} is not empty. Each backup needs a folder of its own.")
    if not settings.database and not (settings.data_dir / "unbraid.db").exists():
        raise InvalidInput(f"No server has stored anything in {settings.data_dir}.")
    source = open_lab(settings)
    with FileLock(settings.data_dir / BACKUP_LOCK):
        _copy(source, open_lab(_folder(folder)))
    (folder / COMPLETE).touch()


def restore(folder: Path, settings: Settings) -> None:
    if not (folder / COMPLETE).exists():
        raise InvalidInput(f"{folder} is not a complete backup.")
    with alone(settings):
        _copy(open_lab(_folder(folder)), open_lab(settings))
        (settings.data_dir / TOKEN).unlink(missing_ok=True)


def _copy(source: Lab, target: Lab) -> None:
    """What a snapshot of the database refers to was stored before it, and never changes."""
    with source.database.snapshot() as old, target.database.write() as new:
        if new.scalar(select(users.c.name)):
            raise Conflict("The database to restore into has users. Use an empty one.")
        for table in metadata.sorted_tables:
            rows = old.execute(select(table).execution_options(yield_per=100)).mappings()
            for some in rows.partitions() if table is not identity else []:
                new.execute(insert(table), [dict(row) for row in some])
        keys = [key for key in source.store.keys() if key != MARKER]  # noqa: SIM118
        needed = {f"files/{folder}" for folder in old.scalars(select(files.c.folder)) if folder}
        needed.update(*map(keys_of, old.scalars(select(outputs.c.manifest))))
        if missing := needed - {part for key in keys for part in (key, key.rpartition("/")[0])}:
            raise StorageError(f"The store lacks {len(missing)} things, such as {min(missing)}.")
        for key in keys:
            with storing(f"copy {key}"), tempfile.TemporaryDirectory(dir=target.uploads) as scratch:
                with (copy := Path(scratch, "copy")).open("wb") as file:
                    file.writelines(source.store.stream(key))
                target.store.adopt(key, copy)
        target.store.sync("")
