"""A scheduler and two workers in network namespaces, with S3 as their store. One is cut off.

It needs root, iproute2 and SeaweedFS. The server and S3 are in a fourth namespace, with the bridge.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import unbraid as ub
from benchmarks.harness import Row
from tests.clusters import Cluster, s3_server
from tests.servers import until
from tests.truth import assert_identical

HUB, *HOSTS = [f"unbraid-{name}" for name in ("hub", "scheduler", "worker-a", "worker-b")]


def _ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True)


def _inside(namespace: str) -> list[str]:
    return ["ip", "netns", "exec", namespace]


def rows() -> Iterator[Row]:
    if os.geteuid() or not (shutil.which("ip") and shutil.which("weed")):
        return
    try:
        for namespace in (HUB, *HOSTS):
            _ip(f"netns add {namespace}")
            _ip(f"-n {namespace} link set lo up")
        _ip(f"-n {HUB} link add lab up type bridge")
        _ip(f"-n {HUB} address add 10.77.0.1/24 dev lab")
        for number, namespace in enumerate(HOSTS, 2):
            _ip(f"-n {HUB} link add to{number} up master lab type veth peer eth0 netns {namespace}")
            _ip(f"-n {namespace} address add 10.77.0.{number}/24 dev eth0")
            _ip(f"-n {namespace} link set eth0 up")
        lost = json.loads(subprocess.check_output([*_inside(HUB), sys.executable, "-m", __name__]))
    finally:
        for namespace in (HUB, *HOSTS):
            subprocess.run(["ip", "netns", "delete", namespace])
    case = "tasks lost with a worker that is cut off, in an ensemble that gives the same result"
    yield Row(case, lost, "", at_least=1, at_most=1)


def _cut_off_a_worker(folder: Path) -> int:
    data, options = ub.ICA.solver_class().simulate(0).data, {"reruns": 200}
    expected = ub.run(spec := ub.ICA(components=20), data, **options)
    scheduler = {"inside": _inside(HOSTS[0]), "scheduler_options": ["--worker-timeout", 10]}
    with (
        s3_server(folder, "10.77.0.1") as s3,
        Cluster(folder, "10.77.0.2", **scheduler, variables=s3, store="s3://lab/store") as cluster,
        cluster.worker(_inside(HOSTS[1])),
        cluster.worker(_inside(HOSTS[2])),
    ):
        job = cluster.server.ready(2).client().submit(spec, data, **options)
        until(lambda: (at := job.refresh().progress) and 1 < at.done < at.total - 2)
        _ip("link set to4 down")
        assert_identical(job.result(timeout=300), expected)
        return len(cluster.server.events("task lost its worker"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(_cut_off_a_worker(Path(scratch)))
