"""The types of the settings that the three specs share."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from unbraid_compute.methods.mrf.families import LABELS, PARAMETERS
from unbraid_compute.methods.mrf.positions import POSITIONS, as_positions
from unbraid_compute.model import Model

DEGREE = 20


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _distinct(labels: list[int]) -> list[int]:
    if len(set(labels)) < len(labels):
        raise ValueError("each label may be listed only once")
    return labels


_Pairs = Annotated[
    list[Annotated[list[int], Field(min_length=2, max_length=2)]], Field(max_length=POSITIONS)
]
Positions = Annotated[
    _Pairs,
    BeforeValidator(
        lambda value: [list(pair) for pair in as_positions(value)],
        json_schema_input_type=_Pairs | int,
    ),
]

_Numbers = Annotated[list[float], Field(max_length=PARAMETERS)]
_Matrix = Annotated[list[_Numbers], Field(max_length=LABELS)]
Potentials = Annotated[
    float | _Numbers | _Matrix | Annotated[list[_Matrix], Field(max_length=LABELS)],
    BeforeValidator(_plain),
]

Labels = Annotated[
    Annotated[int, Field(ge=2, le=LABELS)]
    | Annotated[
        list[Annotated[int, Field(gt=-(2**53), lt=2**53)]],
        Field(min_length=2, max_length=LABELS),
        AfterValidator(_distinct),
    ],
    BeforeValidator(_plain),
]

PerClass = Annotated[list[float], Field(max_length=LABELS), BeforeValidator(_plain)]


class Trend(Model):
    """A smooth surface under an image: products of a function of the row and one of the column."""

    kind: Literal["polynomial", "fourier"] = "polynomial"
    degree: list[Annotated[int, Field(ge=0, le=DEGREE)]] = Field([1, 1], min_length=2, max_length=2)
    """The highest power or frequency down the rows and across the columns, or one for both."""

    @field_validator("degree", mode="before")
    @classmethod
    def _for_both(cls, degree: Any) -> Any:
        return [degree] * 2 if isinstance(_plain(degree), int) else _plain(degree)

    @property
    def terms(self) -> int:
        """With the constant."""
        down, across = (1 + degree * (2 if self.kind == "fourier" else 1) for degree in self.degree)
        return down * across


def _trend(value: Any) -> Any:
    value = 1 if isinstance(value, str) and value == "linear" else _plain(value)
    return {"degree": value} if isinstance(value, int | list | tuple) else value


AnyTrend = Annotated[
    Trend, BeforeValidator(_trend, json_schema_input_type=Trend | int | Literal["linear"])
]
