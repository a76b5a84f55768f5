"""A model's fields as text: the options of the command line, and the inputs of web forms."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.json_in import parse_json


@dataclass(frozen=True)
class TextField:
    name: str
    description: str
    required: bool
    default: str
    kinds: list[dict[str, Any]]
    """The JSON Schemas of what it may hold, but for null."""

    @property
    def choices(self) -> list[str]:
        """All that it may hold, if that can be listed."""
        listed = [
            [True, False]
            if kind.get("type") == "boolean"
            else kind.get("enum", [kind.get("const")])
            for kind in self.kinds
        ]
        return [] if [None] in listed else [_text(value) for some in listed for value in some]

    @property
    def holds_files(self) -> bool:
        return any(kind.get("items", kind).get("format") == "file-id" for kind in self.kinds)

    @property
    def holds_list(self) -> bool:
        return all(kind.get("type") == "array" for kind in self.kinds)

    def parse(self, text: str) -> Any:
        return _parse(text, self.kinds, self.name)


def _text(value: Any) -> str:
    return "" if value in (None, []) else value if isinstance(value, str) else json.dumps(value)


def _kinds(schema: dict[str, Any], definitions: Mapping[str, Any]) -> list[dict[str, Any]]:
    if "$ref" in schema:
        return _kinds(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return [kind for option in schema["anyOf"] for kind in _kinds(option, definitions)]
    return [] if schema.get("type") == "null" else [schema]


def _parse(text: str, kinds: list[dict[str, Any]], name: str) -> Any:
    """Text stays text where only text will do. A list is JSON, or has commas between its items."""
    text, lists = text.strip(), [kind for kind in kinds if kind.get("type") == "array"]
    if kinds and all(kind.get("type") == "string" for kind in kinds):
        return text
    if text.startswith(("[", "{")):
        return parse_json(text, name)
    if lists and ("," in text or lists == kinds):
        items = [lists[0].get("items", {})]
        return [_parse(item, items[0].get("anyOf", items), name) for item in text.split(",")]
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def fields_of(model: type[BaseModel], leave_out: Iterable[str] = ()) -> dict[str, TextField]:
    schema = model.model_json_schema()
    return {
        name: TextField(
            name,
            " ".join(field.get("description", "").split()),
            name in schema.get("required", ()),
            _text(field.get("default")),
            _kinds(field, schema.get("$defs", {})),
        )
        for name, field in schema["properties"].items()
        if name not in leave_out and "const" not in field
    }


def parse_fields(model: type[BaseModel], texts: Mapping[str, str | None]) -> dict[str, Any]:
    """The values of the fields that were filled in."""
    fields = fields_of(model)
    return {name: _field(fields, name).parse(text) for name, text in texts.items() if text}


def parse_grid(model: type[BaseModel], lines: Iterable[str]) -> Any:
    """Lines such as `phi=0.2,0.4`, or one JSON object."""
    fields, grid = fields_of(model), {}
    for line in filter(None, map(str.strip, lines)):
        if line.startswith("{"):
            grid.update(parse_json(line, "grid"))
            continue
        name, _, text = (part.strip() for part in line.partition("="))
        field = _field(fields, name.replace("-", "_"))
        if field.name in grid:
            raise InvalidInput(f"grid: {name} is given twice.")
        listed = text.startswith("[")
        grid[field.name] = (
            parse_json(text, name) if listed else [*map(field.parse, text.split(","))]
        )
    return grid or None


def _field(fields: Mapping[str, TextField], name: str) -> TextField:
    if name not in fields:
        raise InvalidInput(f"There is no setting {name!r}. There are: {', '.join(fields)}.")
    return fields[name]
