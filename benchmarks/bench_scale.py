"""A study far larger than the memory of any process. It needs 30 GB of disk."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import unbraid as ub
from benchmarks.harness import Row, resident
from benchmarks.study import Study, write_study
from tests.servers import Server, worker_processes
from tests.truth import assert_identical

SPEC = ub.GroupICA(components=20)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        study = write_study(Path(scratch, "study"), gigabytes=8)
        tenth = Study(study.files[: len(study.files) // 10], study.mask, study.brain, study.volumes)
        expected = ub.run(SPEC, ub.images(tenth.files, mask=study.mask))
        with Server(Path(scratch), worker_memory="1GB") as server:
            server.ready()
            _through(server, tenth)
            job, short = _through(server, tenth)
            assert_identical(job.result(), expected)
            job, long = _through(server, study)
            size = f"{len(study.files)} subjects, {study.size / 1e9:.1f} GB"
            found = study.recovery(job.result())
            detail = "one subject's time courses {loadings:.3f} and maps {subject_sources:.3f}"
            yield Row(
                f"{size}: worst group map",
                found["sources"],
                "r",
                0.95,
                detail=detail.format(**found),
            )
            yield Row(
                "peak of the API process", resident(server.process.pid) / 1e6, "MB", at_most=400
            )
            peak = max(resident(worker.pid) for worker in worker_processes(server.process))
            yield Row("peak of a worker", peak / 1e6, "MB", at_most=1000)
            lost = len(server.events("task lost its worker"))
            yield Row("workers that ran out of memory", lost, "", at_most=0)
            ratio = sum(long.values()) / sum(short.values()) * len(tenth.files) / len(study.files)
            detail = "; ".join(
                f"{step} {long[step]:.1f} s against {short[step]:.1f} s" for step in long
            )
            case = "time per subject, against a tenth of the study (which equals the fit in memory)"
            yield Row(case, ratio, "x", at_most=1.25, detail=detail)
            yield from _costs(server, job, len(study.files))


def _through(server: Server, study: Study) -> tuple[ub.Job, dict[str, float]]:
    """As a new user, of whose files the server has none."""
    lab, start = server.add_user(), time.perf_counter()
    dataset = lab.upload(ub.images(study.files, mask=study.mask))
    read = time.perf_counter()
    job = lab.submit(SPEC, dataset).wait()
    return job, {"upload and reading": read - start, "job": time.perf_counter() - read}


def _costs(server: Server, job: ub.Job, subjects: int) -> Iterator[Row]:
    stages = defaultdict(list)
    for event in server.events("task done"):
        if event["user"] == job.info.owner:
            stages[event["stage"]].append(event["seconds"])
    for stage, times in stages.items():
        detail = f"{len(times)} tasks, the longest {max(times):.2f} s"
        yield Row(
            f"worker time per subject: {stage}", 1000 * sum(times) / subjects, "ms", detail=detail
        )
    yield Row("size of the result per subject", job.info.size / subjects / 1e6, "MB")
