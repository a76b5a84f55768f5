"""The toolbox for Markov random fields on lattices.

A `field` is an array of labels with NaN or a mask for missing pixels, or a path or `ub.lattice` of
one. Position (a, b) pairs pixel [i, j] with [i + a, j + b], and `theta[x, y, k]` is the potential
of the x-th and y-th label at the k-th position. `labels` lists the labels or says how many there
are, and is needed only where a field lacks some of them.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.methods.mrf import families
from unbraid_compute.methods.mrf.families import Family, Tying, as_theta
from unbraid_compute.methods.mrf.labels import choose_labels, count_of, encode, labels_in
from unbraid_compute.methods.mrf.positions import Neighbourhood, as_positions, neighbourhood
from unbraid_compute.methods.mrf.settings import Labels, Trend
from unbraid_compute.methods.mrf.stack import Stack
from unbraid_compute.model import validating
from unbraid_compute.sources.base import Source
from unbraid_compute.sources.lattice import lattice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "Neighbourhood",
    "Trend",
    "conditional",
    "contract",
    "contrasts",
    "cooccurrence",
    "expand",
    "fourier",
    "log_pseudo_likelihood",
    "neighbourhood",
    "parameter_names",
    "plot_field",
    "plot_image",
    "plot_neighbourhood",
    "polynomial",
    "statistics",
]

AnyLabels = int | Sequence[int]
_LABELS: TypeAdapter[Any] = TypeAdapter(Labels)


def cooccurrence(field: Any, positions: Any, *, labels: AnyLabels | None = None) -> np.ndarray:
    """How often each pair of labels occurs: labels x labels x positions."""
    from unbraid_compute.methods.mrf.colouring import Colouring

    codes, count = _coded(field, labels)
    layout = Colouring(codes.shape, as_positions(positions), coloured=False)
    return layout.cooccurrence(layout.pack(codes, count), count)


def statistics(
    field: Any, positions: Any, family: Family, *, labels: AnyLabels | None = None
) -> np.ndarray:
    """The sufficient statistics of a family, one per parameter."""
    counts = cooccurrence(field, positions, labels=labels)
    return Tying.of(family, *counts.shape[1:]).statistics(counts)


def expand(parameters: Any, family: Family, positions: Any, labels: AnyLabels) -> np.ndarray:
    """`theta` (labels x labels x positions) from a family's parameters."""
    return as_theta(parameters, len(as_positions(positions)), family, count_of(_checked(labels)))


def contract(theta: Any, family: Family) -> np.ndarray:
    """The parameters of a `theta` that belongs to `family`."""
    return families.contract(_full(theta), family)


def contrasts(theta: Any) -> np.ndarray:
    """theta[a, b] - theta[a, 0] - theta[0, b] + theta[0, 0], in the shape of `theta`."""
    return families.contrasts(_full(theta))


def parameter_names(family: Family, positions: Any, labels: AnyLabels) -> list[str]:
    """The position and interaction of each parameter, such as "(1,0) b-a=-1"."""
    listed = choose_labels([], _checked(labels))
    described = families.describe_parameters(family, as_positions(positions), listed)
    return [" ".join(parts) for parts in zip(*described.values(), strict=True)]


def log_pseudo_likelihood(
    field: Any, positions: Any, theta: Any, *, labels: AnyLabels | None = None
) -> float:
    """The sum over pixels of the log probability of their label, given all other pixels."""
    from unbraid_compute.methods.mrf.pseudo import log_pseudo_likelihood

    return log_pseudo_likelihood(*_model(field, positions, theta, labels))


def conditional(
    field: Any,
    positions: Any,
    theta: Any,
    pixel: Sequence[int] | None = None,
    *,
    labels: AnyLabels | None = None,
) -> np.ndarray:
    """The probability of each label, given all other pixels.

    That of one `pixel` (row, column), or by default height x width x labels with NaN where the
    field is missing.
    """
    from unbraid_compute.methods.mrf.pseudo import conditionals

    codes, pairs, potentials = _model(field, positions, theta, labels)
    if pixel is None:
        return conditionals(codes, pairs, potentials)
    place = np.asarray(pixel)
    whole = place.shape == (2,) and place.dtype.kind in "iu"
    if not whole or not np.all((place >= 0) & (place < codes.shape)):
        raise InvalidInput(f"pixel: {pixel} is no (row, column) in a field of shape {codes.shape}.")
    reach = np.abs(pairs).max(axis=0)
    first, last = np.maximum(place - reach, 0), place + reach + 1
    window = codes[first[0] : last[0], first[1] : last[1]]
    return conditionals(window, pairs, potentials)[tuple(place - first)]


def polynomial(rows: int, columns: int | None = None) -> Trend:
    """A trend for `HiddenMRF`: all products of powers of the row and the column up to these."""
    return Trend(kind="polynomial", degree=[rows, rows if columns is None else columns])


def fourier(rows: int, columns: int | None = None) -> Trend:
    """A trend for `HiddenMRF`: all products of sines and cosines up to these frequencies."""
    return Trend(kind="fourier", degree=[rows, rows if columns is None else columns])


def plot_field(
    field: Any, *, ax: "Axes | None" = None, legend: bool = True, cmap: Any = None
) -> "Axes":
    """Draw a field with one colour per label."""
    from unbraid_compute.plots.lattice import draw_field

    values = _values(field)
    draw_field(ax := _axes(ax), values, labels_in(values) or [0], legend, cmap)
    return ax


def plot_image(
    image: Any, *, ax: "Axes | None" = None, legend: bool = True, **style: Any
) -> "Axes":
    """Draw a continuous image. `style` goes to matplotlib's `imshow`."""
    from unbraid_compute.plots.lattice import draw_image

    values = _values(image)
    draw_image(ax := _axes(ax), values, legend, **style)
    return ax


def plot_neighbourhood(positions: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the neighbours of a pixel."""
    from unbraid_compute.plots.lattice import draw_positions

    pairs = as_positions(positions)
    draw_positions(ax := _axes(ax), pairs)
    return ax


def _axes(given: "Axes | None") -> "Axes":
    if given is not None:
        return given
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _values(field: Any) -> np.ndarray:
    described = field if isinstance(field, Dataset | Source) else lattice(field)
    dataset = described.load()
    if (count := Stack.of(dataset, "field").pixels.lattices) > 1:
        raise InvalidInput(f"field: it is a stack of {count} lattices. Give one of them.")
    return np.asarray(dataset.values)


def _checked(labels: Any) -> Any:
    with validating("labels"):
        return None if labels is None else _LABELS.validate_python(labels)


def _coded(field: Any, labels: Any) -> tuple[np.ndarray, int]:
    values = _values(field)
    chosen = choose_labels(labels_in(values), _checked(labels))
    return encode(values, chosen), len(chosen)


def _model(
    field: Any, positions: Any, theta: Any, labels: Any
) -> tuple[np.ndarray, Neighbourhood, np.ndarray]:
    pairs = as_positions(positions)
    codes, count = _coded(field, families.label_count(theta) if labels is None else labels)
    return codes, pairs, as_theta(theta, len(pairs), "onepar", count)


def _full(theta: Any) -> np.ndarray:
    if families.label_count(theta) is None:
        raise InvalidInput("theta: it must be an array of labels x labels x positions.")
    return as_theta(theta, np.atleast_3d(theta).shape[2], "free", None)
