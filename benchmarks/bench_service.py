"""The server: what it adds to a job, and how it answers under load."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp
import numpy as np
from sqlalchemy import insert

import unbraid as ub
from benchmarks.harness import Row, resident, seconds, speedup
from tests.servers import Server, probe, started, until
from unbraid_service.database.tables import new_id, works
from unbraid_service.lab import open_database
from unbraid_service.settings import Settings


def rows() -> Iterator[Row]:
    importing = seconds(
        lambda: subprocess.run([sys.executable, "-c", "import unbraid"], check=True)
    )
    yield Row("start Python and import unbraid", importing, "s", at_most=0.5)
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = Path(scratch), time.perf_counter()
        with Server(folder) as server:
            server.ready(1)
            yield Row(
                "first start until a worker is ready", time.perf_counter() - start, "s", at_most=5
            )
            lab = server.ready().client()
            yield from _overhead(lab)
            yield from _uploads(server, folder)
            yield from _fairness(server, folder)
            yield from _cancelling(server, folder)
            yield from _polling(server)
            two = _ensemble(lab)
            yield from _listing(server)
        with Server(folder / "one", workers=1) as server:
            one = _ensemble(server.ready().client())
        yield speedup("ICA ensemble of 100, two workers", two, "one worker", one, 1.7)


def _typical(work: Any, repeats: int = 21) -> float:
    return median(seconds(work, 1) for _ in range(repeats))


def _overhead(lab: ub.Client) -> Iterator[Row]:
    simulation = ub.ICA.solver_class().simulate(0)
    here = _typical(lambda: ub.run(simulation.spec, simulation.data, threads=1))
    there = _typical(lambda: lab.submit(simulation.spec, simulation.data).result()["sources"])
    detail = f"medians: {there * 1000:.0f} ms; in process {here * 1000:.0f} ms"
    yield Row(
        "added to a small job by the client",
        1000 * (there - here),
        "ms",
        at_most=100,
        detail=detail,
    )


def _ensemble(lab: ub.Client) -> float:
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(14, 271_633)).astype(np.float32)
    values = rng.standard_normal((71, 14), np.float32) @ sources
    data = lab.upload(values + rng.standard_normal(values.shape, np.float32))
    return seconds(lambda: lab.submit(ub.ICA(components=14), data, reruns=100).wait(), 3, 30)


def _uploads(server: Server, folder: Path) -> Iterator[Row]:
    block, before = np.random.default_rng(0).bytes(10**7), resident(server.process.pid, "VmRSS")
    with (folder / "large.npy").open("wb") as file:
        file.writelines([block] * 200)
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    took = seconds(lambda: server.client().upload_file(folder / "large.npy"), 1)
    yield Row("upload of 2 GB by the client, hashed and synced", 2000 / took, "MB/s", at_least=150)
    grown = resident(server.process.pid) - before
    yield Row("memory that this adds to the server", grown / 1e6, "MB", at_most=50)


def _fairness(server: Server, folder: Path) -> Iterator[Row]:
    trace, other = folder / "fair", server.add_user()
    backlog = probe(server.client(), tasks=1000, seconds=0.5, trace=trace)
    until(lambda: len(started(trace)) >= 4)
    small = probe(other, trace=trace).wait()
    backlog.cancel()
    later = [index for index, _, at in started(trace) if at > small.info.created.timestamp()]
    yield Row(
        "tasks of a backlog of 1,000 that start before another user's",
        later.index(0),
        "",
        at_most=0,
    )


def _cancelling(server: Server, folder: Path) -> Iterator[Row]:
    for does in ("work", "ignore_cancel"):
        job = probe(server.ready().client(), seconds=60, does=does, trace=folder / does)
        until(lambda does=does: started(folder / does))
        took = seconds(lambda job=job: (job.cancel(), job.refresh(wait=30)), 1)
        kind = "heeds it" if does == "work" else "has to be killed"
        yield Row(f"cancel until the worker is free, when the task {kind}", took, "s", at_most=2)


def _polling(server: Server) -> Iterator[Row]:
    lab = server.ready().client()
    values = np.random.default_rng(0).laplace(size=(60, 100_000)).astype(np.float32)
    job = lab.submit(ub.ICA(components=50), values, reruns=1000)
    until(lambda: [worker["state"] for worker in server.workers()] == ["busy", "busy"])

    async def poll(times: list[float], errors: list[int], phase: float) -> None:
        async with aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {server.token}"}
        ) as http:
            await asyncio.sleep(phase)
            for _ in range(50):
                start = time.perf_counter()
                async with http.get(f"{server.url}/v1/jobs/{job.id}") as reply:
                    errors.append(json.loads(await reply.read()).get("state") != "running")
                times.append(time.perf_counter() - start)
                await asyncio.sleep(0.2)

    async def everyone(times: list[float], errors: list[int]) -> None:
        await asyncio.gather(*(poll(times, errors, index / 250) for index in range(50)))

    asyncio.run(everyone(times := [], errors := []))
    job.cancel()
    job.refresh(wait=30)
    case = "50 clients, each polling up to 5 times a second beside busy workers"
    yield Row(f"{case}: p95", 1000 * np.percentile(times, 95), "ms", at_most=100)
    yield Row(f"{case}: errors", sum(errors), f"of {len(errors):,}", at_most=0)


def _listing(server: Server) -> Iterator[Row]:
    row = {
        "kind": "job",
        "owner": "admin",
        "name": "",
        "state": "succeeded",
        "digest": "",
        "fits": 1,
    }
    row |= {"about": {"method": "ica", "memory": 0}, "version": "", "created": 0, "request": {}}
    ids = [new_id("job") for _ in range(100_000)]
    settings = Settings(data_dir=server.data_dir, database=server.settings.get("database"))
    with open_database(settings).write() as connection:
        connection.execute(insert(works), [row | {"id": id} for id in ids])
    with server.http() as http:
        queries = [
            {},
            {"after": ids[500]},
            {"state": "failed"},
            {"state": "succeeded"},
            {"shared": 1},
        ]
        slowest = max(
            _typical(lambda query=query: http.get("/v1/jobs", params=query).raise_for_status())
            for query in queries
        )
    yield Row("a page of 100,000 jobs, slowest of five queries", 1000 * slowest, "ms", at_most=50)
