"""The bytes of a file on their way in, from a request or from a folder of the server."""

import asyncio
import hashlib
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path

from unbraid.errors import Conflict, Forbidden, NotFound, TooLarge
from unbraid.wire import FileInfo, Upload, UploadRequest
from unbraid_compute.errors import UnbraidError
from unbraid_service.lab import Lab
from unbraid_service.records import files
from unbraid_service.records.users import User, room_left
from unbraid_service.store.objects import check_room, storing

BLOCK = 2**22
STALL_SECONDS = 60

_claims: dict[str, object] = {}


@contextmanager
def _claim(upload: str) -> Iterator[None]:
    """One request at a time writes an upload. One whose connection is dead lets go by stalling."""
    if _claims.setdefault(upload, mine := object()) is not mine:
        raise Conflict("Another request is sending this file. Try again shortly.")
    try:
        yield
    finally:
        del _claims[upload]


class _Staging:
    def __init__(self, path: Path, most: int) -> None:
        self._path, self._most = path, most
        with storing("take an upload"):
            self._file = path.open("a+b", buffering=0)
            self._file.seek(0)
            self.digest = hashlib.file_digest(self._file, "sha256")
            self.size = self._file.tell()

    def write(self, blocks: Iterable[bytes | bytearray]) -> None:
        for block in blocks:
            if self.size + len(block) > self._most:
                raise TooLarge(
                    f"The upload is past its size, limit or quota: {self._most:,} bytes."
                )
            with storing("take an upload"):
                check_room(self._path.parent, len(block))
                if self._file.write(block) < len(block):
                    raise OSError("No space left")
            self.digest.update(block)
            self.size += len(block)

    async def drain(self, stream: AsyncIterator[bytes]) -> None:
        """What has arrived is kept, also when the connection breaks."""
        pending = bytearray()
        try:
            while block := await asyncio.wait_for(anext(stream, b""), STALL_SECONDS):
                pending += block
                if len(pending) >= BLOCK:
                    full, pending = pending, bytearray()
                    await asyncio.to_thread(self.write, [full])
        except TimeoutError:
            raise Conflict(f"No byte arrived for {STALL_SECONDS} s.") from None
        finally:
            await asyncio.to_thread(self.write, [pending])

    def finish(self, lab: Lab, user: User) -> FileInfo:
        return files.finish_upload(lab, user, self._path.name, self.digest.hexdigest())

    def __enter__(self) -> "_Staging":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


async def receive_part(
    lab: Lab, user: User, id: str, offset: int, stream: AsyncIterator[bytes]
) -> Upload:
    with _claim(f"{user.name}/{id}"):
        upload, size = await asyncio.to_thread(files.get_upload, lab, user, id)
        if upload.file:
            return upload
        if offset != upload.offset:
            raise Conflict(f"The server has {upload.offset} bytes of this file. Go on from there.")
        with await asyncio.to_thread(_Staging, lab.uploads / id, size) as staging:
            await staging.drain(stream)
        if staging.size < size:
            return Upload(id=id, offset=staging.size, file=None)
        return Upload(id=id, offset=size, file=await asyncio.to_thread(staging.finish, lab, user))


async def receive_whole(
    lab: Lab, user: User, name: str, size: int | None, sha256: str, stream: AsyncIterator[bytes]
) -> FileInfo:
    """An upload in one request, of which nothing is kept if it breaks."""
    upload = await asyncio.to_thread(files.begin_upload, lab, user, name, size or 0, sha256)
    if upload.file:
        return upload.file
    most = await asyncio.to_thread(_most, lab, user) if size is None else size
    with _all_or_nothing(lab, user, upload.id, most) as staging:
        await staging.drain(stream)
        return await asyncio.to_thread(staging.finish, lab, user)


def _most(lab: Lab, user: User) -> int:
    with lab.database.read() as connection:
        return min(lab.settings.max_file_size, room_left(connection, lab.settings, user.name))


@contextmanager
def _all_or_nothing(lab: Lab, user: User, id: str, most: int) -> Iterator[_Staging]:
    with _claim(f"{user.name}/{id}"):
        if files.get_upload(lab, user, id)[0].file:
            raise Conflict("Another request has just sent this file. Try again.")
        (lab.uploads / id).unlink(missing_ok=True)
        try:
            with _Staging(lab.uploads / id, most) as staging:
                yield staging
        except BaseException:
            with suppress(UnbraidError):
                files.delete_file(lab, user.name, id, ~files.WHOLE)
            raise


def register(lab: Lab, user: User, path: Path) -> FileInfo:
    """Copy a file into the store, so that a later change to it cannot change a job."""
    with _open_inside(lab.settings.folders, path) as content:
        size, digest = os.fstat(content.fileno()).st_size, hashlib.file_digest(content, "sha256")
        request = UploadRequest(name=path.name, size=size, sha256=digest.hexdigest())
        upload = files.begin_upload(lab, user, **request.model_dump())
        if upload.file:
            return upload.file
        with _all_or_nothing(lab, user, upload.id, size) as staging:
            content.seek(0)
            staging.write(iter(partial(content.read, BLOCK), b""))
            return staging.finish(lab, user)


def _open_inside(folders: list[Path], path: Path) -> BufferedReader:
    """Open each step of the resolved path without following links, in case one is new."""
    real = Path(os.path.realpath(path))
    folder = next((folder for folder in folders if real.is_relative_to(folder)), None)
    if folder is None:
        opened = ", ".join(map(str, folders)) or "none"
        raise Forbidden(f"Only files inside the opened folders can be registered: {opened}.")
    flags, descriptors = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, list[int]()
    try:
        descriptors.append(os.open(folder, flags))
        for step in real.relative_to(folder).parts:
            descriptors.append(os.open(step, flags, dir_fd=descriptors[-1]))
        if not stat.S_ISREG(os.fstat(descriptors[-1]).st_mode):
            raise NotFound(f"{path} is not a regular file.")
        return os.fdopen(descriptors.pop(), "rb")
    except OSError as error:
        raise NotFound(f"{path} cannot be opened: {error.strerror}.") from None
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
