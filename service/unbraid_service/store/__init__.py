"""Uploads, datasets and task outputs, by key. What is written under a key never changes.

files/<id>/content                 an upload
work/<id>/<attempt>/<number>/...   a zarr array or a file that one attempt at a task wrote
"""
