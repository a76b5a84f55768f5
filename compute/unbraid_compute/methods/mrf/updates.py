"""Kernels that update a run of independent sites, a block at a time."""

import numpy as np

from unbraid_compute.numerics.kernels import exp_negative, f32, kernel

BLOCK = 2048
KEEP, DRAW, MODE = range(3)
"""What a sweep does with each site."""


@kernel
def sum_tables(potentials: np.ndarray, group: int) -> np.ndarray:
    """From neighbours x codes x labels to groups x labels x the number that a group's codes make.

    Each entry is a sum of potentials, less that of label 0.
    """
    neighbours, base, labels = potentials.shape
    tables = np.zeros((-(-neighbours // group), labels, base**group), np.float32)
    for neighbour in range(len(tables) * group):
        for label in range(1, labels):
            table = tables[neighbour // group, label]
            for earlier in range(base ** (neighbour % group) - 1, -1, -1):
                so_far = table[earlier]
                for code in range(base):
                    own = potentials[min(neighbour, neighbours - 1), code]
                    added = own[label] - own[0] if neighbour < neighbours else 0.0
                    table[earlier * base + code] = so_far + added
    return tables


def cumulative_limits(energies: np.ndarray) -> np.ndarray:
    """For all labels but the last, cumulative probabilities in units of 2**-31."""
    running = np.exp(energies - energies.max(axis=0), dtype=float)
    for label in range(1, len(running)):
        running[label] += running[label - 1]
    return (running[:-1] / running[-1] * 2**31 + 0.5).astype(np.uint32)


@kernel
def update(
    cells: np.ndarray,
    free: np.ndarray,
    tables: np.ndarray,
    image: np.ndarray,
    classes: np.ndarray,
    probabilities: np.ndarray,
    offsets: np.ndarray,
    first: int,
    length: int,
    action: int,
    key: np.uint64,
) -> int:
    labels = tables.shape[1]
    weights = np.empty((labels, BLOCK), np.float32)
    top, total = np.empty(BLOCK, np.float32), np.empty(BLOCK, np.float32)
    chosen, bits = np.empty(BLOCK, np.uint8), np.empty(BLOCK // 2, np.uint64)
    code = np.empty(BLOCK, np.uint16)
    changed = 0
    # Each loop over sites is a kernel of its own: written in here, most would not vectorise.
    for start in range(first, first + length, BLOCK):
        size = min(BLOCK, first + length - start)
        _energies(cells, start, size, offsets, tables, code, weights)
        for label in range(len(classes)):
            _add_gaussian(weights[label, :size], image[start:], classes[label])
        for label in range(labels):
            _raise_top(weights[label, :size], top, label == 0)
        if action == MODE:
            for label in range(labels):
                _mark_top(weights[label, :size], top, label, chosen)
        for label in range(labels):
            _exponentiate(weights[label, :size], top, total, label == 0)
        for label in range(len(probabilities)):
            _divide(weights[label, :size], total, probabilities[label, start:])
        if action == DRAW:
            _fill_random(bits[: (size + 1) // 2], key, start)
            _scale_at_random(total[:size], bits.view(np.uint32), chosen)
            for label in range(labels - 1):
                _step_past(weights[label, :size], total, chosen)
        if action != KEEP:
            changed += _assign(chosen[:size], free[start:], cells[start:])
    return changed


@kernel
def draw_from_table(
    cells: np.ndarray,
    free: np.ndarray,
    limits: np.ndarray,
    offsets: np.ndarray,
    first: int,
    length: int,
    key: np.uint64,
) -> None:
    """Draw labels whose neighbours all lie in one group."""
    code, chosen = np.empty(BLOCK, np.uint16), np.empty(BLOCK, np.uint8)
    bits = np.empty(BLOCK // 2, np.uint64)
    uniform = bits.view(np.uint32)
    for start in range(first, first + length, BLOCK):
        size = min(BLOCK, first + length - start)
        _read_neighbours(cells, start, offsets, len(limits) + 2, code[:size])
        _fill_random(bits[: (size + 1) // 2], key, start)
        for site in range(size):
            chosen[site] = uniform[site] >> 1 >= limits[0, code[site]]
        for label in range(1, len(limits)):
            limit = limits[label]
            for site in range(size):
                chosen[site] += uniform[site] >> 1 >= limit[code[site]]
        _assign(chosen[:size], free[start:], cells[start:])


@kernel
def _read_neighbours(
    cells: np.ndarray, start: int, offsets: np.ndarray, base: int, code: np.ndarray
) -> None:
    for member in range(len(offsets)):
        near, shift = cells[start + offsets[member] :], base if member else 0
        for site in range(len(code)):
            code[site] = code[site] * shift + near[site]


@kernel
def _energies(
    cells: np.ndarray,
    start: int,
    size: int,
    offsets: np.ndarray,
    tables: np.ndarray,
    code: np.ndarray,
    energies: np.ndarray,
) -> None:
    """Each label's sum of potentials, less that of label 0."""
    labels = len(energies)
    for label in range(labels):
        for site in range(size):
            energies[label, site] = 0
    for group in range(len(offsets)):
        _read_neighbours(cells, start, offsets[group], labels + 1, code[:size])
        for label in range(1, labels):
            row, table = energies[label], tables[group, label]
            for site in range(size):
                row[site] += table[code[site]]


@kernel
def _add_gaussian(energies: np.ndarray, values: np.ndarray, gaussian: np.ndarray) -> None:
    mean, deviation = gaussian[0], gaussian[1]
    scale, shift = f32(0.5) / (deviation * deviation), np.log(deviation)
    for site in range(len(energies)):
        energies[site] -= scale * (values[site] - mean) * (values[site] - mean) + shift


@kernel
def _raise_top(energies: np.ndarray, top: np.ndarray, first: bool) -> None:
    for site in range(len(energies)):
        new, old = energies[site], top[site]
        top[site] = new if first | (new > old) else old


@kernel
def _mark_top(energies: np.ndarray, top: np.ndarray, label: int, chosen: np.ndarray) -> None:
    for site in range(len(energies)):
        old = chosen[site]
        chosen[site] = old ^ ((old ^ label) * (energies[site] == top[site]))


@kernel
def _exponentiate(energies: np.ndarray, top: np.ndarray, total: np.ndarray, first: bool) -> None:
    for site in range(len(energies)):
        weight, old = exp_negative(energies[site] - top[site]), total[site]
        energies[site], total[site] = weight, weight + (f32(0) if first else old)


@kernel
def _divide(weights: np.ndarray, total: np.ndarray, probabilities: np.ndarray) -> None:
    for site in range(len(weights)):
        probabilities[site] = weights[site] / total[site]


@kernel
def _fill_random(bits: np.ndarray, key: np.uint64, start: int) -> None:
    """SplitMix64 (Steele, Lea and Flood 2014), whose only state is a counter."""
    for index in range(len(bits)):
        mixed = key + np.uint64(start + index) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits[index] = mixed ^ (mixed >> np.uint64(31))


@kernel
def _scale_at_random(total: np.ndarray, bits: np.ndarray, chosen: np.ndarray) -> None:
    # The factor keeps clear of 0 and 1, so that rounding cannot pick a forbidden label.
    for site in range(len(total)):
        total[site] *= f32(np.int32((bits[site] >> 9) | 1)) * f32(2.0**-23)
        chosen[site] = 0


@kernel
def _step_past(weights: np.ndarray, left: np.ndarray, chosen: np.ndarray) -> None:
    for site in range(len(weights)):
        rest = left[site] - weights[site]
        left[site] = rest
        chosen[site] += rest > 0


@kernel
def _assign(chosen: np.ndarray, free: np.ndarray, cells: np.ndarray) -> int:
    changed = np.int32(0)
    for site in range(len(chosen)):
        flipped = np.uint8((chosen[site] ^ cells[site]) * free[site])
        changed = np.int32(changed + (flipped != 0))
        cells[site] ^= flipped
    return int(changed)
