"""`unbraid jobs`."""

from itertools import islice
from typing import Annotated

import typer

import unbraid as ub
from unbraid_service.cli.options import Url, print_table
from unbraid_service.cli.run import Out, save

app = typer.Typer()


@app.callback(invoke_without_command=True)
def jobs(
    context: typer.Context,
    url: Url = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
) -> None:
    """List your newest jobs on a server, or act on one."""
    context.obj = url
    if context.invoked_subcommand is None:
        rows = [["ID", "METHOD", "STATE", "CREATED", "NAME", ""]]
        for info in (job.info for job in islice(ub.Client(url).jobs(), limit)):
            stage = info.progress and "{stage} {done}/{total}".format(**vars(info.progress))
            created = f"{info.created.astimezone():%Y-%m-%d %H:%M}"
            detail = info.error.detail if info.error else stage or ""
            rows.append([info.id, info.method, info.state, created, info.name, detail])
        print_table(rows)


@app.command()
def fetch(context: typer.Context, id: str, out: Out = None) -> None:
    """Wait for a job, and save its result."""
    save(ub.Client(context.obj).job(id).result(), out)


@app.command()
def cancel(context: typer.Context, id: str) -> None:
    """Stop a job."""
    ub.Client(context.obj).job(id).cancel()


@app.command()
def delete(context: typer.Context, id: str) -> None:
    """Delete a job and its result."""
    ub.Client(context.obj).job(id).delete()
