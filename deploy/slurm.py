"""A scheduler whose workers are SLURM jobs. It needs unbraid's extra `slurm`.

    python slurm.py --certificates /lab/certificates --queue normal --jobs 10
    unbraid serve --scheduler tls://HOST:8786 --certificates /lab/certificates --store /lab/store

The nodes must see this Python installation, the certificates and the store. Jobs that reach their
wall time are replaced, and the tasks that they were running are run again.
"""

import argparse
import signal
import socket
import time
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster

from unbraid_service.cluster.processes import CONFIG, configure_dask
from unbraid_service.cluster.tls import security

parser = argparse.ArgumentParser(description="A scheduler whose workers are SLURM jobs.")
parser.add_argument("--certificates", type=Path, required=True)
parser.add_argument("--host", default=socket.gethostname())
parser.add_argument("--port", type=int, default=8786)
parser.add_argument("--queue")
parser.add_argument("--jobs", type=int, default=4)
parser.add_argument("--cores", type=int, default=8, help="per job; each is a worker")
parser.add_argument("--memory", default="32GB", help="per job")
parser.add_argument("--walltime", default="12:00:00")

if __name__ == "__main__":
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that its jobs are cancelled.
    configure_dask()
    inherited = dask.config.serialize({f"distributed.{name}": CONFIG[name] for name in CONFIG})
    with SLURMCluster(
        queue=options.queue,
        cores=options.cores,
        processes=options.cores,
        memory=options.memory,
        walltime=options.walltime,
        security=security(options.certificates.resolve()),
        scheduler_options={
            "host": options.host,
            "port": options.port,
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
        job_script_prologue=[f"export DASK_INTERNAL_INHERIT_CONFIG={inherited}"],
        worker_extra_args=[
            "--preload=unbraid_service.cluster.on_worker",
            "--no-dashboard",
            "--dashboard-address=127.0.0.1:0",
        ],
    ) as cluster:
        while True:
            cluster.scale(jobs=options.jobs)
            time.sleep(30)
