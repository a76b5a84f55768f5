"""`unbraid run METHOD FILES...` and `unbraid inspect FILES...`."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import unbraid as ub
from unbraid_compute.formats.json_in import parse_json, read_settings
from unbraid_compute.methods import SPECS
from unbraid_compute.methods.spec import Spec
from unbraid_compute.model import validating
from unbraid_compute.results.result import Result
from unbraid_service.cli.inputs import EXTRAS, Files, Mask, Read, sources_of
from unbraid_service.cli.options import Url, with_options
from unbraid_service.fields import fields_of, parse_fields, parse_grid

Out = Annotated[
    Path | None, typer.Option(help="Where to save. By default a new folder in unbraid-results.")
]


def inspect(files: Files, read: Read = None, mask: Mask = None) -> None:
    """Show what is understood of some files: shape, IDs, and what is left out."""
    for name, source in sources_of(files or [], read or [], mask, None).items():
        print(f"{name} ({source.kind}): {ub.inspect(source)}")


def methods() -> typer.Typer:
    app = typer.Typer(help="Run a method here or on a server, and save it.", no_args_is_help=True)
    for name, kind in SPECS.items():
        command = with_options(fields_of(kind).values())(_command(kind))
        app.command(name.replace("_", "-"), help=f"{kind.title}.")(command)
    return app


def _command(kind: type[Spec]) -> Callable[..., None]:
    def command(
        files: Files = None,
        out: Out = None,
        mask: Mask = None,
        read: Read = None,
        spec: Annotated[Path | None, typer.Option(help="A JSON file of settings.")] = None,
        seed: Annotated[int, typer.Option(help="The same seed gives the same result.")] = 0,
        grid: Annotated[
            list[str] | None, typer.Option(metavar="SETTING=A,B", help="Values to try; or JSON.")
        ] = None,
        reruns: Annotated[
            str | None, typer.Option(help="The size of an ensemble; or JSON.")
        ] = None,
        confounds: Annotated[list[str] | None, typer.Option(help="A table to regress out.")] = None,
        covariates: Annotated[list[str] | None, typer.Option(help="A table of subjects.")] = None,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="Only show what it would do.")
        ] = False,
        submit: Annotated[bool, typer.Option("--submit", help="Run on a server.")] = False,
        wait: Annotated[bool, typer.Option(help="Else print a submitted job's ID and end.")] = True,
        url: Url = None,
        **texts: str | None,
    ) -> None:
        extras = dict(zip(EXTRAS, (confounds or [], covariates or []), strict=True))
        words = [*(files or []), *(f"{role}={file}" for role in extras for file in extras[role])]
        settings = _settings(kind, spec, texts)
        data = sources_of(words, read or [], mask, kind.source)
        options: dict[str, Any] = {role: data.pop(role, None) for role in extras} | {
            "seed": seed,
            "grid": parse_grid(kind, grid or []),
            "reruns": parse_json(reruns, "reruns") if reruns else None,
        }
        lab = ub.Client(url) if submit or url or not wait else None
        if dry_run:
            print((lab or ub).dry_run(settings, data, **options))
        elif lab is None:
            save(ub.run(settings, data, **options), out)
        else:
            print((job := lab.submit(settings, data, **options)).id, flush=True)
            if wait:
                save(job.result(), out)

    return command


def _settings(kind: type[Spec], file: Path | None, texts: dict[str, str | None]) -> Spec:
    written = read_settings(file) if file else {}
    with validating(kind.__name__):
        return kind.model_validate(written | parse_fields(kind, texts))


def save(result: Result, folder: Path | None) -> None:
    from unbraid_compute.report.prose import summary_cells

    if folder is None:
        names = (Path("unbraid-results", f"{result.spec.method}-{n}") for n in itertools.count(1))
        folder = next(name for name in names if not name.exists())
    result.save(folder)
    for name, text in summary_cells(result).items():
        print(f"{name}: {text}")
    for note in result.summary["notes"]:
        print(note)
    print(f"Saved to {folder}. Open {folder / 'report.html'}")
