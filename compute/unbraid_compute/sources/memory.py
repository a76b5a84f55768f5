"""Objects of other libraries, recognised without importing those libraries."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Held:
    """An image or a mask in memory, which readers take in the place of a path."""

    name: str
    image: Any


def is_frame(data: Any) -> bool:
    """A pandas frame or series."""
    return _derives_from(data, "pandas", "NDFrame")


def is_image(data: Any) -> bool:
    """A nibabel image of any format."""
    return _derives_from(data, "nibabel", "FileBasedImage")


def _derives_from(data: Any, package: str, name: str) -> bool:
    return any(
        base.__name__ == name and base.__module__.startswith(package) for base in type(data).__mro__
    )
