"""The base of everything that users write down: specs, plans and sources."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from unbraid_compute.errors import InvalidInput, describe_validation


@contextmanager
def validating(what: str) -> Iterator[None]:
    """Turn pydantic's errors into `InvalidInput`."""
    try:
        yield
    except ValidationError as error:
        raise InvalidInput(f"{what}: {describe_validation(error.errors())}") from None


class Model(BaseModel):
    """Immutable and strict about names. Docstrings of fields become their descriptions."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def __init__(self, /, **fields: Any) -> None:
        with validating(type(self).__name__):
            super().__init__(**fields)

    # Nested models skip this __init__, so that their errors keep the path to the field.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


class Typed(Model):
    """A model that people type. A choice is known in any case, with spaces, and as text."""

    @model_validator(mode="before")
    @classmethod
    def _as_listed(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        listed = dict(given)
        for name, field in cls.model_fields.items():
            if isinstance(text := given.get(name), str):
                choices = {str(choice).lower(): choice for choice in _choices(field.annotation)}
                listed[name] = choices.get(text.strip().lower(), text)
        return listed


def _choices(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]
