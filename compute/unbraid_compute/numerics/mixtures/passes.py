"""The passes of a mixture over a chunk of statistics (statistics x columns, float32).

Each class scores a column by `coefficients` (classes x statistics + 1, the intercept last). The
work goes by blocks that stay in cache: one product for the scores, and one for the sums.
"""

import numpy as np

from unbraid_compute.numerics.kernels import exp_negative, f32, kernel, log_one_plus
from unbraid_compute.numerics.products import STEP, add_products, multiply, new_block

BLOCK = 512


@kernel
def add_class_sums(
    statistics: np.ndarray, coefficients: np.ndarray, hard: bool, sums: np.ndarray
) -> float:
    """The E step: add each class's weighted statistics, and its weight last, to `sums`.

    With `hard` a column belongs wholly to its best class. Returns the sum over the columns of the
    best score, or else of the log of the sum of the exponentiated scores.
    """
    block = new_block(len(statistics) + 1, BLOCK, np.float32)
    scores = new_block(len(coefficients), BLOCK, np.float32)
    best, total, objective = np.empty(BLOCK, f32), np.empty(BLOCK, f32), 0.0
    for start in range(0, statistics.shape[1], BLOCK):
        used = _score(statistics, start, coefficients, block, scores, best)
        total[:] = 0
        for k in range(len(scores)):
            row = scores[k]
            if hard:
                for j in range(used):
                    row[j] = f32(1) - total[j] if row[j] == best[j] else f32(0)
                    total[j] += row[j]
            else:
                for j in range(used):
                    row[j] = exp_negative(row[j] - best[j])
                    total[j] += row[j]
        if not hard:
            for k in range(len(scores)):
                row = scores[k]
                for j in range(used):
                    row[j] /= total[j]
            for j in range(used):
                best[j] += _log(total[j])
        for j in range(used):
            objective += best[j]
        add_products(scores, block, -(-used // STEP) * STEP, False, sums)
    return objective


@kernel
def log_odds(statistics: np.ndarray, coefficients: np.ndarray, bound: float) -> np.ndarray:
    """Each class's log-odds against the last (classes - 1 x columns).

    A positive `bound` adds e**-bound to every weight, and 0 gives the exact log-odds.
    """
    out = np.empty((len(coefficients) - 1, statistics.shape[1]), f32)
    block = new_block(len(statistics) + 1, BLOCK, np.float32)
    scores = new_block(len(coefficients), BLOCK, np.float32)
    best, total = np.empty(BLOCK, f32), np.empty(BLOCK, f32)
    for start in range(0, statistics.shape[1], BLOCK):
        used = _score(statistics, start, coefficients, block, scores, best)
        if bound > 0:
            _apply_bound(scores, used, best, total, bound)
        last = scores[len(scores) - 1]
        for k in range(len(out)):
            row, target = scores[k], out[k, start : start + used]
            for j in range(used):
                target[j] = row[j] - last[j]
    return out


@kernel
def _apply_bound(
    scores: np.ndarray, used: int, best: np.ndarray, total: np.ndarray, bound: float
) -> None:
    """Turn scores into log(weight + e**-bound) + bound: the softplus of log weight + bound."""
    total[:] = 0
    for k in range(len(scores)):
        row = scores[k]
        for j in range(used):
            total[j] += exp_negative(row[j] - best[j])
    for j in range(used):
        best[j] += _log(total[j]) - f32(bound)
    for k in range(len(scores)):
        row, near = scores[k], np.int32(0)
        for j in range(used):
            row[j] -= best[j]
            near = np.int32(near | (row[j] < f32(14)))
        # Further from the bound, the softplus is lost in rounding.
        for j in range(used if near else 0):
            x = row[j]
            row[j] = (x if x > 0 else f32(0)) + log_one_plus(exp_negative(-abs(x)))


@kernel
def _score(
    statistics: np.ndarray,
    start: int,
    coefficients: np.ndarray,
    block: np.ndarray,
    scores: np.ndarray,
    best: np.ndarray,
) -> int:
    """Load and score the block at `start`. Returns its width; beyond that, `block` is zero."""
    used = min(BLOCK, statistics.shape[1] - start)
    for i in range(len(statistics)):
        source, target = statistics[i, start : start + used], block[i]
        for j in range(used):
            target[j] = source[j]
    block[len(statistics), :used] = 1
    if used < BLOCK:
        block[:, used:] = 0
    multiply(coefficients, block, -(-used // STEP) * STEP, scores)
    best[:] = -np.inf
    for k in range(len(scores)):
        row = scores[k]
        for j in range(used):
            best[j] = row[j] if row[j] > best[j] else best[j]
    return used


@kernel
def _log(x: np.float32) -> np.float32:
    """log x for x >= 1, in a form that vectorises."""
    bits = np.float32(x).view(np.int32)
    mantissa = np.int32((bits & 0x7FFFFF) | 0x3F800000).view(np.float32)
    return f32((bits >> 23) - 127) * f32(0.69314718) + log_one_plus(mantissa - f32(1))
