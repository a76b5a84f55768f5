"""A stepwise search for the positions that matter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unbraid_compute.methods.mrf.families import Family, Tying
from unbraid_compute.methods.mrf.positions import Position
from unbraid_compute.methods.mrf.pseudo import PseudoLikelihood
from unbraid_compute.methods.mrf.uncertainty import bic, sandwich

TRIED = 3
"""The candidates with the highest scores that are fitted before the search gives up."""


@dataclass(frozen=True)
class _Subset:
    members: tuple[int, ...]
    parameters: np.ndarray
    """Members x parameters per position."""
    criterion: float


def select_positions(
    codes: np.ndarray, positions: Sequence[Position], family: Family, labels: int
) -> np.ndarray:
    """Which of `positions` to keep, as a mask.

    A score test on the full model proposes the position to add, and after each addition any that
    has become needless is dropped. The criterion is the BIC, extended by a cost for each position
    that grows with the number of candidates (Chen and Chen 2008).
    """
    full = PseudoLikelihood(codes, positions, Tying.of(family, labels, len(positions)))
    each = full.tying.size // len(positions)

    def fitted(members: set[int]) -> _Subset:
        kept = tuple(sorted(members))
        if not kept:
            return _Subset((), np.zeros((0, each)), 2 * full.pixels * np.log(labels))
        tying = Tying.of(family, labels, len(kept))
        model = PseudoLikelihood(codes, [positions[index] for index in kept], tying)
        point = model.maximise()
        value = bic(point.value, sandwich(model, point).effective_parameters, model.pixels)
        searching = 2 * len(kept) * np.log(len(positions))
        return _Subset(kept, point.parameters.reshape(-1, each), value + searching)

    best = fitted(set())
    while True:
        added = (fitted({*best.members, new}) for new in _proposals(full, best, len(positions)))
        if not (better := next((own for own in added if own.criterion < best.criterion), None)):
            return np.isin(np.arange(len(positions)), best.members)
        while better.criterion < best.criterion:
            best = better
            dropped = (fitted(set(best.members) - {old}) for old in best.members)
            better = min(dropped, key=lambda own: own.criterion, default=best)


def _proposals(full: PseudoLikelihood, subset: _Subset, positions: int) -> list[int]:
    """The positions whose parameters promise the most, given those of the subset."""
    columns = np.arange(full.tying.size).reshape(positions, -1)
    inside = columns[list(subset.members)].ravel()
    parameters = np.zeros(full.tying.size)
    parameters[inside] = subset.parameters.ravel()
    point = full.at(parameters)
    curvature = point.curvature + 1e-3 * np.eye(len(parameters))
    explained = np.linalg.solve(curvature[np.ix_(inside, inside)], curvature[inside])
    scores = {}
    for position in sorted(set(range(positions)) - set(subset.members)):
        own = columns[position]
        left = curvature[np.ix_(own, own)] - curvature[np.ix_(own, inside)] @ explained[:, own]
        scores[position] = point.gradient[own] @ np.linalg.solve(left, point.gradient[own])
    return sorted(scores, key=scores.__getitem__, reverse=True)[:TRIED]
