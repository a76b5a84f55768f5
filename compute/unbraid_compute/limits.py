"""Stated limits on what is accepted. Each lies above what real studies bring."""

from unbraid_compute.errors import InvalidInput

COMPONENTS = 1_000
RERUNS = 1_000
GRID_POINTS = 1_000
FITS = 20_000
"""Grid points times reruns."""
FILES = 100_000
DECODED_BYTES = 32 * 2**30
"""One file after decompression, as the numbers that are computed on."""
VOXELS = 2**28
"""Cells in the grid of one volume."""
REPETITION_TIME = 100
"""Seconds. A larger value is almost surely in milliseconds."""


def check_decoded_size(name: str, size: int) -> None:
    """Refuse a file by the size in its header, before any of it is decoded."""
    if size > DECODED_BYTES:
        raise InvalidInput(
            f"{name} decodes to {size / 2**30:,.1f} GiB, above the limit of "
            f"{DECODED_BYTES // 2**30} GiB for one file. Split it into several files."
        )
