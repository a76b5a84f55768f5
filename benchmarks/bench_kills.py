"""A mixed workload of three users, while the server, the scheduler and workers are killed."""

import os
import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

import psutil

import unbraid as ub
from benchmarks.harness import Row
from tests.clusters import Cluster
from tests.servers import until, worker_processes
from tests.truth import assert_identical

KILLS = int(os.environ.get("KILLS", "100"))
PLANS: list[tuple[Any, dict[str, Any]]] = [
    (ub.ICA, {}),
    (ub.ICA, {"reruns": 12}),
    (ub.Locus, {"grid": {"components": [2, 3, 4]}}),
    (ub.DICA, {}),
    (ub.ParallelICA, {}),
    (ub.MRFFit, {}),
    (ub.GroupICA, {}),
]


def rows() -> Iterator[Row]:
    workload = []
    for seed, (kind, plan) in enumerate(PLANS):
        simulation = kind.solver_class().simulate(seed)
        arguments = simulation.spec, simulation.data
        workload.append((arguments, plan, ub.run(*arguments, **plan)))
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:
        workers = [cluster.enter_context(cluster.worker()) for _ in range(2)]
        users, stop = [cluster.server.add_user() for _ in range(3)], Event()
        cluster.server.ready(2)
        with ThreadPoolExecutor(3) as pool:
            working = [pool.submit(_work, lab, workload, n, stop) for n, lab in enumerate(users)]
            try:
                kills = _kill(cluster, workers)
            finally:
                stop.set()
            fates = sum((user.result() for user in working), Counter[str]())
        done = Counter((e["job"], e["task"]) for e in cluster.server.events("task done"))
    detail = f"killed: {dict(kills)}; jobs: {dict(fates)}"
    wrong = fates.total() - fates["identical"]
    yield Row(f"jobs lost, stuck or changed by {KILLS} kills", wrong, "", at_most=0, detail=detail)
    repeats = done.total() - len(done)
    yield Row("finished tasks that ran again", repeats, f"of {len(done):,}", at_most=0)


def _work(lab: ub.Client, workload: list[Any], seed: int, stop: Event) -> Counter[str]:
    rng, fates, accepted = random.Random(seed), Counter[str](), set()
    while not stop.is_set():
        chosen = rng.choices(workload, k=2)
        jobs = [lab.submit(*arguments, **plan) for arguments, plan, _ in chosen]
        accepted.update(job.id for job in jobs)
        for job, (_, _, expected) in zip(jobs, chosen, strict=True):
            try:
                assert_identical(job.result(timeout=300), expected)
                fates["identical"] += 1
            except (AssertionError, TimeoutError, ub.UnbraidError) as error:
                fates[f"{type(error).__name__}: {error}"[:100]] += 1
    return fates + Counter({"unaccounted": len(accepted ^ {job.id for job in lab.jobs()})})


def _kill(cluster: Cluster, workers: list[Any]) -> Counter[str]:
    """Most kills wait until a task runs. One in five may come while the last is being mended."""
    rng, kills = random.Random(0), Counter[str]()
    for _ in range(KILLS):
        if rng.random() > 0.2:
            until(lambda: any(worker["state"] == "busy" for worker in cluster.server.workers()))
        time.sleep(rng.uniform(0, 1.5))
        victim = rng.choices(["server", "scheduler", "worker"], [3, 2, 5])[0]
        kills[victim] += 1
        if victim == "server":
            cluster.server.kill()
            cluster.server.start()
        elif victim == "scheduler":
            cluster.restart_scheduler()
        else:
            with suppress(psutil.NoSuchProcess):
                rng.choice(until(lambda: [p for w in workers for p in worker_processes(w)])).kill()
    return kills
