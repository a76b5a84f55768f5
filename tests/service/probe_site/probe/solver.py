import os
import time
from functools import partial
from pathlib import Path

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.errors import Cancelled, InvalidInput
from unbraid_compute.methods.solver import Solver
from unbraid_compute.results.result import Result


class ProbeSolver(Solver):
    def prepare(self, inputs, seed):
        return None

    def fit(self, prepared, seed):
        return tasks.map("probe", partial(step, self.spec, seed), range(self.spec.tasks))

    def finish(self, inputs, prepared, fit, seed):
        arrays = {"total": tasks.call("finish", sum, fit)}
        arrays |= {name: dataset.values for name, dataset in inputs.data.items()}
        return Result(arrays, {"converged": True})

    def report(self, result):
        return iter(())

    @classmethod
    def simulate(cls, seed):
        raise NotImplementedError


def step(spec, seed, index):
    if spec.trace:
        with Path(spec.trace).open("a") as trace:
            trace.write(f"{index} {os.getpid()} {time.time()}\n")
    end, gated = time.monotonic() + spec.seconds, spec.gate and index >= spec.gate_from
    while time.monotonic() < end or (gated and not Path(spec.gate).exists()):
        time.sleep(0.005)
        if spec.does != "ignore_cancel":
            tasks.checkpoint()
    if spec.does == "crash":
        os._exit(1)
    if spec.does == "hog":
        held = np.ones(2**27)
        time.sleep(60 * held[0])
    if spec.does == "stop" and len(Path(spec.trace).read_text().splitlines()) == 1:
        raise Cancelled
    if spec.does == "raise":
        raise KeyError("/a/private/path")
    if spec.does == "refuse" and index > 0:
        time.sleep(0.3 / index)
        raise InvalidInput(f"Task {index} refuses.")
    return seed.child(index).generator().random(10_000 if spec.tasks < 100 else 10)
