"""The Python client."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray
import zarr

import unbraid as ub
from tests.servers import probe
from unbraid.errors import Conflict, NotFound, Unauthorized, Unavailable
from unbraid.remote_arrays import RemoteArray


@pytest.fixture
def requests(lab):
    made = []
    lab.http._http.event_hooks["request"].append(lambda r: made.append((r.method, r.url.path)))
    return made


def test_importing_loads_nothing_heavy():
    code = "import sys, unbraid; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"scipy", "numba", "dask", "fastapi", "pandas", "matplotlib", "nibabel", "httpx"}
    assert not heavy.intersection(loaded)


def test_the_local_server_is_found_and_its_token_goes_nowhere_else(server, monkeypatch, tmp_path):
    for name in ("UNBRAID_URL", "UNBRAID_TOKEN", "UNBRAID_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", server.environment["XDG_STATE_HOME"])
    if sys.platform != "linux":
        monkeypatch.setenv("UNBRAID_DATA_DIR", str(server.data_dir))
    assert ub.Client().me().name == "admin"
    with pytest.raises(Unauthorized, match="needs a token"):
        ub.Client("http://127.0.0.1:1")
    for name in ("server.url", "admin.token"):
        (tmp_path / name).write_text((server.data_dir / name).read_text())
    monkeypatch.setenv("UNBRAID_DATA_DIR", str(tmp_path))
    with pytest.raises(Unavailable, match="unbraid serve"):
        ub.Client()


def test_data_is_sent_once(lab, bold, requests, tmp_path):
    values = np.random.default_rng(0).laplace(size=(5, 2000))
    first = [lab.upload(bold).id, lab.upload(values).id]
    requests.clear()
    assert [lab.upload(bold).id, lab.upload(values.copy(order="F")).id] == first
    (renamed := tmp_path / "other.nii.gz").write_bytes(bold.read_bytes())
    assert lab.upload(renamed).layout().rows.runs[0].name == "other"
    assert "PATCH" not in {method for method, _ in requests}
    values[0, 0] += 1
    assert lab.upload(values).id not in first


def test_bad_input_raises_as_it_does_in_process(lab):
    values = np.random.default_rng(0).laplace(size=(5, 2000))
    values[2, 7] = np.nan
    for spec in (ub.ICA(components=9), ub.ICA(components=2)):
        with pytest.raises(ub.InvalidInput) as here:
            ub.run(spec, values)
        with pytest.raises(ub.InvalidInput) as there:
            lab.submit(spec, values).result()
        assert str(here.value) == str(there.value)
    with pytest.raises(NotFound):
        lab.job("job_0")


def test_dry_run_is_the_same_on_both_sides(lab, bold):
    here = ub.dry_run(ub.ICA(components=3), bold, reruns=4)
    assert here == lab.dry_run(ub.ICA(components=3), bold, reruns=4)
    assert here.fits == 4
    assert "do not vary" in str(here)
    assert not list(lab.jobs())


@pytest.fixture
def large(lab):
    """A job whose result holds its input, of several chunks on both axes."""
    values = np.random.default_rng(0).random((130, 40_000), np.float32)
    dataset = lab.upload(values)
    return values, dataset, probe(lab, {"data": dataset.id}).wait()


def test_large_arrays_are_fetched_by_slice_and_outlive_their_dataset(large, requests):
    values, dataset, job = large
    dataset.delete()
    array = job.result().arrays["data"]
    assert isinstance(array, RemoteArray)
    assert not any("/arrays/" in path for _, path in requests)
    for index in [
        5,
        -1,
        np.s_[60:70, 16_000:17_000:3],
        np.s_[2:2],
        np.s_[:9, [3, 1]],
        np.s_[..., 4],
    ]:
        np.testing.assert_array_equal(array[index], values[index], strict=True)
    np.testing.assert_array_equal(job.result()["data"], values)


def test_zarr_and_xarray_open_a_result_and_never_read_zeros(lab, large, bold):
    values, _, job = large
    options = {"headers": {"Authorization": f"Bearer {lab.http.token}"}}
    array = zarr.open_group(job.zarr_url, mode="r", storage_options=options)["data"]
    np.testing.assert_array_equal(array[60:, 16_000:], values[60:, 16_000:])
    job.delete()
    with pytest.raises(Exception, match="403"):
        array[:2]
    job = lab.submit(ub.ICA(components=3), bold).wait()
    opened = xarray.open_zarr(job.zarr_url, storage_options=options, chunks=None)
    assert opened["sources"].dims == ("component", "column")
    np.testing.assert_array_equal(opened["loadings"], job.result()["loadings"])


def test_a_dataset_in_use_is_not_deleted(lab, bold, tmp_path):
    dataset = lab.upload(bold)
    job = probe(lab, {"data": dataset.id, "name": "<b>x"}, gate=tmp_path / "never")
    with pytest.raises(Conflict):
        dataset.delete()
    with pytest.raises(TimeoutError):
        job.result(timeout=0.05)
    assert "&lt;b&gt;x" in job._repr_html_()
    job.delete()
    dataset.delete()
    assert not [*lab.jobs(), *lab.datasets()]


def test_the_same_data_sent_at_once_makes_one_dataset(server, lab):
    values = np.random.default_rng(1).random((20, 50_000))
    with ThreadPoolExecutor() as pool:
        made = pool.map(lambda _: server.client(lab.http.token).upload(values).id, range(4))
        assert len(set(made)) == 1


def test_a_bare_path_is_read_as_the_method_expects(lab, tmp_path):
    field = ub.run(ub.MRFSample(shape=(30, 30), theta=-0.5, labels=2))["field"]
    np.savetxt(tmp_path / "field.csv", field, "%d", ",")
    job = lab.submit(ub.MRFFit(), tmp_path / "field.csv")
    assert job.result().layouts == ub.run(ub.MRFFit(), tmp_path / "field.csv").layouts
