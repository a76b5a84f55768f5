"""GIFTI: values on the vertices of a surface, as XML.

Arrays are decoded here, since nibabel would open any file that one names and inflate to any size.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from xml.etree.ElementTree import Element

import nibabel as nib
import numpy as np

from unbraid_compute import limits
from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.surfaces import Sites, Vertices
from unbraid_compute.data.packing import pack
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.compressed import inflate, read_decoded
from unbraid_compute.formats.site_files import SiteFile, parse_xml, printable
from unbraid_compute.sources.base import parsing
from unbraid_compute.sources.images import Recording, hemisphere
from unbraid_compute.sources.memory import Held
from unbraid_compute.tasks import checkpoint

XML_BYTES = 2**31
STRUCTURE = "AnatomicalStructurePrimary"
SIDES = {"L": "CortexLeft", "R": "CortexRight", None: ""}
POINTS = "NIFTI_INTENT_POINTSET"
NO_MAPS = {POINTS, "NIFTI_INTENT_TRIANGLE", "NIFTI_INTENT_NODE_INDEX"}


@dataclass(frozen=True)
class _Surface:
    path: Path
    root: Element
    structure: str

    @classmethod
    def of(cls, file: Path | Held) -> "_Surface":
        path = file if isinstance(file, Path) else Path(file.name)
        with parsing(path, "GIFTI"):
            xml = file.image.to_xml() if isinstance(file, Held) else read_decoded(path, XML_BYTES)
            root = parse_xml(xml)
        stated = _metadata(root, STRUCTURE) or _metadata(root, STRUCTURE, "DataArray/")
        return cls(
            path, root, stated if stated and stated != "Invalid" else SIDES[hemisphere(path.name)]
        )

    @property
    def arrays(self) -> list[Element]:
        return self.root.findall("DataArray")

    def shape(self) -> tuple[int, int]:
        """Vertices and maps."""
        with parsing(self.path, "GIFTI"):
            if not self.arrays or NO_MAPS & {array.get("Intent") for array in self.arrays}:
                raise ValueError("it holds no value for each vertex. A mesh goes in `surfaces`.")
            shapes = [_shape(array) for array in self.arrays]
            if len({shape[0] for shape in shapes}) > 1:
                raise ValueError("its arrays differ in length.")
        limits.check_decoded_size(self.path.name, 8 * sum(map(prod, shapes)))
        return shapes[0][0], sum(prod(shape[1:]) for shape in shapes)

    def decode(self, array: Element) -> np.ndarray:
        checkpoint()
        with parsing(self.path, "GIFTI"):
            shape, encoding, text = _shape(array), array.get("Encoding"), array.findtext("Data", "")
            dtype = np.dtype(array.attrib["DataType"].removeprefix("NIFTI_TYPE_").lower())
            dtype = dtype.newbyteorder(">" if array.get("Endian") == "BigEndian" else "<")
            if dtype.kind not in "iuf":
                raise ValueError(f"it holds values of type {dtype}, not real numbers.")
            limits.check_decoded_size(self.path.name, prod(shape) * dtype.itemsize)
            if encoding == "ASCII":
                values = np.array(text.split(), dtype)
            elif encoding == "Base64Binary":
                values = np.frombuffer(base64.b64decode(text), dtype)
            elif encoding == "GZipBase64Binary":
                data = inflate(base64.b64decode(text), prod(shape) * dtype.itemsize)
                values = np.frombuffer(data, dtype)
            else:
                raise ValueError("it keeps its values in another file. Save them in this one.")
            by_column = array.get("ArrayIndexingOrder") == "ColumnMajorOrder"
            return values.reshape(
                (shape[0], -1) if values.size == prod(shape) else shape,
                order="F" if by_column else "C",
            )


def _shape(array: Element) -> tuple[int, ...]:
    axes = range(min(int(array.attrib["Dimensionality"]), 6))
    shape = tuple(int(array.attrib[f"Dim{axis}"]) for axis in axes)
    if min(shape) < 1:
        raise ValueError("an array is empty.")
    return shape


def _metadata(parent: Element, name: str, within: str = "") -> str | None:
    entries = parent.iterfind(f"{within}MetaData/MD")
    return next((e.findtext("Value") for e in entries if e.findtext("Name") == name), None)


def read_gifti(recording: Recording) -> SiteFile:
    """One surface, or the left and the right one side by side."""
    surfaces = [_Surface.of(file) for file in recording]
    name = " with ".join(file.name for file in recording)
    sizes, lengths = zip(*(surface.shape() for surface in surfaces), strict=True)
    counts = dict(zip((surface.structure for surface in surfaces), sizes, strict=True))
    if len(set(lengths)) > 1 or len(counts) < len(surfaces):
        raise InvalidInput(f"{name}: they differ in length, or both hold the same hemisphere.")
    with parsing(surfaces[0].path, "GIFTI"):
        if sum(sizes) > limits.VOXELS:
            raise ValueError(f"it has {sum(sizes):,} vertices.")
        space = Vertices(**Vertices.whole(sum(sizes)), surfaces=counts)
        step = float(_metadata(surfaces[0].root, "TimeStep", ".//") or 0)
    arrays = surfaces[0].arrays
    dtype = np.float64 if arrays[0].get("DataType", "").endswith("64") else np.float32
    found = SiteFile(name, space, lengths[0], dtype, partial(_load, surfaces))
    step /= 1000 if step > 100 else 1  # The standard names no unit, and FreeSurfer writes ms.
    found.interval = round(step, 6) if 1e-6 < step < np.inf else None
    if surfaces[0].path.name.lower().removesuffix(".gz").endswith(".shape.gii"):
        found.maps = [_metadata(array, "Name") or "" for array in arrays]
    return found


def _load(surfaces: list[_Surface]) -> np.ndarray:
    return np.hstack([np.vstack([own.decode(a).T for a in own.arrays]) for own in surfaces]).T


def with_meshes(columns: Columns, files: Sequence[Path]) -> Sites:
    """`columns` with the coordinates of the surfaces that maps are to be drawn on."""
    if not isinstance(columns, Sites):
        raise InvalidInput("surfaces: only CIFTI and GIFTI images are drawn on a surface.")
    meshes = {}
    for surface in map(_Surface.of, files):
        points = [surface.decode(a) for a in surface.arrays if a.get("Intent") == POINTS][:1]
        if not points or points[0].shape[1] != 3 or not (np.abs(points[0]) < 6e4).all():
            raise InvalidInput(f"surfaces: {surface.path.name} holds no mesh.")
        fitting = [
            own.name
            for own in columns.structures()
            if own.vertices == len(points[0])
            and (own.name == surface.structure or not own.name or not surface.structure)
        ]
        if len(fitting) != 1:
            raise InvalidInput(
                f"surfaces: {surface.path.name} has {len(points[0]):,} vertices in "
                f"{surface.structure or 'an unnamed structure'}, and fits no one surface of the "
                f"images, which have {columns.described()}."
            )
        meshes[fitting[0]] = pack(points[0].astype("<f2").tobytes())
    return columns.model_copy(update={"meshes": meshes})


def write_gifti(path: Path, structure: str, maps: np.ndarray, names: Sequence[str]) -> None:
    """Write maps (maps x vertices) of one surface."""
    arrays = [
        nib.gifti.GiftiDataArray(np.ascontiguousarray(values), meta={"Name": printable(name)})
        for values, name in zip(maps, names, strict=True)
    ]
    meta = nib.gifti.GiftiMetaData({STRUCTURE: printable(structure)} if structure else {})
    nib.GiftiImage(meta=meta, darrays=arrays).to_filename(path)
