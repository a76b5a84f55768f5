"""The files of a saved result, made on a worker."""

import asyncio
from typing import Any

from unbraid.errors import Conflict, NotFound
from unbraid_service.lab import Lab
from unbraid_service.records.submission import submit_export
from unbraid_service.records.users import User
from unbraid_service.records.works import wait_for_work
from unbraid_service.work.published import read_output

WAIT_SECONDS = 300


async def exported_files(lab: Lab, user: User, job: str) -> dict[str, dict[str, Any]]:
    """The key and size of each file, by its name."""
    export = await asyncio.to_thread(submit_export, lab, user, job)
    export = await wait_for_work(lab, User(export.owner, False), "export", export.id, WAIT_SECONDS)
    if export.error:
        raise export.error.error()
    if export.state != "succeeded":
        raise Conflict("The files are still being made. Ask again.")
    manifest = await asyncio.to_thread(read_output, lab.database, export.id, "manifest")
    return {name: file for name, file in manifest["files"].items() if not name.startswith(".")}


async def exported_file(lab: Lab, user: User, job: str, name: str) -> dict[str, Any]:
    if file := (await exported_files(lab, user, job)).get(name):
        return file
    raise NotFound(f"The result has no file {name!r}.")
