"""JSON that people wrote."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from unbraid_compute.errors import InvalidInput


def parse_json(content: bytes | str, name: str) -> Any:
    """A key that stands twice is refused, since either value might be the one that was meant."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ValueError(f"the key {key!r} stands twice")
        return found

    try:
        return json.loads(content, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{name} is not valid JSON: {error}.") from None


def read_settings(path: Path) -> dict[str, Any]:
    """A file that was typed, and so may have comments and trailing commas."""
    import json5

    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        settings = json5.loads(text, allow_duplicate_keys=False)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path.name} is not valid JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise InvalidInput(f"{path.name} must hold one JSON object, of settings by name.")
    return settings
