"""The files in `deploy/`, as far as they can run without Docker, systemd or SLURM."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.servers import UNBRAID, Server, free_port, probe, running
from unbraid_service.cluster.tls import write_certificates

DEPLOY = Path(__file__).parents[2] / "deploy"


def commands():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    yield from (service["command"] for service in services.values() if "command" in service)
    for unit in sorted(DEPLOY.glob("systemd/*.service")):
        yield shlex.split(re.findall(r"ExecStart=\S+ (.*)", unit.read_text())[0])


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_commands_use_options_that_exist(words):
    usage = subprocess.check_output([*UNBRAID, words[0], "--help"], text=True)
    assert {word for word in words if word.startswith("--")} <= set(usage.split())


def test_lower_bounds_are_the_tested_versions():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    requirements = sum(project["optional-dependencies"].values(), project["dependencies"])
    pinned = {re.sub(r"(\[\w+\])?>=", "==", requirement) for requirement in requirements}
    assert pinned <= set((DEPLOY / "constraints.txt").read_text().split())
    python_version = (DEPLOY.parent / ".python-version").read_text().strip()
    assert project["requires-python"] == f">={python_version}"
    assert f"FROM python:{python_version}-slim" in (DEPLOY / "Dockerfile").read_text()


def test_the_slurm_example_runs_a_job_through_a_stand_in_for_sbatch(tmp_path):
    stand_ins = {
        "sbatch": f'setsid bash -c "$(< $1)" &>> {tmp_path}/log &\necho Submitted batch job $!',
        "scancel": 'kill -- "-$1"',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    write_certificates(certificates := tmp_path / "certificates")
    port = free_port()
    server = Server(tmp_path, scheduler=f"tls://127.0.0.1:{port}", certificates=certificates)
    command = [sys.executable, DEPLOY / "slurm.py", "--certificates", certificates, "--jobs=1"]
    command += ["--cores=1", "--memory=2GB", "--host=127.0.0.1", f"--port={port}"]
    environment = server.environment | {"PATH": f"{tmp_path}:{server.environment['PATH']}"}
    with running(command, tmp_path / "slurm.log", env=environment, cwd=tmp_path), server:
        assert probe(server.client(), tasks=2).wait().state == "succeeded"
        assert [worker["name"] for worker in server.workers()] == ["SLURMCluster-0"]
