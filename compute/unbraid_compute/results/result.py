"""What every job returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.matrix import Array

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from nibabel import Nifti1Image

    from unbraid_compute.methods.spec import Spec

Table = dict[str, list[Any]]
"""Columns of JSON values, by name. A missing value is None."""

DATA = "data"
"""The name of the only dataset of a job that has one."""


@dataclass(repr=False)
class Result:
    """Named arrays, tables and a JSON summary.

    `result["sources"]` is a numpy array, and `result["components"]`, a table, a pandas frame.
    """

    arrays: dict[str, Array]
    """Large arrays of a server's result are fetched when sliced: `arrays["sources"][2]`."""
    summary: dict[str, Any]
    """`converged`, `notes` and the method's own figures."""
    dimensions: dict[str, list[str]] = field(default_factory=dict)
    """The names of each array's axes. "row" and "column" are the axes of `layouts["data"]`, and
    "<name>/row" and "<name>/column" those of `layouts[name]`."""
    layouts: dict[str, Layout] = field(default_factory=dict)
    table_columns: dict[str, Table] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    """The resolved spec, plan and seed, the hashes of the inputs, and versions."""

    def __getitem__(self, name: str) -> Any:
        if name in self.arrays:
            self.arrays[name] = values = np.asarray(self.arrays[name])
            return values
        if name in self.table_columns:
            import pandas as pd

            return pd.DataFrame(self.table_columns[name])
        raise KeyError(f"{name!r} is not in this result, which has: {', '.join(self.keys())}")

    def __setitem__(self, name: str, value: Any) -> None:
        """Add a pandas frame or maps of your own, which `save` then writes with the rest."""
        from unbraid_compute.results.additions import add

        add(self, name, value)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name in self.table_columns

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def keys(self) -> list[str]:
        return [*self.arrays, *self.table_columns]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in self.arrays.items())
        return f"<Result: {shapes}>"

    def _repr_html_(self) -> str:
        from unbraid_compute.report.page import overview

        return overview(self)

    @property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        return {name: self[name] for name in self.table_columns}

    @property
    def spec(self) -> "Spec":
        """The spec with every default filled in."""
        from unbraid_compute.methods import SPECS

        settings = self.provenance["spec"]
        return SPECS[settings["method"]].model_validate(settings)

    def layout_of(self, dimension: str) -> Layout:
        """The layout that a dimension such as "column" or "snp/row" belongs to."""
        return self.layouts[dimension.rpartition("/")[0] or DATA]

    def save(self, folder: str | os.PathLike[str], *, svg: bool = False) -> Path:
        """Write maps in the input's format, tables as CSV, the provenance and `report.html`.

        Each figure is also written as PNG, and with `svg` as SVG too.
        """
        from unbraid_compute.results.export import export

        return export(self, Path(folder).expanduser(), svg=svg)

    def report(self) -> str:
        """The report, as one self-contained HTML page."""
        from unbraid_compute.report.page import render

        return render(self)

    def plot(self, name: str | None = None, *, components: Sequence[int] | None = None) -> "Figure":
        """The report's main figure, or the one called `name`.

        With `components`, just those beside their loadings; `name` is then a modality.
        """
        from unbraid_compute.report.page import figure_of

        return figure_of(self, name, components)

    def test(
        self,
        covariates: Any,
        terms: str | Sequence[str] | None = None,
        *,
        adjust: str | Sequence[str] = (),
        of: str | None = None,
        fdr: float = 0.05,
    ) -> "pd.DataFrame":
        """Test each component's subject loadings against columns of a table, joined by ID.

        One linear model holds `terms` (by default all columns) and `adjust`, and each term is
        tested given the others. Text and site codes are groups; for other numbered groups, pass
        `table(..., categorical=...)`. `q` controls the false discovery rate over all rows returned.
        `of` is a modality or an array of subjects x components; by default all subject loadings.
        """
        from unbraid_compute.results.associations import associations

        return associations(self, covariates, terms, adjust, of, fdr)

    def zscores(self, of: str | None = None) -> np.ndarray:
        """Maps (maps x columns), each with mean 0 and standard deviation 1.

        Here and below, `of` is a modality or the name of an array; by default the sources.
        """
        from unbraid_compute.results.maps import scores_of

        return scores_of(self, of)

    def thresholded(
        self, z: float = 2.0, *, min_voxels: int = 1, of: str | None = None
    ) -> np.ndarray:
        """The z-scores, but 0 unless |z| is above `z` in a cluster of `min_voxels` or more."""
        from unbraid_compute.results.maps import thresholded

        return thresholded(self, of, z, min_voxels)

    def peaks(self, z: float = 3.0, *, most: int = 10, of: str | None = None) -> "pd.DataFrame":
        """The `most` strongest places above |z| in each map. In images, clusters in millimetres."""
        import pandas as pd

        from unbraid_compute.results.maps import peak_table

        return pd.DataFrame(peak_table(self, of, z, most))

    def match(
        self,
        template: Any,
        *,
        of: str | None = None,
        labels: bool = False,
        matching: Literal["greedy", "optimal"] = "greedy",
        space: str | None = None,
        min_correlation: float = 0.25,
    ) -> "pd.DataFrame":
        """Pair maps one to one with a template's, by correlation, the best pair first.

        `template` is another result, images in the same space on any grid, or maps x columns in
        any form that data takes. With `labels` it is an atlas, and each of its numbers is one map.
        `space` replaces the space that it states. A pair below `min_correlation` is "no match".
        """
        from unbraid_compute.results.templates import match

        return match(self, template, of, labels, matching, space, min_correlation)

    def image(self, of: str | None = None) -> "Nifti1Image":
        """Maps of voxels as a nibabel image, for nilearn and other viewers."""
        from unbraid_compute.results.maps import as_image

        return as_image(self, of)

    def rerun(self, data: Any = None, *, threads: int | None = None, **extras: Any) -> "Result":
        """Run this job again, here, on the same inputs. Inputs that have changed are refused."""
        from unbraid_compute.results.rerun import rerun

        return rerun(self, data, extras, threads)

    def project(self, data: Any, *, confounds: Any = None) -> np.ndarray:
        """Loadings (new rows x components) of new data on the same columns."""
        from unbraid_compute.results.projection import project

        return project(self, data, confounds)
