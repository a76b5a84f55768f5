"""Uploaded files, as drivers refer to them and as tasks open them."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from unbraid_compute.tasks import checkpoint
from unbraid_service.store.objects import Store, storing


@dataclass(frozen=True)
class StoredFile:
    key: str
    name: str
    sha256: str
    companions: tuple["StoredFile", ...] = ()
    """Files that readers expect to find beside this one."""


class Scratch:
    """A worker's folder of files under their users' names, each checked against its hash.

    A file stays for one more task, since the tasks that read one large file follow each other.
    """

    def __init__(self, parent: str | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="unbraid-", dir=parent)
        self.path = Path(self._folder.name)
        self._current: dict[StoredFile, Path] = {}
        self._earlier: dict[StoredFile, Path] = {}

    def open(self, store: Store, file: StoredFile) -> Path:
        if file not in self._current:
            kept = self._earlier.pop(file, None)
            self._current[file] = kept or self._lay_out(store, file)
        return self._current[file] / file.name

    def end_task(self) -> None:
        for folder in self._earlier.values():
            shutil.rmtree(folder)
        self._earlier, self._current = self._current, {}

    def _lay_out(self, store: Store, file: StoredFile) -> Path:
        with storing(f"read {file.name}"):
            folder = Path(tempfile.mkdtemp(dir=self.path))
            try:
                for member in (file, *file.companions):
                    _fetch(store, member, folder / member.name)
            except BaseException:
                shutil.rmtree(folder)
                raise
        return folder


def _fetch(store: Store, file: StoredFile, target: Path) -> None:
    with Path(os.devnull if store.folder else target).open("wb") as copy:
        for block in store.checked_stream(vars(file)):
            checkpoint()
            copy.write(block)
    if store.folder:
        target.symlink_to(store.folder / file.key)


def with_companions(
    files: list[StoredFile], companions: list[StoredFile]
) -> dict[StoredFile, StoredFile]:
    """Give each file the companions with its stem. Those that are called alike pair in order."""
    by_stem: dict[str, dict[str, list[StoredFile]]] = defaultdict(lambda: defaultdict(list))
    for companion in companions:
        by_stem[_stem(companion)][companion.name].append(companion)
    seen, placed = Counter[str](), dict[StoredFile, StoredFile]()
    for file in files:
        others = [same for name, same in by_stem[_stem(file)].items() if name != file.name]
        own = tuple(same[min(seen[file.name], len(same) - 1)] for same in others)
        placed.setdefault(file, replace(file, companions=own))
        seen[file.name] += 1
    return placed


def _stem(file: StoredFile) -> str:
    return Path(file.name.removesuffix(".gz")).stem
