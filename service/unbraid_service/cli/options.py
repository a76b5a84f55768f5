"""Options that are made from a model's fields, and those that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

from unbraid_service.fields import TextField

Url = Annotated[
    str | None,
    typer.Option(help="The server. By default UNBRAID_URL, or else the one that you run here."),
]


def with_options[Command: Callable[..., Any]](
    fields: Iterable[TextField], repeat_lists: bool = False
) -> Callable[[Command], Command]:
    """Replace a command's `**` by an option per field. Each gives its text, or None."""

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        parameters = [p for p in own.values() if p.kind is not p.VAR_KEYWORD]
        for field in fields:
            default = f" [default: {field.default}]" if field.default else ""
            option = typer.Option(
                f"--{field.name.replace('_', '-')}",
                help=field.description + (" [required]" if field.required else default),
                metavar="|".join(field.choices) or "VALUE",
            )
            kind = list[str] if repeat_lists and field.holds_list else str
            parameters.append(
                inspect.Parameter(
                    field.name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=None,
                    annotation=Annotated[kind | None, option],
                )
            )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def print_table(rows: Iterable[Iterable[Any]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
