"""The `unbraid` command."""

import subprocess
import sys

import numpy as np
import pytest

import unbraid as ub
from tests.servers import UNBRAID, environment
from tests.truth import assert_identical
from unbraid_compute.methods import SPECS
from unbraid_compute.sources import SOURCES
from unbraid_service.cli import main
from unbraid_service.fields import fields_of, parse_fields, parse_grid


@pytest.fixture
def unbraid(monkeypatch, capsys, tmp_path):
    """Run a command, and return what it printed or else its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UNBRAID_DATA_DIR", str(tmp_path / "none"))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["unbraid", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or capsys.readouterr().out

    return run


def test_run_equals_the_library_and_overwrites_nothing(unbraid, bold, tmp_path):
    (tmp_path / "spec.json").write_text(
        '// Mine\r\n{"components": 9, "detrend": "1", "density": "Extended ",}', "utf-8-sig"
    )
    unbraid("run", "ica", bold, "--spec", "spec.json", "--components", 4, "--seed", 2)
    assert "ica-2" in unbraid("run", "ica", bold, "--grid", "components=2,3", "--reruns", 2)
    expected = ub.run(ub.ICA(components=4, detrend=1), bold, seed=2)
    assert_identical(ub.load("unbraid-results/ica-1"), expected)
    assert len(ub.load("unbraid-results/ica-2")["grid"]) == 2


def test_inspect_and_dry_run_show_what_is_understood(unbraid, bold, tmp_path):
    assert "40 rows (time)" in unbraid("inspect", bold)
    for name, ids in {"a": range(30), "b": range(2, 31)}.items():
        values = np.random.default_rng(len(ids)).random((len(ids), 8))
        lines = [",".join([f"s{i}", *map(str, row)]) for i, row in zip(ids, values, strict=True)]
        (tmp_path / f"{name}.csv").write_text("\n".join([",".join(["id", *"ABCDEFGH"]), *lines]))
    words = ["a=a.csv", "b=b.csv", "--components", "2,2", "--read", "b.exclude=A,B", "--dry-run"]
    shown = unbraid("run", "parallel-ica", *words)
    for fact in ("28 IDs match", "2 of a have no match: s0, s1", "x 6 columns", "Memory"):
        assert fact in shown


def test_errors_are_one_line(unbraid, bold):
    assert unbraid("run", "ica", "absent.nii") == "Error: absent.nii does not exist."
    assert "tolerance" in unbraid("run", "ica", bold, "--tolerance", "0,001")
    assert "There are: " in unbraid("inspect", bold, "--read", "maks=x")
    assert "unbraid serve" in unbraid("jobs")


def test_jobs_and_users_on_a_server(unbraid, server, bold, monkeypatch):
    monkeypatch.setenv("UNBRAID_DATA_DIR", str(server.data_dir))
    token = unbraid("users", "add", "from-cli", "--storage-quota", "2GB").split()[-1]
    assert server.client(token).me().storage_quota == 2 * 10**9
    with monkeypatch.context() as as_user:
        as_user.setenv("UNBRAID_TOKEN", token)
        job = unbraid("run", "ica", bold, "--components", 3, "--no-wait").strip()
        unbraid("jobs", "fetch", job, "--out", "fetched")
        assert unbraid("jobs").splitlines()[1].split()[:3] == [job, "ica", "succeeded"]
    assert_identical(ub.load("fetched"), ub.run(ub.ICA(components=3), bold))
    unbraid("users", "revoke", "from-cli", unbraid("users", "tokens", "from-cli").split()[3])
    with pytest.raises(ub.errors.Unauthorized):
        server.client(token).me()


def test_a_user_can_be_added_before_the_first_start(unbraid):
    assert unbraid("users", "add", "early").split()[-1].startswith("ub_")
    assert "already" in unbraid("users", "add", "early")


@pytest.mark.parametrize("model", [*SPECS.values(), *SOURCES.values()])
def test_each_default_survives_being_text(model):
    texts = {name: field.default for name, field in fields_of(model).items() if field.default}
    defaults = {name: model.model_json_schema()["properties"][name]["default"] for name in texts}
    assert parse_fields(model, texts) == defaults


def test_grids_as_text():
    lines = ["detrend = none, 1", '{"components": [2]}']
    assert parse_grid(ub.ICA, lines) == {"detrend": ["none", 1], "components": [2]}


def test_demo(tmp_path):
    subprocess.run([*UNBRAID, "demo"], cwd=tmp_path, env=environment(tmp_path, False), check=True)
    assert ub.load(tmp_path / "unbraid-demo").summary["converged"]
    assert (tmp_path / "unbraid-demo" / "sources.nii.gz").exists()
