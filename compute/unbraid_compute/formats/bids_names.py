"""Finding the files of a BIDS derivatives folder by their names."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from unbraid_compute.errors import InvalidInput

SPELLED_OUT = {"subject": "sub", "subjects": "sub", "session": "ses", "resolution": "res"}
INDICES = ("run", "echo", "res")
"""Entities in which 01 is the same as 1."""
ONE_OF = ("desc", "space", "cohort", "res", "task", "echo", "part", "rec")
"""Runs that differ in these are other versions of one recording, or another experiment."""
NATIVE_SPACES = {"", "T1w", "T2w", "anat", "boldref", "func", "individual", "orig", "scanner"}
_ENDINGS = (".nii.gz", ".nii")


def entities(path: Path) -> dict[str, str]:
    """The key-label pairs of a file's name, in order."""
    pairs = (part.partition("-") for part in path.name.partition(".")[0].split("_"))
    return {key: label for key, dash, label in pairs if dash}


def find_space(paths: Iterable[Path]) -> str | None:
    """The space that the files' names state, as `space-` or TemplateFlow's `tpl-`."""
    stated = {
        space: path.name
        for path in paths
        if (space := (labels := entities(path)).get("space") or labels.get("tpl"))
    }
    first = next(iter(stated), None)
    for space, name in stated.items():
        if first and spaces_differ(first, space):
            raise InvalidInput(
                f"{stated[first]} is in the space {first}, but {name} in {space}. Give images of "
                "one space, or state theirs with space=."
            )
    return first


def spaces_differ(first: str, second: str) -> bool:
    """MNI152NLin6 does not contradict MNI152NLin6Asym, of which it is a prefix."""
    shorter, longer = sorted((first.casefold(), second.casefold()), key=len)
    return shorter != longer and not (shorter.startswith("mni") and longer.startswith(shorter))


def find_runs(folder: Path, wanted: Mapping[str, list[str]]) -> list[Path]:
    """One version of each recording, among those with the `wanted` labels."""
    found = {
        path: entities(path)
        for place in ("sub-*/func", "sub-*/ses-*/func")
        for ending in _ENDINGS
        for path in folder.glob(f"{place}/sub-*_bold{ending}")
    }
    if not found:
        raise InvalidInput(
            f"{folder} has no sub-*/func/*_bold.nii.gz. Name the folder of one pipeline, such as "
            "derivatives/fmriprep."
        )
    for field, labels in wanted.items():
        found = _choose(found, field, labels)
    for key in ONE_OF:
        if key not in {SPELLED_OUT.get(field, field) for field in wanted}:
            found = _the_one(found, key)
    # A run that was unpacked beside its archive is still one run.
    by_stem = {path.name.partition(".")[0]: path for path in sorted(found, reverse=True)}
    return sorted(by_stem.values())


def find_masks(runs: list[Path]) -> list[Path]:
    suffixes = [f"desc-brain_mask{ending}" for ending in _ENDINGS]
    found = [_beside(run, ("desc", "echo", "part"), suffixes) for run in runs]
    return _all_or_none(runs, found, False, "brain mask", "Give one for all with mask=")


def find_confounds(runs: list[Path], required: bool) -> list[Path]:
    """Unless `required`, none for denoised runs, into which regression would put noise back."""
    if not required and any(entities(run).get("desc", "preproc") != "preproc" for run in runs):
        return []
    suffixes = [f"desc-confounds_{kind}.tsv" for kind in ("timeseries", "regressors")]
    dropped = ("desc", "space", "cohort", "res", "echo", "part")
    found = [_beside(run, dropped, suffixes) for run in runs]
    return _all_or_none(runs, found, required, "table of confounds", "Pass confounds=False")


_Found = dict[Path, dict[str, str]]


def _choose(found: _Found, field: str, labels: list[str]) -> _Found:
    key = SPELLED_OUT.get(field, field)

    def plain(label: str) -> str:
        label = label.removeprefix(f"{key}-")
        return str(int(label)) if key in INDICES and label.isdecimal() else label

    present = {plain(own.get(key, "")) for own in found.values()}
    if not labels:
        raise InvalidInput(f"{field}: the list is empty.")
    if missing := [label for label in labels if plain(label) not in present]:
        raise InvalidInput(
            f"{field}: no run has {key}-{missing[0]}. "
            f"There are: {', '.join(sorted(present - {''})[:20]) or 'none'}."
        )
    chosen = set(map(plain, labels))
    return {path: own for path, own in found.items() if plain(own.get(key, "")) in chosen}


def _the_one(found: _Found, key: str) -> _Found:
    labels = {own.get(key, "") for own in found.values()}
    if key == "desc" and "preproc" in labels:
        labels = {"preproc"}
    if key == "space" and labels - NATIVE_SPACES:
        labels -= NATIVE_SPACES
    elif key == "space" and len({own["sub"] for own in found.values()}) > 1:
        raise InvalidInput(
            "space: no run is in a standard space, so the subjects' voxels do not correspond. "
            f"If they are aligned all the same, say space={min(labels)!r}."
        )
    if len(labels) > 1:
        raise InvalidInput(
            f"{key}: the runs have several, {', '.join(map(repr, sorted(labels)))}. "
            f"Choose with {key}=."
        )
    return {path: own for path, own in found.items() if own.get(key, "") in labels}


def _beside(run: Path, dropped: tuple[str, ...], suffixes: list[str]) -> Path | None:
    stem = "".join(f"{key}-{label}_" for key, label in entities(run).items() if key not in dropped)
    paths = (run.with_name(stem + suffix) for suffix in suffixes)
    # A link to content that has not been fetched counts, so that it is reported as missing.
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def _all_or_none(
    runs: list[Path], found: list[Path | None], required: bool, what: str, remedy: str
) -> list[Path]:
    if None in found and (required or any(found)):
        run = runs[found.index(None)]
        raise InvalidInput(f"{run.name} has no {what} beside it. {remedy}, or leave that run out.")
    return [path for path in found if path]
