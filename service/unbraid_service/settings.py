"""Each setting is an option of `unbraid serve`, and a variable such as `UNBRAID_PORT`."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ByteSize, Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from unbraid.discovery import default_data_dir
from unbraid_compute.threads import available_cores

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="UNBRAID_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address to listen on. Put a TLS proxy in front of any but the loopback."""
    port: int = Field(8470, ge=0, le=65535)
    """The port to listen on; 0 takes any free one."""
    data_dir: Folder = Field(default_factory=default_data_dir)
    """Holds the administrator's token, uploads under way, and by default the database and store."""
    database: str | None = None
    """A URL such as postgresql+psycopg://user@host/name. By default SQLite in the data folder."""
    store: str | None = None
    """A folder that all workers share, or s3://bucket/prefix. By default in the data folder."""
    folders: list[Folder] = Field(default_factory=list)
    """Folders whose files all users may register without uploading them."""

    workers: PositiveInt = Field(default_factory=available_cores)
    """Processes of the embedded cluster. By default one per core."""
    memory: ByteSize | None = None
    """What the embedded workers may use together. By default 80% of this machine's memory."""
    worker_memory: ByteSize | None = None
    """What one embedded worker may use. By default all that they may use together."""
    scheduler: str | None = None
    """The address of a Dask scheduler, such as tls://head:8786, to use instead."""
    certificates: Folder | None = None
    """The folder that `unbraid certificates` made. It is needed with a scheduler."""

    storage_quota: ByteSize = ByteSize(10**12)
    """What each user may store, unless they have a quota of their own."""
    queue_quota: PositiveInt = 50_000
    """Fits that each user may have unfinished. A job counts its grid points times its reruns."""
    max_file_size: ByteSize = ByteSize(64 * 2**30)
    """The largest upload."""
    task_attempts: PositiveInt = 5
    """How often a task may lose its worker before its job fails."""
    worker_wait: PositiveFloat = 7 * 86_400
    """Seconds that a job waits while no worker that could run it is connected."""
    upload_expiry: PositiveFloat = 86_400
    """Seconds after which an upload that has stalled is deleted."""
    sweep_interval: PositiveFloat = 600
    """Seconds between collections of stalled uploads and of what dead workers left behind."""

    @property
    def database_url(self) -> str:
        return self.database or f"sqlite:///{self.data_dir / 'unbraid.db'}"

    @property
    def store_location(self) -> str:
        location = self.store or str(self.data_dir / "store")
        return location if "://" in location else str(Path(location).expanduser().resolve())
