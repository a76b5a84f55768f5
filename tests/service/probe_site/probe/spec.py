from typing import ClassVar, Literal

from unbraid_compute.methods.spec import Spec


class Probe(Spec):
    method: Literal["probe"] = "probe"
    tasks: int = 1
    seconds: float = 0
    does: Literal["work", "ignore_cancel", "crash", "hog", "raise", "refuse", "stop"] = "work"
    needs: int = 0
    trace: str = ""
    """A file to which each task appends its number, process and time as it starts."""
    gate: str = ""
    """Tasks from number `gate_from` on wait until this file exists."""
    gate_from: int = 0

    title: ClassVar[str] = "Probe"
    solver_path: ClassVar[str] = "solver:ProbeSolver"

    def memory(self, inputs):
        return self.needs
