"""The JSON that the client and the server exchange."""

import hashlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from unbraid.errors import Problem
from unbraid_compute import __version__, limits
from unbraid_compute.model import Model
from unbraid_compute.plans.recipe import Recipe
from unbraid_compute.sources import AnySource
from unbraid_compute.sources.base import Source

State = Literal["queued", "running", "cancelling", "succeeded", "failed", "cancelled"]
FINISHED = ("succeeded", "failed", "cancelled")

Id = Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z0-9_-]+$")]
Label = Annotated[str, Field(max_length=255, pattern=r"^[^\x00-\x1f]*$")]
FileName = Annotated[str, Field(max_length=255, pattern=r"^\.*[^\x00-\x1f/.][^\x00-\x1f/]*$")]
UserName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Bytes = Annotated[int, Field(ge=0, le=2**53)]


def _examples(*examples: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(examples)})


class Reply(BaseModel):
    """Fields that a later server adds are ignored."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Page[Item](Reply):
    """Part of a list, newest first."""

    items: list[Item]
    next: str | None
    """Pass this as `after` for the next page. It is null on the last."""


class FileInfo(Reply):
    """An uploaded file."""

    id: str
    name: str
    size: int
    sha256: str
    created: datetime


class UploadRequest(Model):
    """A file that is about to be sent."""

    name: FileName
    """With its ending, which tells how to read it."""
    size: Bytes
    sha256: Sha256


class Upload(Reply):
    """How much of a file the server has."""

    id: str
    offset: int
    """Send the bytes from here on."""
    file: FileInfo | None
    """The file, once it is whole and its hash was right."""


class Registration(Model):
    """A file in one of the folders that the administrator has opened."""

    path: Annotated[str, Field(max_length=4096, pattern=r"^/[^\x00]*$")]


class DatasetRequest(Model):
    """Files to read as a dataset. Give either `files` or `source`."""

    model_config = _examples(
        {"files": ["file_0641a3c9e5b2f07d41c8a9e3b"]},
        {"source": {"kind": "images", "files": ["file_0641a3c9e5b2f07d41c8a9e3b"], "rows": "time"}},
    )

    files: list[Id] | None = Field(None, min_length=1, max_length=limits.FILES)
    """IDs of files to read with default settings, as their endings suggest."""
    source: AnySource | None = None
    """How to read which files."""
    name: Label = ""
    """By default the first file's name."""

    @model_validator(mode="after")
    def _one_of_both(self) -> Self:
        if (self.files is None) == (self.source is None):
            raise ValueError("give either files or source")
        return self


def source_digest(source: Source, identify: Callable[[Path], tuple[str, str]]) -> str:
    """The same for the same reading of the same files. `identify` gives a name and a SHA-256."""
    named = source.with_files(lambda file: Path("{1}/{0}".format(*identify(file))))
    return hashlib.sha256(f"{__version__} {named.model_dump_json()}".encode()).hexdigest()


class JobRequest(Recipe):
    """A method, a plan and inputs."""

    model_config = _examples(
        {"spec": {"method": "ica", "components": 14}, "data": "data_0641a3ca01d7e5f2b8c64d19a"},
        {"spec": {"method": "ica"}, "data": "data_0641a3ca01d7e5f2b8c64d19a", "reruns": 30},
    )

    data: Id | Annotated[dict[str, Id], Field(max_length=64)] | None = None
    """The ID of a dataset, or IDs by the name of their modality."""
    confounds: Id | None = None
    """A dataset to regress out of each column."""
    covariates: Id | None = None
    """A dataset of subjects' covariates."""
    name: Label = ""
    time_limit: float | None = Field(None, gt=0, le=1e9)
    """Seconds from the start of the job's first task, after which it fails."""


class Progress(Reply):
    """The tasks of the present stage."""

    stage: str
    done: int
    total: int


class WorkInfo(Reply):
    id: str
    name: str
    owner: str
    state: State
    progress: Progress | None = None
    error: Problem | None
    """Why it failed."""
    size: int
    """Bytes that it holds in the store."""
    created: datetime
    started: datetime | None
    finished: datetime | None


class DatasetInfo(WorkInfo):
    """A dataset. It can be used once its state is `succeeded`."""

    shape: list[int] | None = None
    """Rows and columns."""
    rows: str | None = None
    """What the rows are, such as `time` or `subjects`."""
    columns: str | None = None
    """What the columns are, such as `voxels`."""
    notes: list[str] = Field(default_factory=list)
    """What was left out, mended or assumed while reading."""


class JobInfo(WorkInfo):
    """A job. It has a result once its state is `succeeded`."""

    method: str
    fits: int
    """Grid points times reruns."""
    memory: int
    """Bytes that its largest task is estimated to need."""


class ResultFile(Reply):
    """A file of the folder that a saved result is."""

    name: str
    size: int


class MethodInfo(Reply):
    """A method, and the JSON Schema of its spec."""

    name: str
    title: str
    extras: list[str]
    """The inputs that it takes beside `data`."""
    citations: list[str]
    spec_schema: dict[str, Any]


class Sharing(Model):
    """Who may read a dataset or a result, beside its owner."""

    users: list[UserName] = Field(default_factory=list, max_length=1000)
    lab: bool = False
    """Every user of this server."""


class UserChange(Model):
    """Fields that are left out stay as they are."""

    admin: bool = False
    disabled: bool = False
    """A disabled user's tokens do not work. What they stored is kept."""
    storage_quota: Bytes | None = None
    """Null stands for the server's default."""


class NewUser(UserChange):
    """A user to add."""

    name: UserName


class UserInfo(Reply):
    """A user and what they use."""

    name: str
    admin: bool
    disabled: bool
    storage_quota: int
    stored: int
    """Bytes of files, datasets and results."""
    seconds: float
    """Time that workers have spent on their finished tasks."""


class TokenInfo(Reply):
    """A token. The server keeps only its hash."""

    id: str
    label: str
    created: datetime


class NewToken(TokenInfo):
    """A token with its secret, which is shown this once."""

    token: str


class WorkerInfo(Reply):
    """A worker process."""

    name: str
    state: Literal["starting", "idle", "busy", "refused"]
    memory: int | None = None
    detail: str = ""
    """The ID of the job that it works on, or why it was refused."""


class QueueEntry(Reply):
    """Unfinished work, without anything of its content."""

    id: str
    owner: str
    state: State
    progress: Progress | None


class ClusterInfo(Reply):
    """The workers, and the oldest 1,000 entries of the queue."""

    workers: list[WorkerInfo]
    queue: list[QueueEntry]
