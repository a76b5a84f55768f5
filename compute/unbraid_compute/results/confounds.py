"""A fitted confound model as an array and a table of a result."""

from unbraid_compute.numerics.confound_model import ConfoundModel
from unbraid_compute.results.result import Result

COEFFICIENTS, TERMS = "confound_coefficients", "confound_terms"


def add_confound_model(result: Result, model: ConfoundModel | None) -> None:
    if model:
        result.arrays[COEFFICIENTS] = model.coefficients
        result.dimensions[COEFFICIENTS] = ["confound_term", "column"]
        result.table_columns[TERMS] = model.terms
