"""The schema. Each change needs a migration. Times are seconds since 1970, in UTC."""

import secrets
import time

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

metadata = MetaData()


def new_id(kind: str) -> str:
    """IDs sort by age, which paging relies on, and do not show how many others there are."""
    return f"{kind}_{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"


def _of_work(name: str = "work") -> Column[str]:
    return Column(name, ForeignKey("works.id", ondelete="CASCADE"), primary_key=True)


identity = Table("identity", metadata, Column("id", String, primary_key=True))
"""One row, which the store's marker repeats."""

users = Table(
    "users",
    metadata,
    Column("name", String, primary_key=True),
    Column("admin", Boolean, nullable=False, default=False),
    Column("disabled", Boolean, nullable=False, default=False),
    Column("storage_quota", BigInteger),
    Column("stored", BigInteger, nullable=False, default=0),
    Column("seconds", Double, nullable=False, default=0),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", ForeignKey("users.name"), nullable=False),
    Column("sha256", String, nullable=False, unique=True),
    Column("label", String, nullable=False),
    Column("created", Double, nullable=False),
    Column("parent", ForeignKey("tokens.id", ondelete="CASCADE")),
    Column("expires", Double),
)
"""A browser's session is a token that expires, and that goes when its parent is revoked."""

files = Table(
    "files",
    metadata,
    Column("id", String, primary_key=True),
    Column("owner", ForeignKey("users.name"), nullable=False),
    Column("name", String, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("sha256", String, nullable=False),
    Column("folder", String),
    Column("created", Double, nullable=False),
    Index("files_by_owner", "owner", "id"),
    Index("files_by_content", "owner", "sha256"),
)
"""`folder` is null during the upload. An owner's files with the same content share one."""

works = Table(
    "works",
    metadata,
    Column("id", String, primary_key=True),
    Column("kind", String, nullable=False),
    Column("owner", ForeignKey("users.name"), nullable=False),
    Column("name", String, nullable=False),
    Column("state", String, nullable=False),
    Column("about", JSON, nullable=False),
    Column("error", JSON),
    Column("digest", String, nullable=False),
    Column("idempotency_key", String),
    Column("fits", Integer, nullable=False),
    Column("size", BigInteger, nullable=False, default=0),
    Column("version", String, nullable=False),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("finished", Double),
    Column("request", JSON, nullable=False),
    Index("works_by_owner", "owner", "kind", "id"),
    Index("works_by_state", "state", "owner", "kind", "id"),
    Index("works_by_digest", "owner", "digest", "kind", "id"),
    Index("works_by_key", "owner", "idempotency_key", unique=True),
)
"""All that has a driver. `kind` is "data" (a dataset), "job", or "export" (a result's files).

`about` holds what lists show of that kind, and `version` wrote the pickles of its tasks.
"""

uses = Table("uses", metadata, _of_work(), Column("used", String, primary_key=True, index=True))
"""The files and datasets that unfinished work needs."""

tasks = Table(
    "tasks",
    metadata,
    _of_work(),
    Column("call", Integer, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("losses", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("output", LargeBinary),
)
"""The tasks of unfinished work that have finished or lost a worker, by the driver's call."""

outputs = Table(
    "outputs",
    metadata,
    _of_work(),
    Column("manifest", JSON, nullable=False),
    Column("document", Text, nullable=False),
)
"""What work has published: where its arrays and files are, and its layout or result document."""

shares = Table(
    "shares", metadata, _of_work(), Column("reader", String, primary_key=True, index=True)
)
LAB = "*"
"""The reader that stands for every user."""

trash = Table(
    "trash",
    metadata,
    Column("prefix", String, primary_key=True),
    Column("since", Double, nullable=False),
)
"""Prefixes of the store under which all that is not published is to be deleted."""
