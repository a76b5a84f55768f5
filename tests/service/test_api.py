"""The HTTP API, as another service uses it."""

import hashlib
import io
import json
import socket
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import unbraid as ub
from tests.servers import probe, until
from tests.truth import assert_identical
from unbraid_service.app import make_app


@pytest.fixture
def dataset(http, bold):
    file = http.post("/v1/files", params={"name": "bold.nii.gz"}, content=bold.read_bytes()).json()
    return http.post("/v1/datasets", json={"files": [file["id"]]}).json()


@pytest.fixture
def job(http, dataset):
    body = {"spec": {"method": "ica", "components": 6}, "data": dataset["id"]}
    path = f"/v1/jobs/{http.post('/v1/jobs', json=body).json()['id']}"
    assert http.get(path, params={"wait": 200}).json()["state"] == "succeeded"
    return path


def test_a_file_becomes_arrays_and_files(http, job, bold, tmp_path):
    expected = ub.run(ub.ICA(components=6), bold)
    assert http.get(f"{job}/result").json()["summary"] == expected.summary
    part = http.get(f"{job}/result/arrays/sources", params={"slice": "2:4,10:"})
    np.testing.assert_array_equal(np.load(io.BytesIO(part.content)), expected["sources"][2:4, 10:])
    names = {file["name"] for file in http.get(f"{job}/result/files").json()}
    assert {"sources.nii.gz", "loadings.csv", "report.html", "provenance.json"} <= names
    assert (
        "sandbox" in http.get(f"{job}/result/files/report.html").headers["content-security-policy"]
    )
    zipfile.ZipFile(io.BytesIO(http.get(f"{job}/result/files.zip").content)).extractall(tmp_path)
    assert_identical(ub.load(tmp_path), expected)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"spec": {"method": "ica", "component": 3}}', "component"),
        ('{"spec": {"method": "ica", "tolerance": NaN}}', "tolerance"),
        ('{"spec": {"method": "pca"}}', "pca"),
        ('{"spec": {"method": "ica", "components": 40}, "data": "ID"}', "40 rows"),
        ('{"spec": {"method": "ica"}, "data": "ID", "reruns": 1000000}', "reruns"),
        ('{"spec": {"method": "ica"}, "data": "ID", "grid": {"components": [2, 90]}}', "=90"),
        ('{"spec": {"method": "ica"}, "data": "ID", "seed": 9223372036854775808}', "seed"),
        ('{"spec": {"method": "ica"}, "seed": 1, "seed": 2}', "stands twice"),
        ('{"spec": {"method": "ica",}}', "line 1"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=range(10),
)
def test_a_bad_job_is_refused_with_its_cause(http, dataset, body, cause):
    reply = http.post("/v1/jobs", content=body.replace("ID", dataset["id"]))
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert cause in reply.json()["detail"]
    assert http.get("/v1/jobs").json()["items"] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_editors_save_it(http, dataset, encoding):
    body = json.dumps({"spec": {"method": "ica"}, "data": dataset["id"]}, indent=1)
    reply = http.post("/v1/jobs/dry-run", content=body.replace("\n", "\r\n").encode(encoding))
    assert reply.json()["inputs"]["data"]["shape"] == dataset["shape"]


def test_an_unreadable_file_is_named_and_leaves_no_dataset(http, server):
    file = http.post("/v1/files", params={"name": "x.nii.gz"}, content=b"not an image").json()
    reply = http.post("/v1/datasets", json={"files": [file["id"]]})
    assert reply.status_code == 422
    assert "x.nii.gz" in reply.json()["detail"]
    assert str(server.data_dir) not in reply.text
    assert http.get("/v1/datasets").json()["items"] == []


def test_a_pickle_is_not_loaded(http):
    np.save(buffer := io.BytesIO(), np.array([[{}, 1]], object), allow_pickle=True)
    file = http.post("/v1/files", params={"name": "x.npy"}, content=buffer.getvalue()).json()
    assert http.post("/v1/datasets", json={"files": [file["id"]]}).status_code == 422


def test_a_source_takes_ids_and_never_paths(http, bold):
    source = {"kind": "images", "files": [str(bold)]}
    assert http.post("/v1/datasets", json={"source": source}).status_code == 404


@pytest.mark.parametrize("name", ["../x.nii", "..", "a\0.nii", "", "é" * 200])
def test_a_file_name_is_only_a_name(http, name):
    assert http.post("/v1/files", params={"name": name}, content=b"1").status_code == 422


def test_events_end_with_the_job(lab, http, tmp_path):
    job = probe(lab, tasks=4, gate=tmp_path / "open", gate_from=2)
    seen = []
    with http.stream("GET", f"/v1/jobs/{job.id}/events") as stream:
        for line in stream.iter_lines():
            if line.startswith("data:"):
                seen.append(json.loads(line[5:]))
                if seen[-1]["progress"] == {"stage": "probe", "done": 2, "total": 4}:
                    (tmp_path / "open").touch()
    assert seen[-1]["state"] == "succeeded"


def test_pages_hold_every_job_once(lab, http):
    made = [probe(lab).id for _ in range(5)]
    page, seen = {"next": None}, []
    for _ in range(3):
        after = {"after": page["next"]} if page["next"] else {}
        page = http.get("/v1/jobs", params={"limit": 2} | after).json()
        seen += [job["id"] for job in page["items"]]
    assert (seen, page["next"]) == (made[::-1], None)


def test_a_repeated_submission_returns_the_first_job(http):
    def submit(seed):
        body = {"spec": {"method": "probe"}, "seed": seed}
        return http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "once"})

    assert submit(1).json()["id"] == submit(1).json()["id"]
    assert submit(2).status_code == 409
    assert len(http.get("/v1/jobs").json()["items"]) == 1


def send_head(server, request_line, token, length):
    connection = socket.create_connection(("127.0.0.1", int(server.settings["port"])), 60)
    head = f"{request_line} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
    connection.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
    return connection


@pytest.mark.parametrize(
    ("path", "valid", "status"),
    [("/v1/jobs", False, 401), ("/v1/jobs", True, 413), ("/v1/files?name=x.nii", True, 413)],
)
def test_refusals_come_before_any_of_the_body(server, lab, path, valid, status):
    with send_head(server, f"POST {path}", lab.http.token if valid else "no", 10**12) as connection:
        assert connection.recv(12) == f"HTTP/1.1 {status}".encode()


def test_a_body_without_a_length_is_bounded_too(http):
    assert http.post("/v1/jobs", content=(b" " * 2**20 for _ in range(20))).status_code == 413


def test_an_upload_resumes_after_a_broken_connection(server, lab, http, tmp_path):
    content = np.random.default_rng(0).bytes(300_000)
    about = {"name": "a.npy", "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    path = f"/v1/uploads/{http.post('/v1/uploads', json=about).json()['id']}"
    with send_head(server, f"PATCH {path}?offset=0", lab.http.token, len(content)) as connection:
        connection.sendall(content[:100_000])
        until(lambda: (server.data_dir / "uploads" / Path(path).name).exists())
    until(lambda: http.post("/v1/uploads", json=about).json()["offset"] > 0)
    assert http.patch(path, params={"offset": 0}, content=content).status_code == 409
    (tmp_path / "a.npy").write_bytes(content)
    file = lab.upload_file(tmp_path / "a.npy")
    assert (file.id, file.sha256) == (Path(path).name, about["sha256"])
    assert server.stored(f"files/{file.id}")[0].read_bytes() == content


def test_an_upload_with_another_hash_is_discarded(lab, http):
    reply = http.post("/v1/files", params={"name": "a.npy", "sha256": "0" * 64}, content=b"abc")
    assert (reply.status_code, lab.me().stored, list(lab.files())) == (422, 0, [])


def test_only_files_inside_opened_folders_can_be_registered(server, lab, http, bold, tmp_path):
    opened = server.data_dir.parent / "opened"
    (opened / "bold.nii.gz").write_bytes(bold.read_bytes())
    (opened / "link.nii.gz").symlink_to(bold)
    (opened / "door").symlink_to(bold.parent)
    dataset = lab.register(ub.images(opened / "bold.nii.gz"))
    assert dataset.info.shape == list(ub.images(bold).load().shape)
    outside = [opened / "link.nii.gz", opened / "door" / bold.name, opened / "../data/admin.token"]
    replies = [http.post("/v1/files/register", json={"path": str(path)}) for path in outside]
    replies.append(http.post("/v1/files/register", json={"path": str(tmp_path / "absent")}))
    assert {(reply.status_code, reply.text) for reply in replies} == {(403, replies[0].text)}
    assert http.post("/v1/files/register", json={"path": str(opened)}).status_code == 404


def test_deleting_frees_the_space(server, lab, http, dataset, job):
    http.get(f"{job}/result/files").raise_for_status()
    file = next(lab.files())
    for path in (job, f"/v1/datasets/{dataset['id']}", f"/v1/files/{file.id}"):
        assert http.delete(path).status_code == 204
        assert http.get(path).status_code == 404
    for prefix in (f"work/{Path(job).name}", f"work/{dataset['id']}", f"files/{file.id}"):
        assert not server.stored(prefix)
    assert lab.me().stored == 0


def test_health_metrics_and_logs(server, lab, http, job):
    with server.http("none") as stranger, server.ready().http() as admin:
        assert [stranger.get(p).status_code for p in ("/healthz", "/readyz")] == [200, 200]
        assert (
            'unbraid_work_ended_total{kind="job",state="succeeded"}' in admin.get("/metrics").text
        )
    assert Path(job).name in {entry["job"] for entry in server.events("task done")}
    assert lab.http.token not in server.log.read_text()
    assert (server.data_dir / "admin.token").stat().st_mode & 0o777 == 0o600


def test_nothing_listens_beyond_loopback_or_runs_code_without_the_certificate(server):
    parent = psutil.Process(server.ready().process.pid)
    everyone = [parent, *parent.children(recursive=True)]
    listening = [c.laddr for p in everyone for c in p.net_connections() if c.status == "LISTEN"]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    for port in {address.port for address in listening} - {int(server.settings["port"])}:
        with socket.create_connection(("127.0.0.1", port), 30) as connection:
            connection.sendall(b"GET /json/identity.json HTTP/1.0\r\n\r\n")
            with suppress(ConnectionResetError):
                assert b" 200 " not in connection.recv(64)


def test_the_committed_openapi_document_is_current():
    committed = json.loads((Path(__file__).parents[2] / "openapi" / "openapi.json").read_text())
    assert committed == make_app().openapi(), "run `make openapi`"
    operations = [one for path in committed["paths"].values() for one in path.values()]
    assert all(operation["description"] for operation in operations)
