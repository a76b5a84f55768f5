"""How a client finds the server that runs under the same account."""

import json
import os
from pathlib import Path

import platformdirs

from unbraid.errors import Unauthorized, Unavailable

TOKEN, ADDRESS, LOCK = "admin.token", "server.url", "server.lock"
"""Files in a server's data folder."""


def default_data_dir() -> Path:
    return platformdirs.user_data_path("unbraid")


def _pointer() -> Path:
    return platformdirs.user_state_path("unbraid") / "servers.json"


def _known() -> list[Path]:
    return [*map(Path, json.loads(_pointer().read_text()))] if _pointer().exists() else []


def announce(data_dir: Path, url: str) -> None:
    (data_dir / ADDRESS).write_text(url)
    folders = [data_dir, *(other for other in _known() if other != data_dir and other.exists())]
    _pointer().parent.mkdir(parents=True, exist_ok=True)
    draft = _pointer().with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps([str(folder) for folder in folders]))
    draft.replace(_pointer())


def running_url(data_dir: Path) -> str | None:
    """An address that a dead server left is not used, since anyone may listen there by now."""
    from filelock import FileLock, Timeout

    if not (data_dir / ADDRESS).exists():
        return None
    try:
        with FileLock(data_dir / LOCK, timeout=0):
            return None
    except Timeout:
        return (data_dir / ADDRESS).read_text() or None


def local_data_dirs() -> list[Path]:
    chosen = os.environ.get("UNBRAID_DATA_DIR")
    return [Path(chosen).expanduser()] if chosen else [default_data_dir(), *_known()]


def find_server(url: str | None, token: str | None) -> tuple[str, str]:
    """Arguments come first, then `UNBRAID_URL` and `UNBRAID_TOKEN`, then a local server.

    A local server's token is sent to that server only.
    """
    url = (url or os.environ.get("UNBRAID_URL", "")).rstrip("/")
    token = token or os.environ.get("UNBRAID_TOKEN")
    if url and token:
        return url, token.strip()
    for folder in local_data_dirs():
        local = running_url(folder)
        if local and url.replace("//localhost:", "//127.0.0.1:") in ("", local):
            return local, (token or (folder / TOKEN).read_text()).strip()
    if url:
        raise Unauthorized(f"{url} needs a token. Pass one, or set UNBRAID_TOKEN.")
    raise Unavailable(
        "No server runs under this account. Start one with `unbraid serve`, or name one with "
        "Client(url, token) or with UNBRAID_URL and UNBRAID_TOKEN."
    )
