"""`unbraid users`, through the server's API."""

import os
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer
from pydantic import ByteSize, TypeAdapter

import unbraid as ub
from unbraid.discovery import find_server
from unbraid.errors import Unavailable
from unbraid.local import given
from unbraid.wire import NewUser, UserChange
from unbraid_compute.model import validating
from unbraid_service.cli.options import print_table

app = typer.Typer(help="Manage users and tokens, as an administrator.", no_args_is_help=True)


def _use(folder: Path | None) -> None:
    if folder:
        os.environ["UNBRAID_DATA_DIR"] = str(folder)


DataDir = Annotated[Path | None, typer.Option(callback=_use, help="The server's data folder.")]
Quota = Annotated[str | None, typer.Option(help="What they may store, such as 500GB.")]


def _ask(method: str, *steps: str, **options: Any) -> Any:
    path = "/".join(["/users", *(quote(step, safe="") for step in steps)])
    reply = ub.Client().http.once(method, path, **options)
    return reply.json() if reply.content else None


def _bytes(size: str | None) -> int | None:
    with validating("storage-quota"):
        return TypeAdapter(ByteSize).validate_python(size) if size else None


@app.command()
def add(
    name: str, admin: bool = False, storage_quota: Quota = None, data_dir: DataDir = None
) -> None:
    """Add a user and print their token. This also works before the server is started."""
    user = NewUser(name=name, admin=admin, storage_quota=_bytes(storage_quota))
    try:
        find_server(None, None)
    except Unavailable:
        from unbraid_service.lab import open_database
        from unbraid_service.records.users import Accounts
        from unbraid_service.settings import Settings

        settings = Settings()
        token = Accounts(open_database(settings), settings).add(user).token
    else:
        token = _ask("POST", json=user.model_dump())["token"]
    print(f"Added {name}. Their token is shown only now:\n{token}")


@app.command("list")
def list_users(data_dir: DataDir = None) -> None:
    """List the users and what they use."""
    _print(_ask("GET"))


@app.command("set")
def change(
    name: str,
    admin: bool | None = None,
    disabled: bool | None = None,
    storage_quota: Quota = None,
    data_dir: DataDir = None,
) -> None:
    """Change a user's role or quota, or disable them."""
    wanted = UserChange(
        **given(admin=admin, disabled=disabled, storage_quota=_bytes(storage_quota))
    )
    _print([_ask("PATCH", name, json=wanted.model_dump(exclude_unset=True))])


@app.command()
def token(name: str, label: str = "", data_dir: DataDir = None) -> None:
    """Make another token for a user, and print it."""
    print(_ask("POST", name, "tokens", params={"label": label})["token"])


@app.command()
def tokens(name: str, data_dir: DataDir = None) -> None:
    """List the IDs of a user's tokens."""
    _print(_ask("GET", name, "tokens"))


@app.command()
def revoke(name: str, token_id: str, data_dir: DataDir = None) -> None:
    """Revoke a token."""
    _ask("DELETE", name, "tokens", token_id)


def _print(records: list[dict[str, Any]]) -> None:
    if records:
        print_table([map(str.upper, records[0]), *(record.values() for record in records)])
