"""All that one server consists of."""

import secrets
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sqlalchemy import insert, select

from unbraid.errors import Conflict
from unbraid_service.database.connection import Database
from unbraid_service.database.tables import identity, users
from unbraid_service.settings import Settings
from unbraid_service.store.objects import MARKER, Store, fsync, open_store, storing
from unbraid_service.work.changes import Changes
from unbraid_service.work.supervisor import Supervisor


@dataclass(frozen=True)
class Lab:
    settings: Settings
    database: Database
    store: Store
    marker: str

    @cached_property
    def changes(self) -> Changes:
        return Changes()

    @cached_property
    def supervisor(self) -> Supervisor:
        return Supervisor(self)

    @property
    def uploads(self) -> Path:
        """The folder of uploads that are under way."""
        return self.settings.data_dir / "uploads"


def open_database(settings: Settings) -> Database:
    settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
    if not settings.database:
        (settings.data_dir / "unbraid.db").touch(0o600)
    database = Database(settings.database_url)
    database.migrate()
    return database


def open_lab(settings: Settings) -> Lab:
    """Set up what is missing. A database is never used with another's store."""
    database, location = open_database(settings), settings.store_location
    (settings.data_dir / "uploads").mkdir(0o700, exist_ok=True)
    if "://" not in location:
        Path(location).mkdir(0o700, parents=True, exist_ok=True)
    with storing(f"open the store at {location}"):
        store = open_store(location)
        found = store.marker()
    with database.write() as connection:
        if (marker := connection.scalar(select(identity))) is None:
            connection.execute(insert(identity).values(id=(marker := secrets.token_hex(16))))
        unused = connection.scalar(select(users.c.name).where(users.c.stored > 0)) is None
    if found is None and unused:
        store.put(MARKER, marker.encode())
        if store.folder:
            fsync(store.folder / MARKER)
    elif found != marker:
        raise Conflict(
            f"The store at {location} does not belong to this database. Check both settings, "
            "and that the store's disk is mounted."
        )
    return Lab(settings, database, store, marker)
