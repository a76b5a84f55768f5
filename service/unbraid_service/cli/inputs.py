"""From the words of a command line to sources."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

import typer

from unbraid_compute.errors import InvalidInput
from unbraid_compute.plans.recipe import MODALITY
from unbraid_compute.results.result import DATA
from unbraid_compute.sources import SOURCES
from unbraid_compute.sources.base import Source, expand
from unbraid_compute.sources.reading import reader_of
from unbraid_service.fields import fields_of, parse_fields

EXTRAS = ("confounds", "covariates")

Files = Annotated[
    list[str] | None,
    typer.Argument(help="Files or glob patterns. For several modalities, NAME=FILE."),
]
Mask = Annotated[str | None, typer.Option(help="Short for --read mask=FILE.")]
Read = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME.]SETTING=VALUE",
        help="How to read an input, such as kind=tensors or snp.maf=0.05. The kinds are "
        f"{', '.join(SOURCES)}; by default the method or the file's ending tells.",
    ),
]


def sources_of(
    words: list[str], read: list[str], mask: str | None, usual: str | None
) -> dict[str, Source]:
    """A source per input. `usual` is the kind that the data has unless `read` says otherwise."""
    files: dict[str, list[str]] = defaultdict(list)
    for word in words:
        named = None if Path(word).exists() else re.fullmatch(f"({MODALITY})=(.+)", word)
        files[named[1] if named else DATA].append(named[2] if named else word)
    settings: dict[str, dict[str, str]] = {name: {} for name in files}
    for entry in [*read, *([f"mask={mask}"] if mask else [])]:
        place, _, value = entry.partition("=")
        name, _, setting = place.rpartition(".")
        if (name or DATA) not in files or not value:
            raise InvalidInput(
                f"--read {entry}: write NAME.SETTING=VALUE, with one of: {', '.join(files)}."
            )
        settings[name or DATA][setting.replace("-", "_")] = value
    return {
        name: _source(expand(files[name]), settings[name], None if name in EXTRAS else usual)
        for name in files
    }


def _source(paths: list[Path], texts: dict[str, str], usual: str | None) -> Source:
    kind = reader_of(paths, texts.pop("kind", usual))
    options: dict[str, Any] = parse_fields(kind, texts)
    for field in fields_of(kind).values():
        if field.holds_files and field.name in options:
            found = expand(options[field.name])
            options[field.name] = found if field.holds_list or len(found) > 1 else found[0]
    return kind.of_paths(paths, **options).checked()
