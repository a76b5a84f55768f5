"""The settings of a grid search and of a rerun ensemble."""

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator
from pydantic_core import to_jsonable_python

from unbraid_compute import limits
from unbraid_compute.model import Model

Axes = dict[str, list[JsonValue]]
"""The values to try, by field of the spec."""


class Reruns(Model):
    """An ensemble: fit several times, measure how far the fits agree, and combine them."""

    count: int = Field(ge=2, le=limits.RERUNS)
    """The number of fits."""
    vary: Literal["auto", "start", "bootstrap", "both", "subjects", "split_half"] = "auto"
    """What differs between them: the random start, a bootstrap of the samples, or both; a random
    half of the "subjects"; or with "split_half" pairs of disjoint halves. "auto" is "subjects"
    where rows or runs are subjects and half of them suffice, and otherwise the start, or the
    bootstrap for a method that has no random start."""
    matching: Literal["greedy", "optimal"] = "greedy"
    """How two runs' components are paired for Dice: the best pair first, or for the largest sum."""

    def __init__(self, count: int | None = None, /, **fields: Any) -> None:
        super().__init__(**fields if count is None else {"count": count} | fields)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @property
    def varies_subjects(self) -> bool:
        return self.vary in ("subjects", "split_half")


class Grid(Model):
    """A grid search: fit every combination of some fields' values, and keep the best."""

    values: Axes = Field(min_length=1)
    """The values to try, by field of the spec."""
    rank_by: Literal["auto", "criterion", "stability"] = "auto"
    """The method's criterion, or the stability of reruns. "auto" is stability if there are reruns
    or the method has no criterion for these fields."""
    keep_fits: bool = False
    """Also keep each point's arrays and tables, under names such as "point_3/sources"."""

    def __init__(self, values: Mapping[str, Any] | None = None, /, **fields: Any) -> None:
        super().__init__(**fields if values is None else {"values": values} | fields)

    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @field_validator("values", mode="before")
    @classmethod
    def _as_lists(cls, axes: Any) -> Any:
        """Take ranges, tuples and arrays too. The size is checked before anything is expanded."""
        if not isinstance(axes, Mapping):
            return axes
        for name, values in axes.items():
            listed = isinstance(values, Sequence) and not isinstance(values, str | bytes)
            if not (listed or np.ndim(values)) or not len(values):
                raise ValueError(f"{name} needs a list of at least one value to try.")
        if (size := math.prod(map(len, axes.values()))) > limits.GRID_POINTS:
            raise ValueError(
                f"{size:,} points are above the limit of {limits.GRID_POINTS:,}. "
                "Search a coarse grid first, then a fine one around its best point."
            )
        return {
            name: to_jsonable_python(list(values), fallback=_listed)
            for name, values in axes.items()
        }

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        for name, values in self.values.items():
            if len({json.dumps(value, sort_keys=True) for value in values}) < len(values):
                raise ValueError(f"{name} has the same value twice. Leave one out.")
        return self

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values()))

    def points(self) -> list[dict[str, Any]]:
        """Every combination. The last field changes fastest."""
        combinations = itertools.product(*self.values.values())
        return [dict(zip(self.values, values, strict=True)) for values in combinations]


def _listed(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise ValueError(f"a {type(value).__name__} cannot be a setting.")
    return value.tolist()


def describe(point: Mapping[str, Any]) -> str:
    """A point's settings in a message."""
    return ", ".join(f"{name}={json.dumps(value)[:60]}" for name, value in point.items())


def _as_grid(grid: Any) -> Any:
    """A field's values are a list, so a mapping under "values" can only be a whole plan."""
    if isinstance(grid, Mapping) and not isinstance(grid.get("values"), Mapping):
        return {"values": grid}
    return grid


def _as_reruns(reruns: Any) -> Any:
    return reruns if reruns is None or isinstance(reruns, Mapping | Reruns) else {"count": reruns}


Count = Annotated[int, Field(ge=2, le=limits.RERUNS)]
AnyGrid = Annotated[Grid | None, BeforeValidator(_as_grid, Grid | Axes | None)]
AnyReruns = Annotated[Reruns | None, BeforeValidator(_as_reruns, Reruns | Count | None)]
