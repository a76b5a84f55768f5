"""Specs, numerics, file formats and figures. Nothing here knows of a server."""

__version__ = "0.2.0"
