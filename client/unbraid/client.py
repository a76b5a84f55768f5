"""The connection to a lab's server."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from unbraid.discovery import find_server
from unbraid.errors import NotFound
from unbraid.handles import Job, RemoteDataset
from unbraid.local import given
from unbraid.uploads import file_content, send_dataset, send_file
from unbraid.wire import (
    DatasetInfo,
    DatasetRequest,
    FileInfo,
    Id,
    JobInfo,
    JobRequest,
    Registration,
    State,
    UserInfo,
)
from unbraid_compute.methods.spec import Spec
from unbraid_compute.model import Model
from unbraid_compute.plans.preview import Preview
from unbraid_compute.sources.base import Source, expand
from unbraid_compute.sources.reading import by_modality, describe


class _Reference(Model):
    id: Id


class Client:
    """A server, by default the one in `UNBRAID_URL` or else the one that this account runs.

    When the server stops answering, each call keeps trying for `patience` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        progress: bool = True,
        patience: float = 300,
    ) -> None:
        from unbraid.transport import Transport

        self.http = Transport(*find_server(url, token), patience)
        self._progress = progress

    def submit(
        self,
        spec: Spec,
        data: Any = None,
        *,
        seed: int = 0,
        grid: Any = None,
        reruns: Any = None,
        confounds: Any = None,
        covariates: Any = None,
        name: str = "",
        time_limit: float | None = None,
    ) -> Job:
        """Start what `run` would do with these arguments, once the server has read the data."""
        options = given(seed=seed, grid=grid, reruns=reruns, name=name, time_limit=time_limit)
        request = self._request(spec, data, confounds=confounds, covariates=covariates, **options)
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        return Job(self.http, self.http.post(JobInfo, "/jobs", request, headers=headers))

    def dry_run(self, spec: Spec, data: Any = None, **options: Any) -> Preview:
        """What the server understands of the arguments of `submit`. No job is started."""
        return self.http.post(Preview, "/jobs/dry-run", self._request(spec, data, **options))

    def _request(
        self, spec: Spec, data: Any, confounds: Any = None, covariates: Any = None, **options: Any
    ) -> JobRequest:
        request = JobRequest(spec=spec, **options)  # Bad settings are refused before any upload.
        extras = given(confounds=confounds, covariates=covariates)
        ids: dict[str, Any] = {role: self.upload(value).id for role, value in extras.items()}
        ids["data"] = {
            name: self.upload(value, kind=spec.source).id
            for name, value in by_modality(data).items()
        }
        return request.model_copy(update=ids)

    def upload(self, data: Any, *, name: str = "", kind: str | None = None) -> RemoteDataset:
        """Make a dataset on the server. What you have sent before is not sent again.

        `kind` is the source that bare paths are read as. By default their ending tells.
        """
        if isinstance(data, RemoteDataset):
            return data
        described = describe(data, kind)
        send = partial(send_dataset, self.http, described, name, self._progress, self._read)
        try:
            return RemoteDataset(self.http, send())
        except NotFound:  # Another process sent the same data just now, and has tidied up.
            return RemoteDataset(self.http, send())

    def register(self, source: Source, *, name: str = "") -> RemoteDataset:
        """Make a dataset of files in a folder that the server's administrator has opened.

        The paths are the server's, as in `SOURCES["images"](files=["/studies/a.nii.gz"])`.
        """

        def registered(path: Path) -> Path:
            wanted = Registration(path=str(path))
            return Path(self.http.post(FileInfo, "/files/register", wanted).id)

        request = DatasetRequest(source=source.with_files(registered), name=name)
        info = self.http.post(DatasetInfo, "/datasets", request, params={"wait": 1})
        return RemoteDataset(self.http, self._read(info))

    def _read(self, info: DatasetInfo) -> DatasetInfo:
        return RemoteDataset(self.http, info).wait(progress=self._progress).info

    def upload_file(self, path: str | os.PathLike[str]) -> FileInfo:
        """Send one file without reading it as a dataset."""
        with ExitStack() as cleanup:
            return send_file(self.http, file_content(expand(path)[0], cleanup), int)

    def job(self, id: str) -> Job:
        return Job(self.http, self.http.get(JobInfo, f"/jobs/{_Reference(id=id).id}"))

    def dataset(self, id: str) -> RemoteDataset:
        info = self.http.get(DatasetInfo, f"/datasets/{_Reference(id=id).id}")
        return RemoteDataset(self.http, info)

    def jobs(self, state: State | None = None, *, shared: bool = False) -> Iterator[Job]:
        """Your jobs, or those that others share with you, newest first."""
        for info in self.http.pages(JobInfo, "/jobs", state=state, shared=shared):
            yield Job(self.http, info)

    def datasets(self, *, shared: bool = False) -> Iterator[RemoteDataset]:
        """Your datasets, or those that others share with you, newest first."""
        for info in self.http.pages(DatasetInfo, "/datasets", shared=shared):
            yield RemoteDataset(self.http, info)

    def files(self) -> Iterator[FileInfo]:
        return self.http.pages(FileInfo, "/files")

    def delete_file(self, id: str) -> None:
        """Free an upload's space. Datasets that were made of it stay."""
        self.http.send("DELETE", f"/files/{_Reference(id=id).id}")

    def me(self) -> UserInfo:
        """Your name, quota and use."""
        return self.http.get(UserInfo, "/me")

    def close(self) -> None:
        self.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client {self.http.url}>"
