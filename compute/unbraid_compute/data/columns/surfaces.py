"""Columns that are the vertices of GIFTI surfaces, or the grayordinates or parcels of CIFTI."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.data.columns.voxels import VoxelGrid
from unbraid_compute.data.packing import pack_mask, unpack, unpack_mask
from unbraid_compute.errors import InvalidInput

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

MOST_SITES = 2**24
Total = Annotated[int, Field(gt=0, le=MOST_SITES)]


@dataclass(frozen=True)
class Structure:
    """Consecutive sites that belong together, such as the left cortex."""

    name: str
    places: np.ndarray
    """For each site its vertex, its voxel's position in the grid in C order, or its name."""
    vertices: int | None = None
    """The size of the mesh, if the sites are vertices."""
    grid: VoxelGrid | None = None
    """The volume, if they are voxels."""

    def matches(self, other: "Structure") -> bool:
        """Whether equal places are the same sites. A GIFTI file may not name its structure."""
        if (
            self.name and other.name and self.name != other.name
        ) or self.vertices != other.vertices:
            return False
        if self.grid is None or other.grid is None:
            return self.grid is other.grid
        return self.grid.shape == other.grid.shape and np.allclose(
            self.grid.affine, other.grid.affine, atol=1e-3
        )


class Sites(Columns):
    """Some of the sites that a file has. Maps are written with all of them, as the file was."""

    total: Total
    packed_mask: str
    """Which sites are columns, as bits, first site highest, then deflated and in base64."""
    meshes: dict[str, str] = Field(default_factory=dict)
    """To draw on: by structure, its vertices' coordinates as float16, packed the same way."""

    panel_inches: ClassVar[tuple[float, float]] = (7.0, 1.9)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (inside := np.count_nonzero(self.mask)) != self.count:
            raise ValueError(f"the mask has {inside} sites for {self.count} columns")
        return self

    def __hash__(self) -> int:
        return hash(self.packed_mask)

    @staticmethod
    def whole(total: int) -> dict:
        """The fields of a space of which no site is left out."""
        return {"count": total, "total": total, "packed_mask": pack_mask(np.ones(total, bool))}

    def keeping(self, mask: np.ndarray) -> Self:
        return self.model_copy(update={"count": int(mask.sum()), "packed_mask": pack_mask(mask)})

    @property
    def mask(self) -> np.ndarray:
        return unpack_mask(self.packed_mask, self.total)

    def structures(self) -> Sequence[Structure]:
        """All sites, in order."""
        raise NotImplementedError

    def filled(self, maps: np.ndarray, outside: float = 0) -> np.ndarray:
        """Put maps (... x columns) back among all sites: (... x total)."""
        filled = np.full((*maps.shape[:-1], self.total), outside, np.float32)
        filled[..., self.mask] = maps
        return filled

    def by_structure(self, sites: np.ndarray) -> list[tuple[Structure, np.ndarray]]:
        """Split the last axis of an array (... x total)."""
        edges = np.cumsum([len(structure.places) for structure in self.structures()])
        return list(zip(self.structures(), np.split(sites, edges[:-1], axis=-1), strict=True))

    def coordinates(self, structure: Structure) -> np.ndarray | None:
        """Where the vertices of a structure's mesh are (vertices x 3), if that was given."""
        if structure.name not in self.meshes or not structure.vertices:
            return None
        packed = unpack(self.meshes[structure.name], 6 * structure.vertices)
        return np.frombuffer(packed, "<f2").reshape(structure.vertices, 3).astype(np.float32)

    def labels(self) -> dict[str, list]:
        parts = [(own, own.places[kept]) for own, kept in self.by_structure(self.mask)]
        if parts[0][1].dtype.kind == "T":
            return {"parcel": parts[0][1].tolist()}
        labels: dict[str, list] = {name: [] for name in ("structure", "vertex", *"xyz")}
        for own, places in parts:
            labels["structure"] += [own.name] * len(places)
            labels["vertex"] += [None] * len(places) if own.grid else places.tolist()
            world = np.full((3, len(places)), None)
            if own.grid:
                world = own.grid.world(np.transpose(np.unravel_index(places, own.grid.shape))).T
            for axis, values in zip("xyz", world.tolist(), strict=True):
                labels[axis] += values
        return {name: own for name, own in labels.items() if any(v is not None for v in own)}

    def draw(self, figure: "FigureBase", values: np.ndarray) -> None:
        from unbraid_compute.plots.surfaces import draw_sites

        draw_sites(figure, self, values)

    def source_caption(self) -> str:
        if self.noun == "parcels":
            return ""
        shown = (
            "Each hemisphere is seen from the side and from the middle."
            if self.meshes
            else "Vertices are in the order of their numbers; `surfaces` shows them on the cortex."
        )
        deep = any(own.grid for own in self.structures())
        return shown + " Voxels are shown below." * deep

    def locate(self, other: Columns) -> np.ndarray:
        if not isinstance(other, Sites):
            return super().locate(other)
        column = np.full(other.total + 1, -1)
        column[:-1][other.mask] = np.arange(other.count)
        return column[self.sites_in(other, "The second set of images")[self.mask]]

    def sites_in(self, other: "Sites", name: str) -> np.ndarray:
        """For each site here (total,), its position among all sites of `other`, or -1."""
        theirs, found = other.by_structure(np.arange(other.total)), []
        for own in self.structures():
            position = np.full(len(own.places), -1)
            for structure, sites in [pair for pair in theirs if own.matches(pair[0])][:1]:
                _, here, there = np.intersect1d(own.places, structure.places, return_indices=True)
                position[here] = sites[there]
            found.append(position)
        if max(position.max() for position in found) < 0:
            raise InvalidInput(
                f"{name} has other sites than the first image: {other.described()}, against "
                f"{self.described()}. Resample one to the other."
            )
        return np.concatenate(found)

    def described(self) -> str:
        parts = [f"{len(own.places):,} in {own.name or 'a surface'}" for own in self.structures()]
        return ", ".join(parts[:3]) + (" and more" if parts[3:] else "")


class Vertices(Sites):
    """The vertices of one GIFTI surface, or of both hemispheres."""

    kind: Literal["vertices"] = "vertices"
    surfaces: dict[str, Total] = Field(min_length=1, max_length=2)
    """The number of vertices of each structure, such as CortexLeft; "" if it has no name."""

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if sum(self.surfaces.values()) != self.total:
            raise ValueError(f"the surfaces do not add up to {self.total} vertices")
        return self

    def structures(self) -> Sequence[Structure]:
        return [Structure(name, np.arange(size), size) for name, size in self.surfaces.items()]

    def write(self, stem: Path, maps: np.ndarray, names: Sequence[str]) -> None:
        from unbraid_compute.formats.gifti import write_gifti

        parts = self.by_structure(self.filled(maps))
        for side, (own, values) in zip((".L", ".R") if parts[1:] else ("",), parts, strict=True):
            write_gifti(stem.parent / f"{stem.name}{side}.func.gii", own.name, values, names)


class Grayordinates(Sites):
    """The vertices and voxels of a dense CIFTI file, or the parcels of a parcellated one."""

    kind: Literal["grayordinates"] = "grayordinates"
    packed_axis: str
    """The file's `MatrixIndicesMap` for its columns, as XML, deflated and in base64."""

    panel_inches: ClassVar[tuple[float, float]] = (7.0, 2.4)

    @property
    def noun(self) -> str:
        return "parcels" if self.structures()[0].name == "Parcels" else self.kind

    def structures(self) -> Sequence[Structure]:
        from unbraid_compute.formats.cifti import structures_of

        return structures_of(self.packed_axis, self.total)

    def write(self, stem: Path, maps: np.ndarray, names: Sequence[str]) -> None:
        from unbraid_compute.formats.cifti import write_cifti

        write_cifti(stem, self, self.filled(maps), names)
