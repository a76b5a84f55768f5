"""Users, privacy, sharing and quotas."""

import hashlib
import re

import numpy as np
import pytest

import unbraid as ub
from unbraid.errors import Forbidden, NotFound, QuotaExceeded, Unauthorized
from unbraid_service.app import make_app

ROUTES = [
    (method.upper(), path)
    for path, methods in make_app().openapi()["paths"].items()
    for method in methods
    if path not in ("/healthz", "/readyz")
]
FOR_ADMINS = re.compile(r"/metrics|/v1/cluster|/v1/users")


@pytest.fixture(scope="module")
def private(server, bold):
    """The IDs of one user's things, by collection."""
    with server.add_user() as owner:
        job, file = owner.submit(ub.ICA(components=2), bold).wait(), next(owner.files())
        ids = {"jobs": job.id, "files": file.id, "uploads": file.id, "users": owner.me().name}
        return ids | {"datasets": next(owner.datasets()).id, "cluster": job.id}


def ask(http, method, path, id):
    name = id if "/users/" in path else "sources"
    address = path.format(id=id, name=name, key="sources/c.0.0")
    reply = http.request(
        method, address, params={"offset": 0}, json={} if method != "GET" else None
    )
    return reply.status_code, reply.text.replace(id, "ID")


def test_every_route_refuses_a_stranger(server, private):
    with server.http("ub_unknown") as stranger:
        answers = {route: ask(stranger, *route, private["jobs"])[0] for route in ROUTES}
        del stranger.headers["Authorization"]
        assert {ask(stranger, *route, private["jobs"])[0] for route in ROUTES} == {401}
    assert answers == dict.fromkeys(ROUTES, 401)


@pytest.mark.parametrize("admin", [False, True])
def test_every_route_treats_anothers_id_as_unknown(server, private, admin):
    with server.http(server.add_user(admin=admin).http.token) as other:
        for method, path in ROUTES:
            if FOR_ADMINS.match(path):
                assert admin or ask(other, method, path, private["users"])[0] == 403, path
            elif "{id}" in path:
                theirs = ask(other, method, path, private[path.split("/")[2]])
                assert theirs == ask(other, method, path, "x_0123456789"), path
                assert theirs[0] == (403 if "/zarr/" in path else 404), path
        for collection in ("files", "datasets", "jobs"):
            assert other.get(f"/v1/{collection}").json()["items"] == []
        job = {"spec": {"method": "ica"}, "data": private["datasets"]}
        assert other.post("/v1/jobs", json=job).status_code == 404
        assert other.post("/v1/datasets", json={"files": [private["files"]]}).status_code == 404


def test_deduplication_does_not_show_what_others_hold(http, private, bold):
    content = bold.read_bytes()
    about = {"name": bold.name, "size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    upload = http.post("/v1/uploads", json=about).json()
    assert (upload["offset"], upload["file"]) == (0, None)


def test_sharing_is_for_reading_and_can_be_taken_back(server, lab, bold):
    friend, other = server.add_user(), server.add_user()
    dataset = lab.upload(bold)
    job = lab.submit(ub.ICA(components=2), dataset).wait()
    job.share(friend.me().name)
    dataset.share(lab=True)
    np.testing.assert_array_equal(friend.job(job.id).result()["sources"], job.result()["sources"])
    assert job.id in {shared.id for shared in friend.jobs(shared=True)}
    assert job.id not in {shared.id for shared in other.jobs(shared=True)}
    assert (
        other.submit(ub.ICA(components=2), other.dataset(dataset.id)).result().summary["converged"]
    )
    for change in (friend.job(job.id).delete, friend.job(job.id).cancel, friend.job(job.id).share):
        with pytest.raises(Forbidden):
            change()
    job.share()
    dataset.share()
    for look in (lambda: friend.job(job.id), lambda: other.dataset(dataset.id)):
        with pytest.raises(NotFound):
            look()


def test_tokens_are_hashed_and_revocable(server, lab, http):
    name = lab.me().name
    made = http.post(f"/v1/users/{name}/tokens", params={"label": "laptop"}).json()
    assert server.client(made["token"]).me().name == name
    assert not any(made["token"].encode() in f.read_bytes() for f in server.data_dir.glob("*.db*"))
    http.delete(f"/v1/users/{name}/tokens/{made['id']}").raise_for_status()
    with pytest.raises(Unauthorized):
        server.client(made["token"]).me()
    with server.http() as admin:
        admin.patch(f"/v1/users/{name}", json={"disabled": True}).raise_for_status()
    with pytest.raises(Unauthorized):
        lab.me()


def test_storage_quota_holds_for_files_and_for_what_they_decode_to(server, tmp_path):
    lab = server.add_user(storage_quota=100_000)
    with pytest.raises(QuotaExceeded, match="100,000"):
        lab.upload(np.ones((10, 10_000)))
    np.savez_compressed(tmp_path / "small.npz", np.ones((10, 10_000)))
    with pytest.raises(QuotaExceeded, match="decoded"):
        lab.upload(tmp_path / "small.npz")
    assert lab.me().stored == (tmp_path / "small.npz").stat().st_size
