"""Transactions that behave alike on SQLite and PostgreSQL."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, create_engine, event
from sqlalchemy.exc import ArgumentError, InterfaceError, OperationalError

from unbraid.errors import Conflict, StorageFull, Unavailable
from unbraid_compute.errors import InvalidInput


class Database:
    def __init__(self, url: str) -> None:
        self.sqlite = url.startswith("sqlite")
        self._writer = threading.Lock()
        try:
            self.engine = create_engine(
                url.replace("postgresql://", "postgresql+psycopg://", 1),
                pool_size=16,
                max_overflow=48,
                hide_parameters=True,
            )
        except (ArgumentError, ImportError) as error:
            raise InvalidInput(
                f"database: {error}. PostgreSQL needs unbraid's extra `postgres`."
            ) from None
        if self.sqlite:
            event.listen(self.engine, "connect", _set_up_sqlite)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (OperationalError, InterfaceError) as error:
            if "disk is full" in str(error) or "No space left" in str(error):
                raise StorageFull("The disk of the server's database is full.") from error
            raise Unavailable("The server's database does not answer.") from error

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Writers take turns, so that what one has read still holds when it commits."""
        with self._writer, self.read() as connection:
            if self.sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """All reads see the same moment."""
        with self.read() as connection:
            steady = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql("BEGIN" if self.sqlite else steady)
            yield connection

    def migrate(self) -> None:
        with self.write() as connection:
            try:
                command.upgrade(migration_config(connection), "head")
            except CommandError as error:
                raise Conflict(f"The database is of a later unbraid than this: {error}") from None


def migration_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).parent / "migrations")
    config.set_main_option("script_location", folder.replace("%", "%%"))
    return config


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
