"""What bounds the memory of an ensemble, and the estimate that follows from it."""

LINKED_MAPS = 1_500
"""The most maps in the hierarchical clustering, which holds all their distances."""
SKETCH_COLUMNS = 8_192
"""The length to which maps without a common basis are folded for clustering."""
TILE_BYTES = 2**24
"""The signs of the runs on one side of a task that measures Dice."""
LEAST_TILE = 8
"""Signs of this many runs take half the room of one run's maps."""


def signs_bytes(components: int, columns: int) -> int:
    """Of one run: two bits per value."""
    return components * 16 * -(-columns // 64)


def ensemble_memory(reruns: int, components: int, columns: int, has_basis: bool) -> int:
    """Bytes beyond those of one fit, for one modality."""
    maps, signs = reruns * components, signs_bytes(components, columns)
    clustering = 20 * min(maps, LINKED_MAPS) ** 2 + 64 * maps * components
    dice = 16 * maps * reruns + 2 * min(reruns * signs, max(TILE_BYTES, LEAST_TILE * signs))
    kept = 0 if has_basis else 2 * reruns * signs + 12 * maps * min(columns, SKETCH_COLUMNS)
    return clustering + dice + kept + 16 * components * columns
