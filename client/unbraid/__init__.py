"""Decompose neuroimaging and genetics data, here or on your lab's server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unbraid.local import dry_run, inspect, run
from unbraid_compute import __version__
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import Cancelled, InvalidInput, NumericalError, UnbraidError
from unbraid_compute.methods.dica.spec import DICA
from unbraid_compute.methods.group_ica.spec import GroupICA
from unbraid_compute.methods.ica.spec import ICA
from unbraid_compute.methods.locus.spec import Locus
from unbraid_compute.methods.mrf.spec import HiddenMRF, MRFFit, MRFSample
from unbraid_compute.methods.parallel_ica.spec import ParallelICA, ParallelICAStudy
from unbraid_compute.plans.settings import Grid, Reruns
from unbraid_compute.results.export import load
from unbraid_compute.results.result import Result
from unbraid_compute.sources import SOURCES
from unbraid_compute.sources.bids import bids
from unbraid_compute.sources.connectivity import connectivity
from unbraid_compute.sources.genotypes import genotypes
from unbraid_compute.sources.images import images
from unbraid_compute.sources.lattice import lattice
from unbraid_compute.sources.matrix import matrix
from unbraid_compute.sources.table import table
from unbraid_compute.sources.tensors import tensors

if TYPE_CHECKING:
    from unbraid import errors, locus, mrf
    from unbraid.client import Client
    from unbraid.handles import Job, RemoteDataset
    from unbraid_compute.plans.compare import compare

__all__ = [
    "DICA",
    "ICA",
    "SOURCES",
    "Cancelled",
    "Client",
    "Dataset",
    "Grid",
    "GroupICA",
    "HiddenMRF",
    "InvalidInput",
    "Job",
    "Locus",
    "MRFFit",
    "MRFSample",
    "NumericalError",
    "ParallelICA",
    "ParallelICAStudy",
    "RemoteDataset",
    "Reruns",
    "Result",
    "UnbraidError",
    "__version__",
    "bids",
    "compare",
    "connectivity",
    "dry_run",
    "errors",
    "genotypes",
    "images",
    "inspect",
    "lattice",
    "load",
    "locus",
    "matrix",
    "mrf",
    "run",
    "table",
    "tensors",
]


_WHEN_USED = {
    "Client": "unbraid.client",
    "Job": "unbraid.handles",
    "RemoteDataset": "unbraid.handles",
    "compare": "unbraid_compute.plans.compare",
}


def __getattr__(name: str) -> Any:
    """What is slow to import, and not needed by every program, is imported when first used."""
    if name in ("errors", "locus", "mrf"):
        return import_module(f"{__name__}.{name}")
    if name in _WHEN_USED:
        return getattr(import_module(_WHEN_USED[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
