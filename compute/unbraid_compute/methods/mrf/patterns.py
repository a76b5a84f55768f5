"""Kernels of the pseudo-likelihood, over the patterns that sites make with their neighbours."""

import numpy as np

from unbraid_compute.numerics.kernels import kernel


@kernel
def gather_patterns(
    cells: np.ndarray,
    missing: int,
    offsets: np.ndarray,
    multipliers: np.ndarray,
    slots: np.ndarray,
    keys: np.ndarray,
    start: int,
    which: np.ndarray,
    sites: np.ndarray,
    weights: np.ndarray,
    found: int,
) -> int:
    """Count each pattern at the first site that shows it, and return how many there now are.

    Patterns are told apart by a random 64-bit hash. One that is pushed out of its slot is merely
    listed again, so the table stays small however many there are.
    """
    for site in range(start, start + len(which)):
        if cells[site] == missing:
            which[site - start] = -1
            continue
        key = np.uint64(0)
        for member in range(len(offsets)):
            key += multipliers[member] * cells[np.uint64(site + offsets[member])]
        slot = (key >> np.uint64(40)) & np.uint64(len(slots) - 1)
        if slots[slot] < 0 or keys[slot] != key:
            slots[slot], keys[slot] = found, key
            sites[found], weights[found] = site, 0
            found += 1
        weights[slots[slot]] += 1
        which[site - start] = slots[slot]
    return found


@kernel
def site_terms(
    cells: np.ndarray,
    offsets: np.ndarray,
    index: np.ndarray,
    table: np.ndarray,
    sites: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    roots: np.ndarray,
) -> float:
    """The weighted sum of the sites' log conditional probabilities.

    If they have rows, `scores` gets each site's gradient, and `roots` one row per site and label
    such that roots.T @ roots is minus the Hessian.
    """
    labels, size = table.shape[2], scores.shape[1]
    chances, mean = np.empty(labels), np.empty(size)
    features = np.zeros((labels, size + 1))
    near = np.empty(len(offsets), np.uint8)
    value = 0.0
    for row in range(len(sites)):
        own = cells[sites[row]]
        for member in range(len(offsets)):
            near[member] = cells[np.uint64(sites[row] + offsets[member])]
        top, total = -np.inf, 0.0
        for label in range(labels):
            energy = 0.0
            for member in range(len(offsets)):
                energy += table[member, near[member], label]
            chances[label], top = energy, max(top, energy)
        observed = chances[own] - top
        for label in range(labels):
            chances[label] = np.exp(chances[label] - top)
            total += chances[label]
        value += weights[row] * (observed - np.log(total))
        if not size:
            continue

        for column in range(size):
            mean[column] = 0
        for label in range(labels):
            chances[label] /= total
            for column in range(size):
                features[label, column + 1] = 0
        for member in range(len(offsets)):
            for label in range(labels):
                features[label, index[member, near[member], label]] += 1
        for label in range(labels):
            for column in range(size):
                mean[column] += chances[label] * features[label, column + 1]
        for column in range(size):
            scores[row, column] = features[own, column + 1] - mean[column]
        for label in range(labels if len(roots) else 0):
            scale = np.sqrt(weights[row] * chances[label])
            for column in range(size):
                deviation = features[label, column + 1] - mean[column]
                roots[row * labels + label, column] = scale * deviation
    return value
