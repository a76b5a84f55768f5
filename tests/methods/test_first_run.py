"""Kernels that were just compiled give the same bits as those that come from numba's cache."""

import os
import subprocess
import sys

FIT_ALL = """
import hashlib
import unbraid as ub
from unbraid_compute.methods import SPECS

for name, spec in reversed(SPECS.items()):
    simulation = spec.solver_class().simulate(0)
    for reruns in (None, 3) if spec is ub.ICA else (None,):
        result = ub.run(simulation.spec, simulation.data, reruns=reruns)
        content = b"".join(result[array].tobytes() for array in result.arrays)
        print(name, hashlib.sha256(content).hexdigest(), result.summary)
"""


def test_the_first_run_after_installing_equals_the_next(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.check_output([sys.executable, "-c", FIT_ALL], env=environment, text=True)
        for _ in range(2)
    )
    assert first.splitlines() == second.splitlines() != []
