"""Blocks to HTML and to figure files."""

import base64
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure

from unbraid_compute.data.matrix import Array
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.png_out import png_of
from unbraid_compute.plans.report import blocks
from unbraid_compute.plots.style import DPI
from unbraid_compute.report import prose
from unbraid_compute.report.blocks import Block, Listing, Picture
from unbraid_compute.report.components import draw_components
from unbraid_compute.results.filenames import file_stems
from unbraid_compute.results.maps import maps_name
from unbraid_compute.results.result import Result
from unbraid_compute.tasks import checkpoint


class _Unkept(dict[str, Array]):
    """Arrays that are let go after each use. A study may have one set of maps per subject."""

    def __setitem__(self, name: str, values: Array) -> None:
        pass


def blocks_of(result: Result) -> list[Block]:
    added = [
        Listing(prose.words(name).capitalize(), "Added after the job.", result.table_columns[name])
        for name in result.provenance.get("added", [])
        if name in result.table_columns
    ]
    return [*blocks(replace(result, arrays=_Unkept(result.arrays))), *added]


def figure_of(result: Result, name: str | None, components: Sequence[int] | None) -> Figure:
    if components is not None:
        sources = maps_name(result, f"{name}/sources" if name else None)
        count, chosen = result.arrays[sources].shape[0], list(components)
        if not chosen or not all(0 <= index < count for index in chosen):
            raise InvalidInput(f"components: give numbers from 0 to {count - 1}, not {chosen}.")
        return draw_components(result, chosen, sources.removesuffix("sources"))
    pictures = _pictures(blocks_of(result))
    for stem, picture in pictures.items():
        if name in (None, stem, picture.name):
            return picture.draw()
    raise InvalidInput(f"This result's figures are: {', '.join(pictures) or 'none'}.")


def render(result: Result, figures: Path | None = None, *, svg: bool = False) -> str:
    """The whole page. Each figure is drawn once, and also written into the folder `figures`."""
    content = blocks_of(result)
    images = [
        _image(picture, figures and figures / stem, svg)
        for stem, picture in _pictures(content).items()
    ]
    return (
        _templates()
        .get_template("report.html")
        .render(
            result=result,
            spec=result.spec,
            blocks=content,
            images=images,
            methods=prose.methods_paragraph(result),
            citations=prose.citations(result),
            record=json.dumps(result.provenance, indent=2),
        )
    )


def overview(result: Result) -> str:
    """What a notebook shows: the summary, the main figure and what the result holds."""
    main = next(iter(_pictures(blocks_of(result)).values()), None)
    template = _templates().get_template("overview.html")
    return template.render(result=result, spec=result.spec, image=main and _image(main))


def _pictures(content: list[Block]) -> dict[str, Picture]:
    """By the stem of their files."""
    pictures = [block for block in content if isinstance(block, Picture)]
    stems = file_stems(picture.name.replace("/", "_") for picture in pictures)
    return dict(zip(stems, pictures, strict=True))


def _image(picture: Picture, stem: Path | None = None, svg: bool = False) -> Markup:
    checkpoint()
    figure = picture.draw()
    png = png_of(figure, DPI)
    if stem:
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".png").write_bytes(png)
        if svg:
            figure.savefig(stem.with_suffix(".svg"), dpi=300, metadata={"Date": None})
    return Markup('<img alt="{}" width="{}" src="data:image/png;base64,{}">').format(
        picture.title, round(100 * figure.get_figwidth()), Markup(base64.b64encode(png).decode())
    )


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "cell": prose.cell,
        "words": prose.words,
        "figures": prose.summary_cells,
    }
    return environment
