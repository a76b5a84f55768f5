"""Sets of relative positions. Position (a, b) pairs pixel [i, j] with [i + a, j + b]."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np

from unbraid_compute.errors import InvalidInput

REACH = 1_000
"""The most pixels that a position may span along one axis."""
POSITIONS = 2_000
MAX_NORM = 30

Position = tuple[int, int]
Norm = Literal["1", "2", "m"]


class Neighbourhood(tuple[Position, ...]):
    """Distinct positions, in order. `+` and `-` take one position or several."""

    def __new__(cls, positions: Any = ()) -> Self:
        pairs = _pairs(positions)
        if len(pairs) > POSITIONS:
            raise InvalidInput(f"There are {len(pairs):,} positions; the limit is {POSITIONS:,}.")
        seen: set[Position] = set()
        for pair in pairs:
            if pair in seen:
                raise InvalidInput(
                    f"The position {pair} repeats an earlier one or its opposite, which pairs the "
                    "same pixels. Keep one of them."
                )
            seen |= {pair, _opposite(pair)}
        return super().__new__(cls, pairs)

    def __add__(self, other: Any) -> "Neighbourhood":
        kept: dict[Position, Position] = {}
        for pair in (*self, *_pairs(other)):
            kept.setdefault(max(pair, _opposite(pair)), pair)
        return Neighbourhood(kept.values())

    def __sub__(self, other: Any) -> "Neighbourhood":
        dropped = set(_pairs(other))
        return Neighbourhood(pair for pair in self if not {pair, _opposite(pair)} & dropped)

    def __str__(self) -> str:
        return "{" + ", ".join(map(position_name, self)) + "}"

    def __repr__(self) -> str:
        return f"Neighbourhood({list(self)})"


def neighbourhood(max_norm: float = 1, norm: Norm = "1", positions: Any = ()) -> Neighbourhood:
    """The positions within `max_norm`, ordered by b and then a, followed by `positions`.

    `norm` is "1" for |a| + |b|, "2" for the Euclidean length or "m" for max(|a|, |b|). Of two
    opposite positions one is kept.
    """
    orders = {"1": 1, "2": 2, "m": np.inf}
    if str(norm) not in orders:
        raise InvalidInput(f'norm: {norm!r} is none of "1", "2" and "m".')
    if not isinstance(max_norm, Real) or not 0 <= float(max_norm) <= MAX_NORM:
        raise InvalidInput(f"max_norm: it must be a number from 0 to {MAX_NORM}.")
    reach = int(max_norm)
    half = [(a, b) for b in range(reach + 1) for a in range(-reach, reach + 1) if (b, a) > (0, 0)]
    lengths = np.linalg.norm(np.reshape(half, (-1, 2)), orders[str(norm)], axis=1)
    within = [pair for pair, length in zip(half, lengths, strict=True) if length <= max_norm]
    return Neighbourhood(within) + positions


def as_positions(positions: Any) -> Neighbourhood:
    """At least one position, from pairs or from a whole number that stands for a `max_norm`."""
    whole = isinstance(positions, Integral)
    found = neighbourhood(positions) if whole else Neighbourhood(positions)
    if not found:
        raise InvalidInput("At least one position is needed, such as (1, 0).")
    return found


def position_name(position: Sequence[int]) -> str:
    return f"({position[0]},{position[1]})"


def _opposite(position: Position) -> Position:
    return -position[0], -position[1]


def _pairs(positions: Any) -> list[Position]:
    try:
        array = np.array(list(positions) if isinstance(positions, Iterable) else positions)
    except ValueError:
        array = np.array(None)
    if array.shape == (0,):
        return []
    if array.dtype.kind not in "iuf" or array.ndim not in (1, 2) or array.shape[-1] != 2:
        raise InvalidInput("Positions are pairs of whole numbers, such as [(1, 0), (0, 1)].")
    array = np.atleast_2d(array)
    if not np.all((np.abs(array) <= REACH) & (array == np.round(array))):
        raise InvalidInput(f"Positions are pairs of whole numbers from -{REACH} to {REACH}.")
    if not array.any(axis=1).all():
        raise InvalidInput("The position (0, 0) pairs a pixel with itself. Leave it out.")
    return [(int(a), int(b)) for a, b in array]
