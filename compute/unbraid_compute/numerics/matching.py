"""Signed Dice of thresholded maps, and the pairing of two sets of maps.

A map's *signs* are -1, 0 or +1 per column: its sign where its absolute value exceeds its own 95th
percentile. They are packed as (maps x 2 x words) uint64: one plane of bits for "not zero" and one
for "negative".
"""

from typing import Any, Literal

import numpy as np

from unbraid_compute.numerics.kernels import intrinsic, kernel
from unbraid_compute.tasks import checkpoint

Matching = Literal["greedy", "optimal"]

PERCENTILE = 95


def signs_of(maps: np.ndarray) -> np.ndarray:
    """The packed signs of `maps` (maps x columns)."""
    count, columns = maps.shape
    signs = _empty(count, columns)
    # No value lies between the interpolated percentile and the order statistic below it.
    rank = PERCENTILE * (columns - 1) // 100
    size = np.empty(columns, maps.dtype)
    for row, planes in zip(maps, signs, strict=True):
        checkpoint()
        # Floats that are not negative sort as their bits do, and integers sort faster.
        np.abs(row, out=size).view(f"i{size.itemsize}").partition(rank)
        _fill(planes, row > size[rank], row < -size[rank])
    return signs


def pack(signs: np.ndarray) -> np.ndarray:
    """Pack a matrix (maps x columns) of -1, 0 and +1."""
    packed = _empty(*signs.shape)
    for row, planes in zip(signs, packed, strict=True):
        _fill(planes, row > 0, row < 0)
    return packed


def unpack(signs: np.ndarray, columns: int) -> np.ndarray:
    """Packed signs as -1, 0 and +1: (maps x columns) int8."""
    bits = np.unpackbits(np.ascontiguousarray(signs).view(np.uint8), axis=-1, count=columns)
    return bits[:, 0].view(np.int8) * (1 - 2 * bits[:, 1].view(np.int8))


def _empty(count: int, columns: int) -> np.ndarray:
    return np.zeros((count, 2, -(-columns // 64)), np.uint64)


def _fill(planes: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> None:
    used = -(-len(positive) // 8)
    planes.view(np.uint8)[0, :used] = np.packbits(positive)
    planes.view(np.uint8)[1, :used] = np.packbits(negative)
    planes[0] |= planes[1]


def dice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Dice of every map of `first` with every map of `second`, or with its negative if better.

    Both are packed signs. An empty map overlaps nothing, not even another empty one.
    """
    if first.shape[1:] != second.shape[1:]:
        raise ValueError("The maps have different numbers of columns.")
    # Read-only arrays would compile the kernel a second time.
    return _dice(*(np.require(signs, None, ["C", "W"]) for signs in (first, second)))


def match(similarity: np.ndarray, matching: Matching = "greedy") -> tuple[np.ndarray, np.ndarray]:
    """Pair rows with columns one to one, and return their positions, the best pair first.

    "greedy" takes the best pair, removes it and repeats. "optimal" maximises the sum.
    """
    if matching == "optimal":
        rows, columns = _optimal(similarity)
        order = np.argsort(-similarity[rows, columns], kind="stable")
        return rows[order], columns[order]
    left = similarity.astype(np.float64)
    rows, columns = np.empty((2, min(left.shape)), np.intp)
    for pair in range(len(rows)):
        rows[pair], columns[pair] = divmod(int(left.argmax()), left.shape[1])
        left[rows[pair]] = left[:, columns[pair]] = -np.inf
    return rows, columns


def assign(similarity: np.ndarray) -> np.ndarray:
    """For each row its own column, such that the sum is largest. No more rows than columns."""
    return _optimal(similarity)[1]


def _optimal(similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(similarity, maximize=True)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of every row of `first` with every row of `second`. A constant row has 0."""
    return standardised(first) @ standardised(second).T


def standardised(maps: np.ndarray) -> np.ndarray:
    """Rows with mean 0 and length 1, in float32. A constant row becomes zeros."""
    out = np.empty(maps.shape, np.float32)
    for row, target in zip(maps, out, strict=True):
        centred = row - row.mean(dtype=np.float64)
        target[:] = centred / (np.sqrt(centred @ centred) or 1.0)
    return out


@intrinsic
def _count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@kernel
def _sizes(signs: np.ndarray) -> np.ndarray:
    sizes = np.empty(len(signs))
    for i in range(len(signs)):
        total = np.uint64(0)
        for word in range(signs.shape[2]):
            total += _count_bits(signs[i, 0, word])
        sizes[i] = total
    return sizes


@kernel
def _dice(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    out, left, right = np.empty((len(first), len(second))), _sizes(first), _sizes(second)
    for i in range(len(first)):
        for j in range(len(second)):
            both, opposite = np.uint64(0), np.uint64(0)
            for word in range(first.shape[2]):
                shared = first[i, 0, word] & second[j, 0, word]
                both += _count_bits(shared)
                opposite += _count_bits(shared & (first[i, 1, word] ^ second[j, 1, word]))
            out[i, j] = 2.0 * max(opposite, both - opposite) / max(left[i] + right[j], 1.0)
    return out
