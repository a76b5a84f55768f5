"""The store itself: a folder, or a bucket of an S3-compatible server."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import obstore
from obstore.store import LocalStore, from_url

from unbraid.errors import StorageError, StorageFull
from unbraid_compute.errors import UnbraidError

MARKER = "unbraid-store"
"""Holds the ID of the database that this store belongs to."""

RESERVE = 2**25

_syncing = ThreadPoolExecutor(8)


def _corrupted(what: str) -> StorageError:
    return StorageError(
        f"Stored data is corrupted or missing, so the server could not {what}. Delete it and "
        "upload or run it again, or have it restored from a backup."
    )


@contextmanager
def storing(what: str) -> Iterator[None]:
    """Name the cause of a failure to read or write, and none of the server's paths."""
    try:
        yield
    except UnbraidError, MemoryError:
        raise
    except Exception as error:
        if any(sign in str(error) for sign in ("No space left", "quota exceeded", "disk is full")):
            raise StorageFull(f"The server's disk is full, so it could not {what}.") from error
        if isinstance(error, FileNotFoundError) or "checksum" in str(error):
            raise _corrupted(what) from error
        raise StorageError(f"The server could not {what} ({type(error).__name__}).") from error


class Store:
    """S3 takes its endpoint and credentials from the usual `AWS_*` variables of each process."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.folder = None if "://" in location else Path(location)
        self.objects: Any = LocalStore(self.folder) if self.folder else from_url(location)

    def marker(self) -> str | None:
        try:
            return bytes(obstore.get(self.objects, MARKER).bytes()).decode()
        except FileNotFoundError:
            return None

    def put(self, key: str, content: bytes | Path) -> None:
        obstore.put(self.objects, key, content, max_concurrency=4)

    def adopt(self, key: str, path: Path) -> None:
        """Store a local file that is no longer needed where it is."""
        with storing("store a file"):
            if self.folder:
                (self.folder / key).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, self.folder / key)
            else:
                self.put(key, path)
                path.unlink()

    def stream(self, key: str) -> Iterator[memoryview]:
        with storing("read a file"):
            yield from (memoryview(b) for b in obstore.get(self.objects, key).stream(2**22))

    def checked_stream(self, file: Mapping[str, Any]) -> Iterator[memoryview]:
        """The last block is held back until the file's `sha256` has proved right."""
        digest, held = hashlib.sha256(), None
        for block in self.stream(file["key"]):
            if held is not None:
                yield held
            digest.update(held := block)
        if digest.hexdigest() != file["sha256"]:
            raise _corrupted(f"read {file.get('name', 'a file')}")
        yield held or memoryview(b"")

    def keys(self, prefix: str = "") -> list[str]:
        return [entry["path"] for page in obstore.list(self.objects, prefix) for entry in page]

    def sync(self, prefix: str) -> None:
        """Make all under `prefix` outlast a power cut. A bucket has done so already."""
        if self.folder and (top := self.folder / prefix).exists():
            above = [parent for parent in top.parents if parent.is_relative_to(self.folder)]
            with storing("write"):
                list(_syncing.map(fsync, [*top.rglob("*"), top, *above]))

    def delete(self, prefix: str, keep: frozenset[str] = frozenset()) -> None:
        """Delete all under `prefix`, but for the arrays and files whose keys are in `keep`."""
        doomed = [
            key for key in self.keys(prefix) if keep.isdisjoint({key, key.rpartition("/")[0]})
        ]
        with suppress(FileNotFoundError):
            obstore.delete(self.objects, doomed)
        for folder, _, _ in os.walk(self.folder / prefix, topdown=False) if self.folder else ():
            with suppress(OSError):
                Path(folder).rmdir()


def check_room(folder: Path | None, size: int) -> None:
    """Stop short of a full disk, where the database could not even record a deletion."""
    if folder and shutil.disk_usage(folder).free - size < RESERVE:
        raise StorageFull("The server's disk is full. Delete something, or tell its administrator.")


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


open_store = cache(Store)
