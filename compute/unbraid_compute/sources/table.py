"""Tables of covariates, confounds or measurements."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.model import Model
from unbraid_compute.sources.base import Files, Source, expand
from unbraid_compute.sources.memory import is_frame
from unbraid_compute.sources.series import SeriesOptions

Name = Annotated[str, Field(max_length=1_000)]
Names = Annotated[list[Name], Field(max_length=1_000_000)]


class TableOptions(Model):
    """How the cells of a table become a dataset.

    A column is given by its name, by a pattern such as `trans_*`, or by its position from 1.
    """

    id: Name | None = None
    """The column of IDs. By default it has a name such as `participant_id`, `IID` or `subject`, or
    else it comes first and is text or unnamed."""
    columns: Names | None = None
    """The columns to keep, in this order. By default all but the IDs."""
    exclude: Names = Field(default_factory=list)
    """Columns to leave out; with one table per subject, also the labels of rows."""
    categorical: Names = Field(default_factory=list)
    """Columns whose values are categories just as they are written, such as sites 1, 2 and 3.
    Text is categorical anyway, and so are integers under a name such as `site` or `batch`."""
    missing: Literal["keep", "drop", "mean", "zero"] = "keep"
    """Whether a missing value stays NaN, takes its row with it, or becomes its column's mean (for
    a category the most frequent one) or zero."""
    missing_codes: Annotated[list[Name], Field(max_length=100)] = Field(default_factory=list)
    """What else stands for a missing value, such as `-999`, besides an empty cell, NA and n/a."""
    rows: Literal["subjects", "time", "plain"] | None = None
    """What the rows are: by default subjects if there are IDs. Several files are one subject each
    if they begin with the same column of labels, and otherwise one run each."""
    transpose: bool = False
    """The file has a column per subject, and a row per variable."""


class Table(SeriesOptions, TableOptions, Source):
    """CSV, TSV, whitespace-separated text or xlsx: one table, or one per run or per subject."""

    kind: Literal["table"] = "table"
    files: Files
    header: bool | None = None
    """Whether a row names the columns. By default the content shows it."""
    sheet: Name | None = None
    """The sheet to read, if a workbook has several."""

    file_fields: ClassVar[tuple[str, ...]] = ("files",)
    suffixes: ClassVar[tuple[str, ...]] = (
        *(".csv", ".tsv", ".tab", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".xlsx", ".xlsm"),
        *(".1d", ".par", ".dat", ".pheno", ".phen", ".cov", ".eigenvec"),
    )

    def read(self) -> Dataset:
        from unbraid_compute.formats.table_files import read_tables

        return self.declare_series(read_tables(self))


def table(
    files: Any,
    *,
    id: str | int | None = None,
    columns: str | Sequence[str | int] | None = None,
    exclude: str | Sequence[str | int] = (),
    categorical: str | Sequence[str | int] = (),
    missing_codes: str | float | Sequence[str | float] = (),
    **options: Any,
) -> Table | Dataset:
    """A table from a path, a glob pattern or a list of paths; see `Table` for the options.

    A pandas frame gives its dataset at once.
    """
    options |= {
        "id": None if id is None else str(id),
        "columns": None if columns is None else _names(columns),
        "exclude": _names(exclude),
        "categorical": _names(categorical),
        "missing_codes": _names(missing_codes),
    }
    if is_frame(files):
        from unbraid_compute.formats.frames import frame_dataset

        series = {name: options.pop(name, None) for name in SeriesOptions.model_fields}
        return SeriesOptions(**series).declare_series(frame_dataset(files, TableOptions(**options)))
    return Table(files=expand(files), **options)


def _names(given: Any) -> list[str]:
    return [str(name) for name in ([given] if isinstance(given, str | int | float) else given)]
