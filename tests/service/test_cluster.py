"""A scheduler and workers of their own, and a store on S3."""

import shutil
import subprocess

import pytest
from distributed import Client

import unbraid as ub
from tests.clusters import Cluster, bucket, s3_server
from tests.servers import UNBRAID, Server, probe, started, until
from tests.truth import assert_identical
from unbraid.errors import JobFailed
from unbraid_service.cluster.tls import security, write_certificates


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_a_job_outlives_its_workers_and_the_scheduler(cluster, tmp_path):
    lab, trace = cluster.server.client(), tmp_path / "trace"
    job = probe(lab, tasks=6, trace=trace, gate=tmp_path / "open", gate_from=2)
    with cluster.server.http() as http:
        assert (job.state, http.get("/readyz").status_code) == ("queued", 503)
    with cluster.worker():
        until(lambda: len(started(trace)) == 3)
    with cluster.worker():
        until(lambda: len(started(trace)) == 4)
        cluster.restart_scheduler()
        until(lambda: len(started(trace)) == 5)
        (tmp_path / "open").touch()
        assert_identical(job.result(), probe(lab, tasks=6).result())
    assert [index for index, _, _ in started(trace)] == [0, 1, 2, 2, 2, 3, 4, 5]


def test_a_worker_of_another_version_is_refused_by_name(cluster):
    with cluster.worker(PROBE_VERSION="0.0.1") as worker:
        assert worker.wait(120) == 1
    assert f"It has unbraid 0.0.1, and the server has {ub.__version__}" in cluster.log.read_text()
    assert [worker["state"] for worker in cluster.server.workers()] == ["refused"]


def test_a_client_without_the_certificate_cannot_reach_the_scheduler(cluster, tmp_path):
    write_certificates(tmp_path)
    with pytest.raises(OSError):
        Client(cluster.address, security=security(tmp_path), timeout=1)


def test_a_job_does_not_wait_for_a_worker_for_ever(cluster):
    cluster.server.stop()
    cluster.server.settings["worker_wait"] = 0.5
    with pytest.raises(JobFailed, match="no worker was connected"):
        probe(cluster.server.start().client()).wait()


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed")
def test_s3_as_the_store(tmp_path, bold):
    with s3_server(tmp_path) as s3, Server(tmp_path, variables=s3, store="s3://lab/a") as server:
        job = server.client().submit(ub.ICA(components=4), bold, reruns=3)
        assert_identical(job.result(), ub.run(ub.ICA(components=4), bold, reruns=3))
        with server.http() as http:
            assert "<img" in http.get(f"/v1/jobs/{job.id}/result/files/report.html").text
        subprocess.run([*UNBRAID, "backup", tmp_path / "copy"], env=server.environment, check=True)
        assert list((tmp_path / "copy" / "store" / "work" / job.id).iterdir())
        job.delete()
        assert not bucket(s3).list(f"a/work/{job.id}").collect()
        assert not (server.data_dir / "store").exists()
