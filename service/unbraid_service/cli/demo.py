"""`unbraid demo`."""

import os
import tempfile
from pathlib import Path

import unbraid as ub
from unbraid_service.cli.run import save
from unbraid_service.launch import ServerProcess


def demo(out: Path = Path("unbraid-demo")) -> None:
    """Start a server, send it simulated fMRI, and save the maps and the report."""
    # The demo leaves alone whatever server, database or store this account is set up for.
    environment = {name: value for name, value in os.environ.items() if "UNBRAID_" not in name}
    print("Starting a server. The first run compiles its kernels, which takes a while.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        environment["XDG_STATE_HOME"] = folder
        with ServerProcess(Path(folder), environment) as server, server.client() as lab:
            simulation = ub.ICA.solver_class().simulate(0)
            job = lab.submit(simulation.spec, simulation.data, reruns=10, name="demo")
            print(f"Submitted {job.id} to {server.url}", flush=True)
            save(job.result(), out)
