"""A result as JSON: everything but the values of its arrays. Stored, saved and sent alike."""

from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.matrix import Array
from unbraid_compute.results.result import Result, Table


class ArrayHeader(BaseModel):
    """The shape, type and axes of one array."""

    model_config = ConfigDict(defer_build=True)

    shape: list[int]
    dtype: str
    dimensions: list[str]


class ResultDocument(BaseModel):
    """Everything in a result but the values of its arrays."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    format: Literal[1] = 1
    """The version of this document's format."""
    summary: dict[str, Any]
    """`converged`, `notes` and the method's own figures."""
    arrays: dict[str, ArrayHeader]
    tables: dict[str, Table]
    """Each table as its columns, by name."""
    layouts: dict[str, Layout]
    """What the `row` and `column` axes of the arrays are, by input."""
    provenance: dict[str, Any]
    """The resolved spec, plan and seed, the hashes of the inputs, and versions."""

    @classmethod
    def of(cls, result: Result) -> Self:
        headers = {
            name: ArrayHeader(
                shape=list(array.shape), dtype=array.dtype.name, dimensions=result.dimensions[name]
            )
            for name, array in result.arrays.items()
        }
        return cls(
            summary=result.summary,
            arrays=headers,
            tables=result.table_columns,
            layouts=result.layouts,
            provenance=result.provenance,
        )

    def to_result(self, open_array: Callable[[str], Array]) -> Result:
        return Result(
            arrays={name: open_array(name) for name in self.arrays},
            summary=self.summary,
            dimensions={name: header.dimensions for name, header in self.arrays.items()},
            layouts=self.layouts,
            table_columns=self.tables,
            provenance=self.provenance,
        )
