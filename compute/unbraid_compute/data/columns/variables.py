"""Columns that are plain variables."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.errors import InvalidInput


class Variables(Columns):
    """Named variables, or the nameless columns of a bare matrix."""

    kind: Literal["variables"] = "variables"
    names: list[str] | None = None
    levels: dict[str, list[str]] = Field(default_factory=dict)
    """For each categorical variable, the text that its values 0, 1, ... stand for."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.names is not None and len(self.names) != self.count:
            raise ValueError(f"there are {len(self.names)} names for {self.count} columns")
        if unknown := self.levels.keys() - set(self.names or []):
            raise ValueError(f"there are levels for {min(unknown)!r}, but no such column")
        return self

    @classmethod
    def named(cls, names: list[str]) -> Self:
        return cls(count=len(names), names=names)

    def labels(self) -> dict[str, list]:
        return {"variable": self.names} if self.names else super().labels()

    def require_numbers(self, name: str = "data") -> None:
        if self.levels:
            raise InvalidInput(
                f"{name}: column {next(iter(self.levels))} holds text or codes. Leave it out."
            )

    def locate(self, other: Columns) -> np.ndarray:
        if isinstance(other, Variables) and self.names and other.names:
            position = {name: index for index, name in enumerate(other.names)}
            return np.array([position.get(name, -1) for name in self.names])
        if isinstance(other, Variables) and other.count == self.count:
            return np.arange(self.count)
        return super().locate(other)
