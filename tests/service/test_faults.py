"""Failing tasks, dying processes, and a store that is full or corrupted."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import unbraid as ub
from tests.servers import UNBRAID, Server, probe, started, until, worker_processes
from tests.truth import assert_identical
from unbraid import errors


def test_an_internal_error_fails_its_job_and_shows_nothing_private(server, lab):
    with pytest.raises(errors.ServerError, match="KeyError") as raised:
        probe(lab, does="raise").wait()
    assert "private" not in str(raised.value)
    assert "/a/private/path" in server.log.read_text()
    assert probe(lab).wait().state == "succeeded"


def test_of_several_errors_the_first_by_position_is_reported(lab):
    with pytest.raises(ub.InvalidInput, match="Task 1 refuses"):
        probe(lab, tasks=6, does="refuse").wait()


@pytest.mark.parametrize("does", ["work", "ignore_cancel"])
def test_cancelling_stops_the_task(server, lab, tmp_path, does):
    job = probe(lab, does=does, trace=tmp_path / "trace", gate=tmp_path / "never")
    pid = until(lambda: started(tmp_path / "trace"))[0][1]
    job.cancel()
    with pytest.raises(ub.Cancelled):
        job.wait()
    until(lambda: all(worker["detail"] != job.id for worker in server.workers()))
    assert does == "work" or until(lambda: not psutil.pid_exists(pid))
    assert len(started(tmp_path / "trace")) == 1


def test_a_task_that_its_worker_stops_is_run_again(lab, tmp_path):
    assert probe(lab, does="stop", trace=tmp_path / "trace").wait().state == "succeeded"
    assert len(started(tmp_path / "trace")) == 2


def test_a_time_limit_fails_the_job(lab, tmp_path):
    with pytest.raises(errors.JobFailed, match="time limit"):
        probe(lab, {"time_limit": 0.2}, gate=tmp_path / "never").wait()


def test_a_task_that_kills_its_worker_fails_only_its_own_job(server, lab, tmp_path):
    bystander = probe(server.add_user(), tasks=8, seconds=0.05)
    with pytest.raises(errors.JobFailed, match=r"2 times.*memory"):
        probe(lab, does="crash", trace=tmp_path / "trace").wait()
    assert len(started(tmp_path / "trace")) == 2
    assert bystander.wait().state == "succeeded"


def test_a_killed_worker_changes_nothing(lab, tmp_path):
    job = probe(lab, tasks=4, trace=tmp_path / "trace", gate=tmp_path / "open", gate_from=3)
    last = until(lambda: [task for task in started(tmp_path / "trace") if task[0] == 3])
    os.kill(last[0][1], signal.SIGKILL)
    (tmp_path / "open").touch()
    assert_identical(job.result(), probe(lab, tasks=4).result())


@pytest.mark.parametrize("damage", ["flip", "remove"])
def test_a_damaged_chunk_is_an_error_and_never_a_result(server, lab, damage):
    """The data is too large for a worker to hold a sound copy from when it was written."""
    dataset = lab.upload(np.random.default_rng(0).laplace(size=(30, 40_000)))
    chunk = next(path for path in server.stored(f"work/{dataset.id}") if path.name == "c.0.1")
    content = bytearray(chunk.read_bytes())
    content[1000] ^= 1
    chunk.write_bytes(content) if damage == "flip" else chunk.unlink()
    for options in ({}, {"grid": {"components": [2, 3]}}):
        with pytest.raises(errors.StorageError, match="corrupted or missing"):
            lab.submit(ub.ICA(components=2), dataset, **options).result()
    with pytest.raises(errors.StorageError, match="corrupted or missing"):
        lab.http.send("GET", f"/datasets/{dataset.id}/values")


def test_a_damaged_upload_is_not_read(server, lab, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 100)))
    stored = server.stored(f"files/{lab.upload_file(tmp_path / 'a.npy').id}")[0]
    stored.write_bytes(stored.read_bytes()[:-1] + b"\0")
    with pytest.raises(errors.StorageError, match=r"a\.npy"):
        lab.upload(tmp_path / "a.npy")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A server with tight limits, which tests may restart."""
    limits = {"worker_memory": "900MB", "queue_quota": 3, "task_attempts": 1}
    sweeping = {"upload_expiry": 1, "sweep_interval": 0.2}
    with Server(tmp_path_factory.mktemp("small"), workers=1, **limits, **sweeping) as server:
        yield server


def test_memory_is_refused_with_the_figure_and_a_hog_fails(small):
    with pytest.raises(ub.InvalidInput, match=r"2\.00 GB.*0\.60 GB"):
        probe(small.client(), needs=2 * 10**9)
    with pytest.raises(errors.JobFailed, match="memory"):
        probe(small.client(), does="hog").wait()


def test_queued_work_is_bounded_per_user(small, tmp_path):
    lab = small.add_user()
    jobs = [probe(lab, gate=tmp_path / "open") for _ in range(3)]
    with pytest.raises(errors.QuotaExceeded, match="3 fits"):
        probe(lab)
    jobs[2].cancel()
    jobs[2] = probe(small.add_user())
    (tmp_path / "open").touch()
    assert [job.wait().state for job in jobs] == ["succeeded"] * 3


def test_an_abandoned_upload_is_collected(small):
    lab = small.add_user()
    about = {"name": "a.npy", "size": 100, "sha256": "0" * 64}
    upload = lab.http.send("POST", "/uploads", json=about).json()
    lab.http.send("PATCH", f"/uploads/{upload['id']}?offset=0", content=b"some")
    until(lambda: lab.me().stored == 0 and not list((small.data_dir / "uploads").iterdir()))


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_restart_loses_nothing_and_repeats_no_finished_task(small, tmp_path, how):
    lab, trace = small.client(), tmp_path / "trace"
    job = probe(lab, tasks=5, trace=trace, gate=tmp_path / "open", gate_from=3)
    until(lambda: (progress := job.refresh().progress) and progress.done == 3)
    workers = worker_processes(small.process)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(job.result)
        assert (small.kill() if how == "kill" else small.stop()) in (None, 0)
        until(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))
        (tmp_path / "open").touch()
        small.start()
        assert_identical(waiting.result(), probe(lab, tasks=5).result())
    assert [index for index, _, _ in started(trace) if index < 3] == [0, 1, 2]
    until(lambda: len({path.parent for path in small.stored(f"work/{job.id}")}) == 1)


def test_a_second_server_on_the_same_folder_is_refused(small):
    second = subprocess.run([*UNBRAID, "serve"], env=small.environment, capture_output=True)
    assert b"A server is running" in second.stderr


def test_a_backup_restores_results_users_and_unfinished_jobs(small, tmp_path, bold):
    lab = small.add_user()
    done = lab.submit(ub.ICA(components=3), bold)
    expected = done.result()
    unfinished = probe(lab, tasks=4, gate=tmp_path / "open", gate_from=2)
    until(lambda: (progress := unfinished.refresh().progress) and progress.done == 2)
    subprocess.run([*UNBRAID, "backup", tmp_path / "copy"], env=small.environment, check=True)
    (tmp_path / "open").touch()
    done.delete()
    restored = Server(tmp_path, workers=1)
    places = [f"--{k.replace('_', '-')}={v}" for k, v in restored.settings.items() if "data" in k]
    command = [*UNBRAID, "restore", tmp_path / "copy", *places]
    subprocess.run(command, env=restored.environment, check=True)
    assert b"has users" in subprocess.run(command, capture_output=True).stderr
    with restored, restored.client(lab.http.token) as again:
        assert_identical(again.job(done.id).result(), expected)
        assert_identical(again.job(unfinished.id).result(), unfinished.result())


def test_a_full_disk_is_named_and_deleting_mends_it(tmp_path):
    disk = tmp_path / "data"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk]).returncode:
        pytest.skip("only root can make a small disk")
    try:
        with Server(tmp_path, workers=1) as server, server.client() as lab:
            with pytest.raises(errors.StorageFull):
                lab.upload(np.ones((50, 100_000)))
            first = lab.upload(np.random.default_rng(0).random((10, 2**17)))
            jobs = []
            with pytest.raises(errors.StorageFull, match="disk is full"):
                for _ in range(5):
                    jobs.append(probe(lab, {"data": first.id}).wait())
            jobs[0].delete()
            assert probe(lab, {"data": first.id}).result()["data"].shape == (10, 2**17)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
