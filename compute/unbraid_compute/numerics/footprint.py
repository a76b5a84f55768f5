"""The memory that shared steps need, from shapes alone."""

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.data.matrix import size_of

READ_BYTES = 2**26
"""How much of a large matrix is read at once."""
GRAM_SIDE = 2048
"""Beyond this many rows and columns, a few components are searched for without a Gram matrix."""


def is_searched(shape: tuple[int, ...], components: object) -> bool:
    """Whether whitening iterates. A rule for the order needs the whole spectrum, so it cannot."""
    side = min(shape)
    return isinstance(components, int) and side > max(GRAM_SIDE, 4 * search_width(components))


def search_width(components: int) -> int:
    """How many directions a search follows. Those to spare make the wanted ones converge."""
    return components + min(max(components, 20), 60)


def whitening_memory(dataset: Dataset, components: int | str, terms: int = 0) -> int:
    """Bytes to remove `terms` regressors, whiten, and hold three sets of maps and of loadings.

    An automatic order counts as 100.
    """
    rows = dataset.rows.count
    count = components if isinstance(components, int) else min(rows, 100)
    matrix = matrix_memory(dataset.shape, size_of(dataset.values), components)
    return matrix + 8 * terms * (2 * rows + dataset.columns.count) + 24 * count * rows


def matrix_memory(shape: tuple[int, int], size: int, components: int | str) -> int:
    """Bytes to whiten a matrix of `size` bytes and hold three sets of maps."""
    rows, columns = shape
    count = components if isinstance(components, int) else min(rows, 100)
    # A block, the pieces that it is joined from, and the block before it.
    reading = min(3 * max(size, 4 * rows * columns), 3 * READ_BYTES)
    if is_searched(shape, components):
        return reading + 4 * columns * max(2 * search_width(count), 3 * count)
    return reading + max(48 * min(rows, columns) ** 2, 12 * count * columns)
