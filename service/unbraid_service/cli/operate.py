"""The commands that run a server and its cluster."""

import asyncio
import json
import signal
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import unbraid as ub
from unbraid.local import given
from unbraid_compute.methods import SPECS
from unbraid_compute.model import validating
from unbraid_service.cli.options import with_options
from unbraid_service.fields import fields_of
from unbraid_service.settings import Settings

FIELDS = fields_of(Settings)
PLACES = [FIELDS[name] for name in ("data_dir", "database", "store")]
Timeout = Annotated[float, typer.Option(help="Seconds after which a silent worker counts as lost.")]


def _settings(texts: dict[str, Any]) -> Settings:
    with validating("settings"):
        return Settings(**{name: text for name, text in given(**texts).items() if text != []})


@with_options(FIELDS.values(), repeat_lists=True)
def serve(**texts: Any) -> None:
    """Start the server. Each option is also a variable, such as UNBRAID_DATA_DIR."""
    settings = _settings(texts)
    from unbraid_service import server

    server.serve(settings)


def certificates(folder: Path) -> None:
    """Make the certificate that the server, the scheduler and all workers share."""
    from unbraid_service.cluster.tls import write_certificates

    write_certificates(folder)
    print(f"Written to {folder}. Whoever can read them can run code on the cluster.")


@with_options([FIELDS["certificates"]])
def scheduler(
    host: str = "127.0.0.1", port: int = 8786, worker_timeout: Timeout = 120, **texts: Any
) -> None:
    """Start a Dask scheduler behind TLS, for `serve --scheduler` and `worker`."""
    from unbraid_service.cluster.processes import run_scheduler

    _until_stopped(run_scheduler(_settings(texts).certificates, host, port, worker_timeout))


@with_options([FIELDS["certificates"], FIELDS["workers"], FIELDS["worker_memory"]])
def worker(
    address: Annotated[str | None, typer.Argument(help="Such as tls://head:8786.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="The same, as an option.")] = None,
    host: Annotated[
        str | None, typer.Option(help="By default the one facing the scheduler.")
    ] = None,
    **texts: Any,
) -> None:
    """Join a scheduler with worker processes, which share this machine's memory equally."""
    from unbraid_service.cluster.processes import run_workers

    _until_stopped(run_workers(_settings(texts | {"scheduler": address or scheduler}), host))


def _until_stopped(work: Coroutine[Any, Any, None]) -> None:
    from unbraid_service.cluster.processes import cancel_all
    from unbraid_service.logs import configure_logs

    async def run() -> None:
        task, signalled = asyncio.create_task(work), asyncio.Event()
        task.add_done_callback(lambda _: signalled.set())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        await signalled.wait()
        await cancel_all([task], 8)
        with suppress(asyncio.CancelledError):
            task.result()

    configure_logs()
    asyncio.run(run())


@with_options(PLACES)
def backup(folder: Path, **texts: Any) -> None:
    """Copy the database and the store into a new folder. The server may be running."""
    from unbraid_service.backup import back_up

    back_up(_settings(texts), folder)


@with_options(PLACES)
def restore(folder: Path, **texts: Any) -> None:
    """Copy a backup into an empty database and store."""
    from unbraid_service import backup

    backup.restore(folder, _settings(texts))


def warm() -> None:
    """Compile every method's kernels now, so that no first job has to. Once per installation."""
    for name, spec in SPECS.items():
        print(name, flush=True)
        simulation = spec.solver_class().simulate(0)
        ub.run(simulation.spec, simulation.data, progress=False)


def openapi() -> None:
    """Print the OpenAPI document of the HTTP API."""
    from unbraid_service.app import make_app

    print(json.dumps(make_app().openapi(), indent=1))


COMMANDS = (serve, scheduler, worker, certificates, backup, restore, warm, openapi)
