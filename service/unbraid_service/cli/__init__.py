"""The `unbraid` command. Each command imports what is heavy only when it runs."""

import sys


def main() -> None:
    import typer

    from unbraid_compute.errors import UnbraidError
    from unbraid_service.cli import demo, jobs, operate, run, users

    app = typer.Typer(
        help="Decompose neuroimaging and genetics data.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.command()(demo.demo)
    app.command()(run.inspect)
    for command in operate.COMMANDS:
        app.command()(command)
    app.add_typer(run.methods(), name="run")
    app.add_typer(jobs.app, name="jobs")
    app.add_typer(users.app, name="users")
    try:
        app(prog_name="unbraid")
    except (UnbraidError, OSError) as error:
        sys.exit(f"Error: {error}")
