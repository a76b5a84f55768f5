"""Jobs and datasets that live on a server."""

import html
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, Self

from unbraid.errors import NotFound
from unbraid.progress import stage_bar
from unbraid.remote_arrays import fetch_result
from unbraid.wire import FINISHED, DatasetInfo, JobInfo, Sharing, State
from unbraid_compute.data.dataset import Layout
from unbraid_compute.errors import Cancelled
from unbraid_compute.results.result import Result

if TYPE_CHECKING:
    from unbraid.transport import Transport


class _Handle[Info: (JobInfo, DatasetInfo)]:
    _collection: ClassVar[str]

    def __init__(self, http: "Transport", info: Info) -> None:
        self._http, self._path = http, f"/{self._collection}/{info.id}"
        self.id: str = info.id
        self.info: Info = info
        """What the server said when it was last asked."""

    def refresh(self, wait: float = 0) -> Info:
        """Ask the server, which takes up to `wait` seconds to answer if the work is unfinished."""
        self.info = self._http.get(type(self.info), self._path, wait=wait)
        return self.info

    @property
    def state(self) -> State:
        """queued, running, cancelling, succeeded, failed or cancelled."""
        return (self.info if self.info.state in FINISHED else self.refresh()).state

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Wait for success, or raise the cause of a failure. The work outlasts an interrupt."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        if self.info.state not in FINISHED:
            with stage_bar(self.info.name or self.id, progress) as show:
                while self.refresh(min(0.5, max(deadline - time.monotonic(), 0))).finished is None:
                    if time.monotonic() >= deadline:
                        raise TimeoutError(f"{self.id} is still {self.info.state}.")
                    stage = self.info.progress
                    show(*((stage.stage, stage.done, stage.total) if stage else ("queued", 0, 1)))
        if self.info.state != "succeeded":
            raise (
                self.info.error.error()
                if self.info.error
                else Cancelled(f"{self.id} was cancelled.")
            )
        return self

    def share(self, users: str | Iterable[str] = (), *, lab: bool = False) -> None:
        """Let just these users, or the whole lab, read it. With neither, it is private again."""
        sharing = Sharing(users=[users] if isinstance(users, str) else list(users), lab=lab)
        self._http.send("PUT", f"{self._path}/sharing", json=sharing.model_dump())

    def delete(self) -> None:
        """Remove it from the server for good."""
        self.refresh()
        with suppress(NotFound):  # The answer to an earlier try may have been lost.
            self._http.send("DELETE", self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.info.name!r}: {self.info.state}>"

    def _repr_html_(self) -> str:
        info = self.refresh()
        shown = info.model_dump(mode="json", exclude_none=True)
        if info.progress:
            shown["progress"] = f"{info.progress.stage} {info.progress.done}/{info.progress.total}"
        if info.error:
            shown["error"] = info.error.detail
        rows = (f"<tr><th>{name}<td>{html.escape(str(value))}" for name, value in shown.items())
        return f"<table>{''.join(rows)}</table>"


class RemoteDataset(_Handle[DatasetInfo]):
    """A dataset on a server. Pass it as `data` to `Client.submit`."""

    _collection = "datasets"

    def layout(self) -> Layout:
        """What its rows and columns are."""
        return self._http.get(Layout, f"{self._path}/layout")


class Job(_Handle[JobInfo]):
    """A job on a server. It runs on when this object, or this process, is gone."""

    _collection = "jobs"

    def result(self, timeout: float | None = None, *, progress: bool = True) -> Result:
        """Wait for the result. Its large arrays are fetched when they are used."""
        self.wait(timeout, progress=progress)
        return fetch_result(self._http, self.id)

    def cancel(self) -> None:
        """Stop the job. One that has finished stays as it is."""
        self.info = self._http.post(JobInfo, f"{self._path}/cancel", None)

    @property
    def zarr_url(self) -> str:
        """Where zarr and xarray can open the result, given the header `Authorization`."""
        return f"{self._http.url}/v1{self._path}/result/zarr"
