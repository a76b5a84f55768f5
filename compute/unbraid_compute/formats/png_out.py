"""A figure as a PNG file.

`savefig` draws a figure twice and then tries every PNG filter on every row. Figures are mostly
flat colour, for which the difference from the row above does as well.
"""

import struct

import numpy as np
from isal import isal_zlib
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure

SIGNATURE = b"\x89PNG\r\n\x1a\n"
RGBA, UP_FILTER, PER_METRE = 6, 2, 1


def png_of(figure: Figure, dpi: int) -> bytes:
    rows = _pixels(figure, dpi)
    height, width = rows.shape[:2]
    rows = rows.reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = UP_FILTER, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    density = round(dpi / 0.0254)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, RGBA, 0, 0, 0),
        b"pHYs" + struct.pack(">IIB", density, density, PER_METRE),
        b"IDAT" + isal_zlib.compress(filtered.data, 2),
        b"IEND",
    ]
    return SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )


def _pixels(figure: Figure, dpi: int) -> np.ndarray:
    before, figure.dpi = figure.dpi, dpi
    try:
        width, height = figure.bbox.size
        renderer = RendererAgg(round(width), round(height), dpi)
        figure.draw(renderer)
        return np.asarray(renderer.buffer_rgba())
    finally:
        figure.dpi = before
