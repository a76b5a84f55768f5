"""What a figure shows, as its reader would see it."""

import io
import re

import matplotlib
import numpy as np
from PIL import Image

from unbraid_compute.formats.png_out import png_of
from unbraid_compute.plots.style import new_figure


def drawn(columns, values):
    columns.draw(figure := new_figure(*columns.panel_inches), values)
    return figure


def pixels(figure, dpi=100):
    return np.asarray(Image.open(io.BytesIO(png_of(figure, dpi))), int)


def svg_of(figure):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


def texts(figure):
    return re.findall(r">([^<]*)</text>", svg_of(figure))
