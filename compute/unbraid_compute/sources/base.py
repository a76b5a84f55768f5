"""The contract of a source."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, WithJsonSchema

from unbraid_compute import limits
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput, UnbraidError
from unbraid_compute.model import Typed
from unbraid_compute.threads import on_threads

File = Annotated[Path, WithJsonSchema({"type": "string", "format": "file-id"})]
"""A path. Over HTTP it is the ID of an uploaded file, and in a server's driver only `.name` works.

Messages name a file by `.name`, which is the user's own on the server too.
"""
Files = Annotated[list[File], Field(min_length=1, max_length=limits.FILES)]
PathLike = str | os.PathLike[str]


class Source(Typed):
    """Files, and how to read them as a dataset.

    Subclasses live in this package, import only pydantic and numpy, and leave the reading to
    `formats`.
    """

    kind: str
    companions: list[File] = Field(default_factory=list, max_length=limits.FILES)
    """Files that are found by their name, such as the `.img` beside a `.hdr`."""

    file_fields: ClassVar[tuple[str, ...]]
    """The fields that hold a file, a list of files or None."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """A bare path with one of these endings is read by this source."""

    @classmethod
    def of_paths(cls, paths: list[Path], **options: Any) -> Self:
        """The source for bare paths, as the command line gives them. It may look at the disk."""
        return cls.of_files(paths, **options)

    @classmethod
    def of_files(cls, files: list[Path], **options: Any) -> Self:
        """The source for just these files, which may be IDs."""
        field = cls.file_fields[0]
        if field != "files" and len(files) != 1:
            raise InvalidInput(f"One file was expected, but {len(files)} were given.")
        return cls(**{field: files if field == "files" else files[0]}, **options)

    def read(self) -> Dataset:
        """A driver. Each task is given only the files that it opens."""
        raise NotImplementedError

    def load(self) -> Dataset:
        """Read the files here, into a dataset whose `values` is a numpy array."""
        with on_threads():
            return self.checked().read().load()

    def checked(self) -> Self:
        """This source, once all its files are known to exist."""
        for path in self.paths():
            if not path.exists():
                raise InvalidInput(f"{path} does not exist.")
        return self

    def paths(self) -> list[Path]:
        found: list[Path] = []
        self.with_files(found.append)
        return found

    def with_files(self, change: Callable[[Any], Any]) -> Self:
        """A copy with `change` applied to each file."""
        changed = {}
        for name in (*self.file_fields, "companions"):
            if (value := getattr(self, name)) is not None:
                changed[name] = [*map(change, value)] if isinstance(value, list) else change(value)
        return self.model_copy(update=changed)


def expand(files: PathLike | Sequence[PathLike]) -> list[Path]:
    """Paths from a path, a glob pattern, or a list of either. Matches come in sorted order."""
    paths = []
    for entry in [files] if isinstance(files, str | os.PathLike) else files:
        if not isinstance(entry, str | os.PathLike):
            raise InvalidInput(f"A path was expected, not {type(entry).__name__}.")
        path = Path(entry).expanduser()
        matches = [path] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not matches:
            raise InvalidInput(f"{path} does not exist.")
        paths += [Path(match) for match in matches]
    return paths


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Blame the file for whatever a library raises while it parses that file."""
    try:
        yield
    except UnbraidError, MemoryError:
        raise
    except Exception as error:
        cause = str(error).replace(f"{path.parent}{os.sep}", "") or type(error).__name__
        raise InvalidInput(f"{path.name} cannot be read as {what}: {cause}") from error
