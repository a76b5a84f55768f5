"""PNG and TIFF files as numbers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from unbraid_compute import limits
from unbraid_compute.errors import InvalidInput
from unbraid_compute.sources.base import parsing
from unbraid_compute.tasks import checkpoint

SUFFIXES = (".png", ".tif", ".tiff")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""The weights of red, green and blue in brightness, by ITU-R BT.601."""
COLOURS = 256
"""A picture with no more colours than a palette holds may be a map of labels."""


def read_picture(path: Path, notes: list[str]) -> np.ndarray:
    """Pages x height x width, with NaN where a pixel is transparent.

    A palette gives its indices, unless it is one of greys. Colours give their brightness.
    """
    pages: list[np.ndarray] = []
    with parsing(path, "a picture"), Image.open(path, formats=["PNG", "TIFF"]) as picture:
        decoded = 0
        for page in ImageSequence.Iterator(picture):
            checkpoint()
            limits.check_decoded_size(path.name, decoded := decoded + 4 * page.width * page.height)
            pages.append(_numbers(page, path.name, notes))
    if len({page.shape for page in pages}) > 1:
        raise InvalidInput(f"The pages of {path.name} differ in size. Save them as separate files.")
    return np.stack(pages)


def _numbers(page: Image.Image, name: str, notes: list[str]) -> np.ndarray:
    values = np.asarray(page)
    if values.ndim == 3 or page.mode == "P":
        colours = np.asarray(page.convert("RGB"))
        if np.all(colours[..., 1:] == colours[..., :1]):
            values = colours[..., 0]
        elif page.mode != "P":
            values = _brightness(page.convert("RGB"), name)
            notes.append(f"The colours of {name} were read as their brightness, from 0 to 255.")
    if page.has_transparency_data:
        visible = np.asarray(page.convert("RGBA").getchannel("A")) > 0
        if not visible.all():
            values = np.where(visible, values, np.float32("nan"))
    return values.astype(np.uint8) if values.dtype == bool else values


def _brightness(page: Image.Image, name: str) -> np.ndarray:
    """Rounded for a map of few colours, which can then serve as labels."""
    brightness = np.asarray(page) @ LUMA
    if (counted := page.getcolors(COLOURS)) is None:
        return brightness
    levels = np.rint(np.array([colour for _, colour in counted], np.uint8) @ LUMA)
    if len(np.unique(levels)) == len(levels):
        return np.rint(brightness).astype(np.uint8)
    if len(levels) > COLOURS // 4:
        return brightness
    raise InvalidInput(
        f"Some of the {len(levels)} colours in {name} are equally bright, so they would merge. "
        "Save it with a palette or in greys."
    )
