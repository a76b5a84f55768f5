"""Families of potentials: linear maps from parameters to `theta` (labels x labels x positions)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np

from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.mrf.positions import Position, position_name

Family = Literal["onepar", "oneeach", "absdif", "dif", "symmetric", "free"]

LABELS = 64
PARAMETERS = 5_000
POTENTIAL = 1e4
"""The largest size of a potential. From about 20 on, a pair is as good as forced or forbidden."""


@dataclass(frozen=True)
class Tying:
    """Which parameter each potential equals."""

    index: np.ndarray
    """Labels x labels x positions; -1 where the potential is fixed at 0."""

    @classmethod
    def of(cls, family: Family, labels: int, positions: int) -> Self:
        within = _within_position(family, labels)[..., None]
        step = 0 if family == "onepar" else within.max() + 1
        return cls(np.where(within < 0, -1, within + step * np.arange(positions)))

    @property
    def size(self) -> int:
        return int(self.index.max(initial=-1)) + 1

    def expand(self, parameters: np.ndarray) -> np.ndarray:
        return np.append(parameters, 0.0)[self.index]

    def statistics(self, counts: np.ndarray) -> np.ndarray:
        """The transpose of `expand`: from co-occurrence counts to sufficient statistics."""
        sums = np.bincount(self.index.ravel() + 1, counts.ravel(), self.size + 1)
        return sums[1:].astype(counts.dtype)

    def contrast_terms(self) -> np.ndarray:
        """The parameters at [a, b], [a, 0], [0, b] and [0, 0]: 4 x labels x labels x positions."""
        index = self.index
        return np.stack(np.broadcast_arrays(index, index[:, :1], index[:1], index[:1, :1]))


CONTRAST_SIGNS = np.array([1.0, -1.0, -1.0, 1.0])


def contrasts(theta: np.ndarray) -> np.ndarray:
    """theta[a, b] - theta[a, 0] - theta[0, b] + theta[0, 0]: what does not hinge on the border."""
    return theta - theta[:, :1] - theta[:1] + theta[:1, :1]


def contract(theta: np.ndarray, family: Family) -> np.ndarray:
    tying = Tying.of(family, *theta.shape[1:])
    parameters = np.zeros(tying.size + 1)
    parameters[tying.index] = theta
    if not np.allclose(tying.expand(parameters[:-1]), theta, rtol=1e-9, atol=1e-12):
        raise InvalidInput(
            f'theta is not of the family "{family}". Every theta with theta[0, 0] = 0 is "free".'
        )
    return parameters[:-1]


def parameter_count(family: Family, labels: int, positions: int) -> int:
    return (int(_within_position(family, labels).max()) + 1) * (
        1 if family == "onepar" else positions
    )


def label_count(theta: Any) -> int | None:
    """The number of labels, if `theta` is an array that shows it."""
    values = _numbers(theta)
    return len(values) if values.ndim > 1 else None


def as_theta(theta: Any, positions: int, family: Family, labels: int | None) -> np.ndarray:
    """Potentials from a full array, one matrix for all positions, or a family's parameters."""
    values = _numbers(theta)
    if values.ndim < 2:
        if labels is None:
            raise InvalidInput(
                "labels: say how many there are, or give theta as an array of labels x labels x "
                "positions."
            )
        family = family if values.ndim else "onepar"
        if values.size != (size := parameter_count(family, labels, positions)):
            raise InvalidInput(
                f'theta: {values.size} parameters were given, but the family "{family}" has {size} '
                f"for {labels} labels and {positions} positions. Check `family`."
            )
        return Tying.of(family, labels, positions).expand(values.ravel())
    expected = (labels or len(values), labels or len(values), positions)
    if values.shape not in (expected, expected[:2]) or not 2 <= len(values) <= LABELS:
        raise InvalidInput(
            f"theta: its shape is {values.shape}, but must be labels x labels x positions, here "
            f"{expected}, with 2 to {LABELS} labels."
        )
    return np.broadcast_to(np.atleast_3d(values), expected).copy()


def describe_parameters(
    family: Family, positions: Sequence[Position], labels: Sequence[int]
) -> dict[str, list[str]]:
    """The `position` and `interaction` of each parameter, as table columns."""
    within = _within_position(family, len(labels))
    parameters, first = np.unique(within.T, return_index=True)
    pairs = [divmod(int(place), len(labels))[::-1] for place in first[parameters >= 0]]
    pattern = {"absdif": "|b-a|={size}", "dif": "b-a={step}", "symmetric": "{b}~{a}"}
    pattern |= {"free": "{a},{b}", "onepar": "unequal", "oneeach": "unequal"}
    interactions = [
        pattern[family].format(a=labels[a], b=labels[b], step=b - a, size=abs(b - a))
        for a, b in pairs
    ]
    names = ["all"] if family == "onepar" else [position_name(pair) for pair in positions]
    return {
        "position": [name for name in names for _ in interactions],
        "interaction": interactions * len(names),
    }


def _numbers(theta: Any) -> np.ndarray:
    try:
        values = np.asarray(theta, dtype=float)
    except TypeError, ValueError:
        raise InvalidInput("theta: it must be a number or a rectangular array of them.") from None
    if not np.all(np.abs(values) <= POTENTIAL):
        raise InvalidInput(f"theta: potentials must be finite and within ±{POTENTIAL:g}.")
    return values


def _within_position(family: Family, labels: int) -> np.ndarray:
    a, b = np.indices((labels, labels))
    low, high = np.minimum(a, b), np.maximum(a, b)
    match family:
        case "onepar" | "oneeach":
            return np.where(a == b, -1, 0)
        case "absdif":
            return high - low - 1
        case "dif":
            return np.where(a == b, -1, b - a + labels - 1 - (b > a))
        case "symmetric":
            return low * labels - low * (low + 1) // 2 + high - 1
        case "free":
            return b * labels + a - 1
    raise InvalidInput(f"family: {family!r} is none of {', '.join(get_args(Family))}.")
