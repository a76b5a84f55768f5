"""What a release stored opens whole."""

import hashlib
import io

import numpy as np
import pytest

import unbraid as ub
from tests.servers import Server
from tests.truth import assert_identical
from unbraid.errors import NotFound


def describe_array(values):
    digest = hashlib.sha256(np.ascontiguousarray(values).tobytes()).hexdigest()
    return {"shape": list(values.shape), "dtype": values.dtype.name, "sha256": digest}


def assert_result_matches(result, job):
    document = job["document"]
    assert {name: describe_array(result[name]) for name in result.arrays} == job["arrays"]
    assert result.summary == document["summary"]
    assert result.table_columns == document["tables"]
    assert result.provenance == document["provenance"]
    layouts = {name: layout.model_dump(mode="json") for name, layout in result.layouts.items()}
    assert layouts == document["layouts"]


@pytest.fixture(scope="module")
def upgraded_server(release_directory):
    data_directory = (release_directory / "server").rename(release_directory / "data")
    database_url = f"sqlite:///{data_directory / 'unbraid.db'}"
    with Server(release_directory, database=database_url) as server:
        yield server


@pytest.fixture
def clients(upgraded_server, expected):
    clients = {name: upgraded_server.client(token) for name, token in expected["tokens"].items()}
    yield clients
    for client in clients.values():
        client.close()


def test_saved_results_load_and_save_again(release_directory, expected, tmp_path):
    for name, job in expected["jobs"].items():
        result = ub.load(release_directory / "saved" / name)
        assert_result_matches(result, job)
        assert_identical(result, ub.load(result.save(tmp_path / name)))
        assert "<img" in (tmp_path / name / "report.html").read_text("utf-8")


def test_server_returns_each_result(clients, expected):
    for name, job in expected["jobs"].items():
        handle = clients["owner"].job(job["id"])
        assert handle.info.name == name
        assert_result_matches(handle.result(), job)
        request = clients["owner"].http.send("GET", f"/jobs/{job['id']}/request").json()
        assert request["spec"]["method"] == job["document"]["provenance"]["spec"]["method"]


def test_server_returns_each_dataset_and_file(clients, expected):
    owner = clients["owner"]
    datasets = {
        dataset.id: {
            "name": dataset.info.name,
            "layout": dataset.layout().model_dump(mode="json"),
            "values": describe_array(
                np.load(
                    io.BytesIO(owner.http.send("GET", f"/datasets/{dataset.id}/values").content)
                )
            ),
        }
        for dataset in owner.datasets()
    }
    assert datasets == expected["datasets"]
    files = {file.id: {"name": file.name, "sha256": file.sha256} for file in owner.files()}
    assert files == expected["files"]


def test_server_returns_the_stored_export_and_builds_a_new_one(clients, expected):
    def download_report(job_id):
        return clients["owner"].http.send("GET", f"/jobs/{job_id}/result/files/report.html").content

    export = expected["export"]
    assert hashlib.sha256(download_report(export["job"])).hexdigest() == export["report_sha256"]
    assert b"<img" in download_report(expected["jobs"]["group_ica"]["id"])


def test_sharing_is_preserved(clients, expected):
    def list_shared_jobs(user):
        return {job.info.name for job in clients[user].jobs(shared=True)}

    assert list_shared_jobs("reader") == {"group_ica", "locus"}
    assert list_shared_jobs("outsider") == {"locus"}
    assert [d.info.name for d in clients["reader"].datasets(shared=True)] == ["stored in chunks"]
    with pytest.raises(NotFound):
        clients["outsider"].job(expected["jobs"]["group_ica"]["id"])


def test_a_stored_dataset_is_the_input_of_a_new_job(clients, expected, release_directory):
    owner, spec = clients["owner"], ub.ICA(components=3)
    dataset = next(d for d in owner.datasets() if d.info.name == "bold.nii.gz")
    local_result = ub.run(spec, release_directory / "inputs" / "bold.nii.gz")
    assert_identical(owner.submit(spec, dataset).result(), local_result)
