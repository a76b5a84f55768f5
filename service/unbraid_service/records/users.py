"""Users, their tokens and their quotas."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from unbraid.discovery import TOKEN
from unbraid.errors import Conflict, Forbidden, NotFound, QuotaExceeded, Unauthorized
from unbraid.wire import NewToken, NewUser, TokenInfo, UserChange, UserInfo
from unbraid_service.database.connection import Database
from unbraid_service.database.tables import new_id, tokens, users
from unbraid_service.settings import Settings

TOKENS_PER_USER = 100
_HOLDER = (
    select(users.c.name, users.c.admin, tokens.c.id, tokens.c.expires)
    .join(tokens)
    .where(tokens.c.sha256 == bindparam("sha256"), ~users.c.disabled)
)


@dataclass(frozen=True)
class User:
    """Who is asking."""

    name: str
    admin: bool

    def must_be_admin(self, unless_named: str | None = None) -> None:
        if not self.admin and self.name != unless_named:
            raise Forbidden("Only an administrator may do this.")


def _hash(token: str) -> str:
    """A token has 256 random bits, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _holder(connection: Connection, token: str) -> Any:
    row = connection.execute(_HOLDER, {"sha256": _hash(token)}).first()
    if row is None or (row.expires and row.expires < time.time()):
        raise Unauthorized("The token is unknown or revoked.")
    return row


def authenticate(database: Database, token: str) -> User:
    with database.read() as connection:
        row = _holder(connection, token)
    return User(row.name, row.admin)


def room_left(connection: Connection, settings: Settings, owner: str, needed: int = 0) -> int:
    """Bytes that a user may still store. Fewer than `needed` are refused."""
    user = _info(_row(connection, owner), settings)
    if user.stored + needed > user.storage_quota:
        raise QuotaExceeded(
            f"You store {user.stored:,} bytes of your quota of {user.storage_quota:,}, which "
            f"leaves no room for {needed:,} more. Delete files, datasets or results."
        )
    return user.storage_quota - user.stored


def _row(connection: Connection, name: str) -> Row[Any]:
    if row := connection.execute(select(users).where(users.c.name == name)).first():
        return row
    raise NotFound(f"There is no user {name}.")


def _info(row: Row[Any], settings: Settings) -> UserInfo:
    quota = settings.storage_quota if row.storage_quota is None else row.storage_quota
    return UserInfo.model_validate(row._asdict() | {"storage_quota": quota})


@dataclass(frozen=True)
class Accounts:
    database: Database
    settings: Settings

    def get(self, name: str) -> UserInfo:
        with self.database.read() as connection:
            return _info(_row(connection, name), self.settings)

    def all(self) -> list[UserInfo]:
        with self.database.read() as connection:
            rows = connection.execute(select(users).order_by(users.c.name))
            return [_info(row, self.settings) for row in rows]

    def add(self, user: NewUser) -> NewToken:
        with self.database.write() as connection:
            if connection.scalar(select(users.c.name).where(users.c.name == user.name)):
                raise Conflict(f"There is a user {user.name} already.")
            connection.execute(insert(users), user.model_dump())
            return _issue(connection, user.name, "first")

    def change(self, name: str, change: UserChange) -> UserInfo:
        with self.database.write() as connection:
            was_admin = _row(connection, name).admin
            if values := change.model_dump(exclude_unset=True):
                connection.execute(update(users).where(users.c.name == name).values(values))
            admins = select(users.c.name).where(users.c.admin, ~users.c.disabled)
            if was_admin and not connection.scalar(admins):
                raise Conflict(f"{name} is the only administrator. Make another one first.")
            return _info(_row(connection, name), self.settings)

    def tokens(self, name: str) -> list[TokenInfo]:
        with self.database.read() as connection:
            own = select(tokens).filter_by(owner=_row(connection, name).name, parent=None)
            rows = connection.execute(own.order_by(tokens.c.id))
            return [TokenInfo.model_validate(row._asdict()) for row in rows]

    def new_token(self, name: str, label: str) -> NewToken:
        if len(self.tokens(name)) >= TOKENS_PER_USER:
            raise QuotaExceeded(f"A user may have {TOKENS_PER_USER} tokens. Revoke one first.")
        with self.database.write() as connection:
            return _issue(connection, name, label)

    def revoke(self, name: str, token: str) -> None:
        with self.database.write() as connection:
            if not connection.execute(delete(tokens).filter_by(owner=name, id=token)).rowcount:
                raise NotFound(f"{name} has no token with the ID {token}.")

    def sign_in(self, token: str, seconds: float) -> str:
        """A token for a browser's session."""
        with self.database.write() as connection:
            row, now = _holder(connection, token), time.time()
            connection.execute(delete(tokens).where(tokens.c.expires < now))
            return _issue(connection, row.name, "", parent=row.id, expires=now + seconds).token

    def sign_out(self, token: str) -> None:
        session = tokens.c.sha256 == _hash(token), tokens.c.parent.is_not(None)
        with self.database.write() as connection:
            connection.execute(delete(tokens).where(*session))

    def ensure_admin(self) -> None:
        """Write `admin.token` at the first start, and again whenever that file has been removed."""
        path = self.settings.data_dir / TOKEN
        if path.exists() and path.read_text():
            return
        with self.database.write() as connection:
            if not connection.scalar(select(users.c.name).where(users.c.name == "admin")):
                connection.execute(insert(users), {"name": "admin", "admin": True})
            connection.execute(delete(tokens).filter_by(owner="admin", label=TOKEN))
            token = _issue(connection, "admin", TOKEN).token
        path.touch(0o600)
        path.write_text(token + "\n")


def _issue(connection: Connection, owner: str, label: str, **more: Any) -> NewToken:
    token = f"ub_{secrets.token_urlsafe(32)}"
    row = {"id": new_id("token"), "label": label, "created": time.time()}
    connection.execute(insert(tokens), row | more | {"owner": owner, "sha256": _hash(token)})
    return NewToken.model_validate(row | {"token": token})
