"""Compressed data, decoded no further than its stated size."""

import zipfile
from pathlib import Path
from typing import IO, cast

import numpy as np
from isal import igzip, isal_zlib

from unbraid_compute import limits
from unbraid_compute.data.matrix import spans
from unbraid_compute.errors import InvalidInput
from unbraid_compute.tasks import checkpoint


def open_decoded(path: Path) -> IO[bytes]:
    """A file's bytes, inflated as they are read if its name ends in `.gz`."""
    return cast(IO[bytes], igzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def read_into(file: IO[bytes], values: np.ndarray) -> None:
    """Fill an array, in pieces that stay in the processor's cache on their way."""
    target = values.reshape(-1).view(np.uint8).data
    for span in spans(len(target), 2**18):
        if len(piece := file.read(span.stop - span.start)) < span.stop - span.start:
            raise EOFError("it is shorter than its header says. Copy it again.")
        target[span] = piece


def read_decoded(path: Path, most: int) -> bytes:
    """All of a file, which must not decode to more than `most` bytes."""
    pieces, size = [], 0
    with open_decoded(path) as file:
        while piece := file.read(2**22):
            checkpoint()
            pieces.append(piece)
            check_size(path, size := size + len(piece), most)
    return b"".join(pieces)


def check_size(path: Path, size: float, most: int) -> None:
    if not 0 <= size <= most:
        raise InvalidInput(
            f"{path.name} decodes to more than {most / 2**20:,g} MiB, the limit for a file of "
            "its kind. Split it, or save the numbers as .npy."
        )


def inflate(data: bytes, most: int) -> bytes:
    """A zlib or gzip stream that must not hold more than `most` bytes."""
    stream = isal_zlib.decompressobj(31 if data[:2] == b"\x1f\x8b" else 15)
    decoded = stream.decompress(data, most + 1)
    if len(decoded) > most or not stream.eof:
        raise ValueError("compressed data is damaged, or holds more than its header says")
    return decoded


def open_zip(path: Path) -> zipfile.ZipFile:
    """`zipfile` stops at a member's stated size only if it is stored or deflated."""
    archive = zipfile.ZipFile(path)
    try:
        members = archive.infolist()
        if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise InvalidInput(f"{path.name} is compressed in an unusual way. Use plain zip.")
        limits.check_decoded_size(path.name, sum(member.file_size for member in members))
    except InvalidInput:
        archive.close()
        raise
    return archive
