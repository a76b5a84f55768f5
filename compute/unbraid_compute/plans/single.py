"""One fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.errors import NumericalError
from unbraid_compute.methods.solver import Seed, Solver
from unbraid_compute.results.result import Result

PREPARE, FIT, FINISH = range(3)
"""The children of a job's seed."""


@dataclass(frozen=True)
class SingleJob:
    """The steps after the preparation. A grid point has the seeds of a single fit."""

    solver: Solver[Any, Any, Any]
    inputs: Inputs
    prepared: Any
    seed: Seed

    def fit(self) -> Any:
        return self.solver.fit(self.prepared, self.seed.child(FIT).child(0))

    def score(self, fit: Any) -> dict[str, Any]:
        seed = self.seed.child(FINISH)
        return tasks.call("score", self.solver.score, self.inputs, self.prepared, fit, seed)

    def finish(self, fit: Any) -> Result:
        return self.solver.finish(self.inputs, self.prepared, fit, self.seed.child(FINISH))


def require_finite(result: Result) -> None:
    """Sources or loadings that are not finite never count as a success."""
    for name, array in result.arrays.items():
        if name.rpartition("/")[2] in ("sources", "loadings"):
            # A reference to a stored array knows this of itself.
            stored = not isinstance(array, np.ndarray)
            if not (array.finite if stored else np.isfinite(array).all()):  # type: ignore[attr-defined]
                raise NumericalError(f"The fit gave {name} that are not finite.")
