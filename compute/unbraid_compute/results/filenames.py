"""File names for names that come from users, such as modalities and subject IDs."""

import re
import unicodedata
from collections.abc import Iterable

LONGEST = 50
DEEPEST = 4
_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\w", re.IGNORECASE)
"""Windows cannot make files of these names."""


def file_stems(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """For each name a relative path without dots, distinct even where case is ignored.

    Slashes make folders, of which the first is never one of `reserved`. Saved results are read
    back by these paths, so the rule is part of their format.
    """
    stems, taken, avoided = [], set(), set(reserved)
    for name in names:
        parts = [_part(part) for part in name.split("/", DEEPEST - 1)]
        if parts[0].casefold() in avoided:
            parts[0] += "_"
        stem = first = "/".join(parts)
        copy = 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{first}~{copy}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


def _part(text: str) -> str:
    part = re.sub(r"[^\w-]", "_", unicodedata.normalize("NFKC", text))[:LONGEST]
    return f"{part}_" if not part or _DEVICE.fullmatch(part) else part
