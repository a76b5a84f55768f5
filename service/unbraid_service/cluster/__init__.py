"""Dask: its processes, and the fair-share queue in front of it."""
