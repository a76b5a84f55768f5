"""Finds the methods, sources and kinds of columns, so that adding one means adding a file."""

import operator
import pkgutil
from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from typing import Annotated, Any

from pydantic import BaseModel, Field


def discover[Found: BaseModel](
    base: type[Found], package: str, pattern: str, tag: str
) -> dict[str, type[Found]]:
    """The subclasses of `base` in `package`, by the default of their field `tag`.

    `pattern` turns the name of each entry of the package into the module to look in.
    """
    found = {}
    for entry in pkgutil.iter_modules(import_module(package).__path__):
        if entry.ispkg or pattern == "{}":
            module = import_module(f"{package}.{pattern.format(entry.name)}")
            for value in vars(module).values():
                if isinstance(value, type) and issubclass(value, base):
                    name = value.model_fields[tag].default
                    if isinstance(name, str):
                        found[name] = value
    return found


def tagged_union(models: Mapping[str, type[BaseModel]], tag: str) -> Any:
    """The type of a field that holds any of `models`."""
    return Annotated[reduce(operator.or_, models.values()), Field(discriminator=tag)]
