"""Brain images."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from unbraid_compute import limits
from unbraid_compute.data.dataset import Dataset, as_numbers
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.bids_names import find_space
from unbraid_compute.formats.sidecars import find_repetition_times
from unbraid_compute.sources.base import File, Files, Source, expand
from unbraid_compute.sources.memory import Held, is_image
from unbraid_compute.sources.series import SeriesOptions
from unbraid_compute.threads import on_threads

PAIRS = (".hdr", ".img", ".hdr.gz", ".img.gz")
VOLUMES = (".nii", ".nii.gz", *PAIRS)
HEMISPHERE = re.compile(r"(?:^|[._-])(?:hemi-)?(L|R|lh|rh|[Ll]eft|[Rr]ight)(?=[._-])")
Recording = tuple[Path | Held, ...]
"""One image, or the left and the right hemisphere of one."""


class Images(SeriesOptions, Source):
    """NIfTI, Analyze, CIFTI or GIFTI images: runs of a time series, or one map per subject."""

    kind: Literal["images"] = "images"
    files: Files
    """GIFTI files whose names differ only in the hemisphere are read side by side, as one."""
    mask: File | None = None
    """An image that is finite and non-zero at the voxels to keep. Without it, what is constant or
    not finite is dropped, and so is the background of a time series that has one."""
    rows: Literal["time", "subjects", "measures"] | None = None
    """What the volumes are. By default those of a 4-D file are time points, and 3-D files are
    subjects."""
    ids: Annotated[list[str], Field(max_length=limits.FILES)] | None = None
    """The name of each run, subject or measure. By default it comes from the file's name."""
    surfaces: list[File] = Field(default_factory=list, max_length=2)
    """For CIFTI and GIFTI, a `.surf.gii` mesh per hemisphere to draw maps on."""
    space: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The template that the images are registered to, such as "MNI152NLin2009cAsym". By default it
    is the `space-` entity of their names."""

    file_fields: ClassVar[tuple[str, ...]] = ("files", "mask", "surfaces")
    suffixes: ClassVar[tuple[str, ...]] = (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".gii", ".gii.gz")
    """Without `.img`, so that among uploaded files it is the companion of its `.hdr`."""

    @classmethod
    def of_paths(cls, paths: list[Path], **options: Any) -> Self:
        listed = set(paths)
        paths = [p for p in paths if not (".img" in p.name[-7:].lower() and partner(p) in listed)]
        names = recording_names(grouped := recordings(paths))
        if options.get("ids") is None and len(set(names)) < len(names):
            options["ids"] = distinguishing_folders([Path(str(own[0])) for own in grouped])
        if options.get("repetition_time") is None and options.get("rows") in (None, "time"):
            first_files = [Path(str(recording[0])) for recording in grouped]
            options["repetition_time"] = find_repetition_times(first_files)
        if "companions" not in options:
            mask = options.get("mask")
            options["companions"] = companions_of([*paths, *([Path(mask)] if mask else [])])
        return cls(files=paths, **options)

    def read(self) -> Dataset:
        from unbraid_compute.formats.volumes import read_images

        space = self.space or find_space(path for path in self.files if isinstance(path, Path))
        dataset = read_images(self)
        dataset = replace(dataset, layout=dataset.layout.model_copy(update={"space": space}))
        # Anatomical images have a repetition time too, which says nothing about the rows.
        if dataset.rows.kind != "time" and self.runs is None:
            return dataset
        return self.declare_series(dataset)


def images(
    files: Any,
    *,
    mask: Any = None,
    rows: Literal["time", "subjects", "measures"] | None = None,
    ids: Sequence[str] | None = None,
    surfaces: Any = (),
    space: str | None = None,
    repetition_time: float | Sequence[float | None] | None = None,
    runs: Sequence[int | str] | np.ndarray | None = None,
) -> Images | Dataset:
    """Images from a path, a glob pattern or a list of paths. See `Images` for the options.

    Each may also be a nibabel image, and the mask an array. Then the dataset is read at once.
    """
    entries = _entries(files, "image")
    masks = [] if mask is None else _entries([mask], "mask")
    if not entries or len(masks) > 1:
        raise InvalidInput("mask: several files match." if entries else "files: there are none.")
    paths = [entry for entry in entries if isinstance(entry, Path)]
    names = None if ids is None else [str(name) for name in ids]
    options: dict[str, Any] = {"rows": rows, "ids": names, "surfaces": expand(surfaces)}
    options |= {"repetition_time": repetition_time, "runs": runs, "space": space}
    if not any(isinstance(entry, Held) for entry in entries + masks):
        return Images.of_paths(paths, mask=masks[0] if masks else None, **options)
    held: dict[str, Any] = {"mask": masks[0] if masks else None}
    if len(paths) == len(entries):
        source = Images.of_paths(paths, **options)
    else:
        source, held["files"] = Images(files=[Path()], **options), entries
    with on_threads():
        return source.model_copy(update=held).read().load()


def _entries(given: Any, role: str) -> list[Path | Held]:
    """An image that has no file is named `<image 1>`, and gives its row no ID."""
    several = not isinstance(given, str | os.PathLike | np.ndarray) and not is_image(given)
    entries: list[Path | Held] = []
    for entry in given if several else [given]:
        if is_image(entry):
            known = entry.get_filename()
            entries.append(
                Held(Path(known).name if known else f"<{role} {len(entries) + 1}>", entry)
            )
        elif role == "mask" and isinstance(entry, np.ndarray):
            entries.append(Held("<mask>", as_numbers(entry, "mask")))
        else:
            entries += expand([entry])
    return entries


def partner(path: Path, suffix: str | None = None) -> Path:
    """The `.img` of a `.hdr` and the reverse, or else the file beside them with `suffix`."""
    found = re.fullmatch(r"(.*)(\.hdr|\.img)(\.gz)?", path.name, re.IGNORECASE | re.DOTALL)
    assert found is not None
    other = suffix or (".img" if found[2].lower() == ".hdr" else ".hdr")
    other = other.upper() if found[2].isupper() else other
    return path.with_name(found[1] + other + ("" if suffix else found[3] or ""))


def companions_of(paths: Sequence[Path]) -> list[Path]:
    """The other half of each Analyze pair, and the `.mat` file in which SPM places it."""
    pairs = [path for path in paths if path.name.lower().endswith(PAIRS)]
    found = (other for path in pairs for other in (partner(path), partner(path, ".mat")))
    return [other for other in found if other.exists()]


def recordings(files: Sequence[Path | Held]) -> list[Recording]:
    """Each file alone, but for GIFTI of both hemispheres: each left one with its right one."""
    sides = [hemisphere(file.name) for file in files]
    if not {"L", "R"} <= set(sides):
        return [(file,) for file in files]
    halves: dict[str, dict[str | None, list[Path | Held]]] = {}
    for file, side in zip(files, sides, strict=True):
        halves.setdefault(_without_side(file), {}).setdefault(side, []).append(file)
    paired: list[Recording] = []
    for own in halves.values():
        if own.keys() != {"L", "R"} or len(own["L"]) != len(own["R"]):
            name = next(iter(own.values()))[0].name
            raise InvalidInput(f"{name} lacks its other hemisphere. Give both for all, or one.")
        paired += zip(own["L"], own["R"], strict=True)
    return paired


def hemisphere(name: str) -> str | None:
    """L or R, if the name of a GIFTI file says so."""
    found = HEMISPHERE.findall(name) if name.lower().endswith((".gii", ".gii.gz")) else []
    return found[-1][0].upper() if found else None


def _without_side(file: Path | Held) -> str:
    """The last mark counts: in HCP's names an earlier L or R may be a direction or a hand."""
    for found in list(HEMISPHERE.finditer(file.name))[-1:]:
        return (file.name[: found.start()] + file.name[found.end() :]).lstrip("._-")
    return file.name


def recording_names(files: Sequence[Recording]) -> list[str]:
    return [stem(Path(_without_side(own[0])) if own[1:] else own[0]) for own in files]


def in_counting_order(files: list[Recording]) -> list[Recording]:
    """Volumes that were listed alphabetically, as a pattern lists them, with 2 before 10."""
    names = [own[0].name for own in files]
    if names != sorted(names) or len({re.sub(r"\d+", "", name) for name in names}) > 1:
        return files
    return sorted(files, key=lambda own: [int(n) for n in re.findall(r"\d+", own[0].name)])


def stem(path: Path | Held) -> str:
    """A file's name without its endings."""
    return re.sub(r"(\.([A-Za-z][A-Za-z0-9]*|1D))+$", "", path.name)


def subject_ids(paths: Sequence[Path]) -> list[str]:
    """Each file's BIDS subject label if these tell the files apart, and otherwise its stem."""
    return subject_labels([stem(path) for path in paths])


def subject_labels(stems: list[str]) -> list[str]:
    labels = [found[0] if (found := re.match(r"sub-[^_.]+", name)) else name for name in stems]
    return labels if len(set(labels)) == len(labels) else stems


def distinguishing_folders(paths: Sequence[Path]) -> list[str]:
    """Names for files that are called alike: the parts of their paths that differ."""
    parts = [(*path.absolute().parent.parts, stem(path)) for path in paths]
    common = set.intersection(*map(set, parts))
    return ["_".join(p for p in own if p not in common) or own[-1] for own in parts]
