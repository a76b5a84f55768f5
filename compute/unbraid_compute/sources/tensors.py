"""Diffusion tensors."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Dataset, Layout, as_numbers
from unbraid_compute.data.tensor_entries import ORDERS, Order, as_entries, reordered, tensor_rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.sources.base import File, PathLike, Source, expand
from unbraid_compute.sources.images import VOLUMES, companions_of, stem
from unbraid_compute.sources.memory import is_image

_DTIFIT = ["l1", "l2", "l3", "v1", "v2", "v3"]
_UpToThree = Annotated[list[File], Field(min_length=1, max_length=3)]


class Tensors(Source):
    """A tensor per voxel, from one image of six volumes or from eigenvalues and eigenvectors."""

    kind: Literal["tensors"] = "tensors"
    file: File | None = None
    """An image with the six distinct entries as its volumes."""
    order: Order | None = None
    """The order of those volumes: "fsl" is xx xy xz yy yz zz, "mrtrix" xx yy zz xy xz yz, and
    "ants" xx xy yy xz yz zz. It may be left out for NIfTI's own 5-D form, which ANTs writes."""
    eigenvalues: _UpToThree | None = None
    """Three images of one volume, such as FSL's L1, L2 and L3, or one image of three."""
    eigenvectors: _UpToThree | None = None
    """In the order of the eigenvalues: three images of three volumes, or one image of nine."""
    mask: File | None = None
    """An image that is finite and non-zero at the voxels to keep. Tensors that are zero or not
    finite are always left out."""

    file_fields: ClassVar[tuple[str, ...]] = ("file", "eigenvalues", "eigenvectors", "mask")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = (self.file is not None, bool(self.eigenvalues), bool(self.eigenvectors))
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError("give either one file of six volumes, or eigenvalues and eigenvectors")
        if self.order and self.file is None:
            raise ValueError("order applies to a file of six volumes, not to eigenvectors")
        return self

    @classmethod
    def of_paths(cls, paths: list[Path], **options: Any) -> Self:
        """One file of six volumes, or three of eigenvalues and then three of eigenvectors."""
        if len(paths) == 6:
            paths = in_dtifit_order(paths) or paths
            return cls(eigenvalues=paths[:3], eigenvectors=paths[3:], **options)._accompanied()
        return super().of_paths(paths, **options)._accompanied()

    def _accompanied(self) -> Self:
        return self.model_copy(
            update={"companions": self.companions or companions_of(self.paths())}
        )

    def read(self) -> Dataset:
        from unbraid_compute.formats.tensors import read_tensors

        return read_tensors(self)


def in_dtifit_order(paths: Sequence[Path]) -> list[Path] | None:
    """L1, L2, L3, V1, V2 and V3, if these are just the six such images of one subject."""
    names = [stem(path).lower() for path in paths]
    if sorted(name[-2:] for name in names) != _DTIFIT or len({name[:-2] for name in names}) > 1:
        return None
    if not all(path.name.lower().endswith(VOLUMES) for path in paths):
        return None
    return sorted(paths, key=lambda path: stem(path).lower())


def tensors(
    data: PathLike | np.ndarray | None = None,
    *,
    order: Order | None = None,
    eigenvalues: PathLike | Sequence[PathLike] | None = None,
    eigenvectors: PathLike | Sequence[PathLike] | None = None,
    mask: PathLike | None = None,
) -> Tensors | Dataset:
    """Tensors from images, or from an array of voxels x 3 x 3 or (with `order`) voxels x 6.

    The dataset has six rows: xx, xy, xz, yy, yz, zz. See `Tensors` for the options.
    """
    if is_image(data):
        raise InvalidInput("Give the path of the tensors' image, or an array of voxels x 3 x 3.")
    if data is not None and not isinstance(data, str | os.PathLike):
        if any(option is not None for option in (eigenvalues, eigenvectors, mask)):
            raise InvalidInput("An array of tensors takes no eigenvalues, eigenvectors or mask.")
        return _of_array(data, order)
    masks = [] if mask is None else expand(mask)
    if len(masks) > 1:
        raise InvalidInput("mask: several files match.")
    options = {
        "order": order,
        "eigenvalues": None if eigenvalues is None else expand(eigenvalues),
        "eigenvectors": None if eigenvectors is None else expand(eigenvectors),
        "mask": masks[0] if masks else None,
    }
    if data is None:
        return Tensors(**options)._accompanied()
    return Tensors.of_paths(expand(data), **options)


def _of_array(array: Any, order: Order | None = None) -> Dataset:
    """The dataset of an array of voxels x 3 x 3, or of voxels x 6 in a given order."""
    name = "the array"
    values = as_numbers(array, "The array")
    if values.shape[1:] not in ((3, 3), (6,)) or not values.size:
        raise InvalidInput(f"Tensors must be voxels x 3 x 3 or voxels x 6, not {values.shape}.")
    values = values.astype(np.result_type(values, np.float32), copy=False)
    flat = values.reshape(len(values), -1)
    for voxel in np.flatnonzero(~np.isfinite(flat).all(axis=1))[:1]:
        raise InvalidInput(f"Tensor {voxel} of {name} is not finite. Leave it out.")
    if values.ndim == 2:
        if order is not None and order not in ORDERS:
            raise InvalidInput(f"order: {order!r} is none of {', '.join(ORDERS)}.")
        entries = reordered(values.T, order, name)
    else:
        skew = np.abs(values - values.mT).max(axis=(1, 2))
        for voxel in np.flatnonzero(skew > 1e-4 * np.abs(flat).max(axis=1))[:1]:
            raise InvalidInput(f"Tensor {voxel} of {name} is not symmetric.")
        entries = as_entries(values).T
    layout = Layout(rows=tensor_rows(), columns=Variables(count=len(values)))
    return Dataset(np.ascontiguousarray(entries), layout)
