"""CIFTI-2: a matrix in a NIfTI-2 file, with XML that says what its rows and columns are.

The XML is read here rather than by nibabel, which makes a Python object of every vertex.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import nibabel as nib
import numpy as np

from unbraid_compute import limits
from unbraid_compute.data.columns.surfaces import MOST_SITES, Grayordinates, Structure
from unbraid_compute.data.columns.voxels import VoxelGrid
from unbraid_compute.data.packing import pack, unpack
from unbraid_compute.formats.nifti_headers import HEADER_BYTES
from unbraid_compute.formats.site_files import SiteFile, parse_xml, printable
from unbraid_compute.sources.base import parsing
from unbraid_compute.sources.memory import Held

EXTENSION = 32
DIMENSION = "AppliesToMatrixDimension"
TYPE = "IndicesMapToDataType"


def is_cifti(image: Any) -> bool:
    return EXTENSION in [own.get_code() for own in getattr(image.header, "extensions", [])]


def read_cifti(file: Path | Held, image: Any) -> SiteFile:
    """`image` is nibabel's CIFTI image, or the file as a NIfTI-2 image."""
    path = file if isinstance(file, Path) else Path(file.name)
    with parsing(path, "CIFTI"):
        if isinstance(image, nib.Cifti2Image):
            xml, shape = image.header.to_xml(), image.shape
        else:
            xml = next(e.content for e in image.header.extensions if e.get_code() == EXTENSION)
            shape = image.shape[4:]
        root = parse_xml(xml)
        if not root.get("Version", "").startswith("2"):
            raise ValueError("it is CIFTI-1. Convert it with wb_command -file-convert.")
        axes = {own.get(DIMENSION): own for own in root.iterfind("Matrix/MatrixIndicesMap")}
        kinds = [axes[d].get(TYPE, "").rpartition("_")[2] if d in axes else "" for d in "01"]
        if len(shape) != 2 or kinds[0] not in ("SERIES", "SCALARS", "LABELS"):
            raise ValueError("it holds neither a series nor maps, as .dtseries and .dscalar do.")
        stored = image.dataobj.dtype
        if stored.kind not in "iuf" or min(shape) < 1 or shape[1] > MOST_SITES:
            raise ValueError(f"it holds {shape[0]:,} x {shape[1]:,} values of type {stored}.")
        limits.check_decoded_size(file.name, max(4, stored.itemsize) * shape[0] * shape[1])
        axes["1"].tail = None
        space = Grayordinates(
            **Grayordinates.whole(shape[1]), packed_axis=pack(tostring(axes["1"]))
        )
        space.structures()
        dtype = np.float64 if stored.itemsize >= 8 else np.float32
        found = SiteFile(file.name, space, shape[0], dtype, partial(_load, path, image, shape))
        if kinds[0] == "SERIES":
            found.interval = _interval(axes["0"])
        else:
            found.maps = [own.findtext("MapName", "") for own in axes["0"].iterfind("NamedMap")]
    return found


def _load(path: Path, image: Any, shape: tuple[int, int]) -> np.ndarray:
    with parsing(path, "CIFTI"):
        return np.asarray(image.dataobj).reshape(shape, order="F").T


def _interval(axis: Element) -> float | None:
    step = float(axis.get("SeriesStep", 0)) * 10.0 ** int(axis.get("SeriesExponent", 0))
    return round(step, 6) if axis.get("SeriesUnit") == "SECOND" and 1e-6 < step < np.inf else None


@lru_cache(4)
def structures_of(packed_axis: str, total: int) -> Sequence[Structure]:
    with parsing(Path("The list of sites"), "CIFTI"):
        axis = parse_xml(unpack(packed_axis, HEADER_BYTES))
        if parcels := [own.get("Name", "") for own in axis.iterfind("Parcel")]:
            structures = [Structure("Parcels", np.array(parcels, np.dtypes.StringDType()))]
        else:
            models = sorted(axis.iterfind("BrainModel"), key=lambda m: int(m.attrib["IndexOffset"]))
            structures = [_structure(model, axis) for model in models]
        if (listed := sum(len(own.places) for own in structures)) != total:
            raise ValueError(f"it lists {listed:,} sites for {total:,} columns")
    return structures


def _structure(model: Element, axis: Element) -> Structure:
    name = model.attrib["BrainStructure"].removeprefix("CIFTI_STRUCTURE_").title().replace("_", "")
    if model.get("ModelType") == "CIFTI_MODEL_TYPE_SURFACE":
        size = int(model.attrib["SurfaceNumberOfVertices"])
        places = np.array(model.findtext("VertexIndices", "").split(), np.int64)
        if places.min() < 0 or not places.max() < size <= MOST_SITES:
            raise ValueError(f"{name} has vertices that its surface lacks")
        return Structure(name, places, size)
    volume = axis.find("Volume")
    transform = axis.find("Volume/TransformationMatrixVoxelIndicesIJKtoXYZ")
    if volume is None or transform is None:
        raise ValueError(f"{name} has voxels, but there is no volume")
    affine = np.array((transform.text or "").split(), float).reshape(4, 4)
    affine[:3] *= 10.0 ** (int(transform.get("MeterExponent", -3)) + 3)
    shape = [int(length) for length in volume.attrib["VolumeDimensions"].split(",")]
    cells = np.array(model.findtext("VoxelIndicesIJK", "").split(), np.int64).reshape(-1, 3)
    places = np.asarray(np.ravel_multi_index(tuple(cells.T), shape))
    return Structure(name, places, grid=VoxelGrid(shape=shape, affine=affine.tolist()))


def write_cifti(stem: Path, space: Grayordinates, maps: np.ndarray, names: Sequence[str]) -> None:
    """Write maps (maps x total) as `.dscalar.nii`, or for parcels as `.pscalar.nii`."""
    root = Element("CIFTI", Version="2")
    matrix = SubElement(root, "Matrix")
    rows = SubElement(
        matrix, "MatrixIndicesMap", {DIMENSION: "0", TYPE: "CIFTI_INDEX_TYPE_SCALARS"}
    )
    for name in names:
        SubElement(SubElement(rows, "NamedMap"), "MapName").text = printable(name)
    matrix.append(parse_xml(unpack(space.packed_axis, HEADER_BYTES)))
    image = nib.Nifti2Image(maps.reshape(1, 1, 1, 1, *maps.shape), None)
    image.header.extensions.append(nib.nifti1.Nifti1Extension(EXTENSION, tostring(root)))
    if space.noun == "parcels":
        intent, suffix = (3008, "ConnParcelScalr"), "pscalar"
    else:
        intent, suffix = (3006, "ConnDenseScalar"), "dscalar"
    image.header.set_intent(intent[0], name=intent[1])
    image.to_filename(stem.parent / f"{stem.name}.{suffix}.nii")
