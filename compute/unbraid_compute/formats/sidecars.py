"""The repetition time in the JSON sidecars of BIDS."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from unbraid_compute import limits
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.bids_names import entities
from unbraid_compute.formats.json_in import parse_json

_IMAGE_SUFFIX = re.compile(r"(\.(d|p)tseries|\.func)?\.(nii|hdr|img|gii)(\.gz)?$", re.IGNORECASE)


def find_repetition_times(paths: Sequence[Path]) -> list[float | None] | None:
    """Seconds for each image, or None if no sidecar states any."""
    list_sidecars = cache(lambda directory: sorted(directory.glob("*bold.json")))
    times = []
    for path in paths:
        stated = map(_read_repetition_time, _iterate_sidecars(path, list_sidecars))
        times.append(next(filter(None, stated), None))
    return times if any(times) else None


def _iterate_sidecars(path: Path, list_sidecars: Callable[[Path], list[Path]]) -> Iterator[Path]:
    """The sidecar with the image's name, then those that it inherits, most specific first."""
    stem = _IMAGE_SUFFIX.sub("", path.name)
    if (adjacent := path.with_name(f"{stem}.json")).is_file():
        yield adjacent
    directories = path.absolute().parents
    if directories[0].name == "func" and stem.endswith("_bold"):
        labels = entities(path)
        for directory in directories[: 4 if "ses" in labels else 3]:
            inherited = [
                sidecar
                for sidecar in list_sidecars(directory)
                if entities(sidecar).items() <= labels.items() and not sidecar.name.startswith(".")
            ]
            yield from sorted(inherited, key=lambda sidecar: -len(entities(sidecar)))


def _read_repetition_time(sidecar: Path) -> float | None:
    metadata = parse_json(sidecar.read_bytes(), sidecar.name)
    seconds = metadata.get("RepetitionTime") if isinstance(metadata, dict) else None
    if seconds is None:
        return None
    if type(seconds) not in (int, float) or not 0 < seconds <= limits.REPETITION_TIME:
        raise InvalidInput(
            f"{sidecar.name} has RepetitionTime {seconds!r:.40}, which is not a number of seconds "
            f"up to {limits.REPETITION_TIME}. Correct it, or pass repetition_time."
        )
    return float(seconds)
