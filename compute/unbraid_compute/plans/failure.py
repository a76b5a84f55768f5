"""One fit of a plan may break down without ending the job."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unbraid_compute.errors import InvalidInput, NumericalError


@dataclass(frozen=True)
class Failure:
    cause: str
    invalid: bool
    """The settings do not suit the data, as opposed to a numerical breakdown."""

    def error(self, context: str) -> Exception:
        """For a plan that has too few fits left."""
        return (InvalidInput if self.invalid else NumericalError)(f"{context}: {self.cause}")


def attempt[Output](function: Callable[..., Output], *arguments: Any) -> Output | Failure:
    """Cancellation, lack of memory and faults of the program still end the job."""
    try:
        return function(*arguments)
    except (InvalidInput, NumericalError, np.linalg.LinAlgError, ArithmeticError) as error:
        return Failure(str(error), isinstance(error, InvalidInput))
