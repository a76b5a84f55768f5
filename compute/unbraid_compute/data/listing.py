"""Names in a message."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 10) -> str:
    """The first few, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:100] for name in names[:most]) + rest
