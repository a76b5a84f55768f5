"""A result as a folder of files, and back."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from unbraid_compute.data.matrix import Array, size_of
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.csv_out import write_csv
from unbraid_compute.model import validating
from unbraid_compute.results.document import ResultDocument
from unbraid_compute.results.filenames import file_stems
from unbraid_compute.results.maps import columns_of, is_axis
from unbraid_compute.results.result import Result
from unbraid_compute.results.saved_arrays import SavedArray, write_array
from unbraid_compute.sources.base import parsing
from unbraid_compute.tasks import checkpoint

DOCUMENT = "result.json"
ARRAYS = "arrays"
FIGURES = "figures"
LISTING = ".files.json"
LOADED_BYTES = 2**28
"""How much `load` reads at once. The remaining arrays are read when they are used."""


def export(result: Result, folder: Path, *, svg: bool = False) -> Path:
    """Write into `folder`, replacing an earlier result there whole and keeping all other files."""
    if folder.exists() and not folder.is_dir():
        raise InvalidInput(f"{folder} is a file. A result is saved as a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as scratch:
        _write(result, Path(scratch), svg)
        _move_in(Path(scratch), folder)
    return folder


def files_in(folder: Path) -> list[str]:
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def load(folder: str | Path) -> Result:
    """Open a result that `Result.save` wrote. No server is needed."""
    folder = Path(folder).expanduser()
    if not (folder / DOCUMENT).is_file():
        raise InvalidInput(f"{folder} has no {DOCUMENT}, so it is not a saved result.")
    with validating(str(folder / DOCUMENT)):
        document = ResultDocument.model_validate_json((folder / DOCUMENT).read_bytes())
    arrays: dict[str, Array] = {}
    room = LOADED_BYTES
    for (name, header), stem in zip(document.arrays.items(), _stems(document.arrays), strict=True):
        saved = SavedArray(folder / ARRAYS / f"{stem}.npy")
        if (list(saved.shape), saved.dtype.name) != (header.shape, header.dtype):
            raise InvalidInput(f"{ARRAYS}/{stem}.npy is not the array that {DOCUMENT} describes.")
        arrays[name] = saved
        if size_of(saved) <= room:
            arrays[name], room = np.asarray(saved), room - size_of(saved)
    return document.to_result(arrays.__getitem__)


def _stems(*groups: dict) -> list[str]:
    return file_stems((name for group in groups for name in group), (ARRAYS, FIGURES))


def _write(result: Result, folder: Path, svg: bool) -> None:
    from unbraid_compute.report.page import render

    def place(name: str) -> Path:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return folder / name

    stems = iter(_stems(result.arrays, result.table_columns))
    for (name, array), stem in zip(result.arrays.items(), stems, strict=False):
        checkpoint()
        stack = result.dimensions[name][-2:] == ["row", "column"]
        if (len(array.shape) in (1, 2) or stack) and size_of(array):
            array = np.asarray(array)
            _write_for_people(result, name, array, folder / stem)
        write_array(place(f"{ARRAYS}/{stem}.npy"), array)
    for table, stem in zip(result.table_columns.values(), stems, strict=True):
        write_csv(place(f"{stem}.csv"), table)
    place(DOCUMENT).write_text(ResultDocument.of(result).model_dump_json(), "utf-8")
    for name, content in {"summary": result.summary, "provenance": result.provenance}.items():
        place(f"{name}.json").write_text(json.dumps(content, indent=2) + "\n")
    place("report.html").write_text(render(result, folder / FIGURES, svg=svg), "utf-8")


def _write_for_people(result: Result, name: str, values: np.ndarray, stem: Path) -> None:
    """Maps in the format of their input, and values per row as a table."""
    dimensions = result.dimensions[name]
    if is_axis(dimensions[-1], "column"):
        stem.parent.mkdir(parents=True, exist_ok=True)
        names = _headers(name, dimensions, values, 0)
        columns_of(result, name).write(stem, np.atleast_2d(values), names)
    elif is_axis(dimensions[0], "row"):
        stem.parent.mkdir(parents=True, exist_ok=True)
        labels = result.layout_of(dimensions[0]).rows.labels()
        named = zip(_headers(name, dimensions, values, 1), np.atleast_2d(values.T), strict=True)
        write_csv(stem.with_suffix(".csv"), labels | dict(named))


def _headers(name: str, dimensions: list[str], values: np.ndarray, axis: int) -> list[str]:
    """Such as component_0. They count from 0, as the arrays and image viewers do."""
    if values.ndim == 1:
        return [name.rpartition("/")[2]]
    return [f"{dimensions[axis].rpartition('/')[2]}_{index}" for index in range(values.shape[axis])]


def _move_in(scratch: Path, folder: Path) -> None:
    written, earlier = files_in(scratch), _earlier_files(folder)
    for name in written:
        parents = [folder / parent for parent in Path(name).parents]
        blocking = [path for path in parents if path.exists() and not path.is_dir()]
        if blocking or (name not in earlier and (folder / name).exists()):
            raise InvalidInput(
                f"{[*blocking, folder / name][0]} exists and is not part of a saved result. "
                "Save to another folder, or move that file."
            )
    # Should this stop half way, the folder is no result, and the next save may replace it all.
    (folder / LISTING).write_text(json.dumps(sorted({*earlier, *written})))
    for name in sorted(earlier, key=lambda name: name != DOCUMENT):
        (folder / name).unlink()
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()
    for name in sorted(written, key=lambda name: name == DOCUMENT):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).replace(folder / name)
    (folder / LISTING).write_text(json.dumps(written))


def _earlier_files(folder: Path) -> set[str]:
    """The files of the result that is there now. A listing can name nothing outside its folder."""
    if not (folder / LISTING).exists():
        return set()
    root = folder.resolve()
    with parsing(folder / LISTING, "a list of files"):
        paths = {(root / name).resolve() for name in json.loads((root / LISTING).read_text())}
    return {p.relative_to(root).as_posix() for p in paths if p.is_relative_to(root) and p.is_file()}
