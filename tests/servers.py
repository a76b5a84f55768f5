"""Real servers, schedulers and workers, for tests and benchmarks.

With `TEST_POSTGRES` set to a URL that may create databases, servers use PostgreSQL.
"""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import sqlalchemy

from unbraid_service.launch import ServerProcess

PROBE_SITE = Path(__file__).parent / "service" / "probe_site"
UNBRAID = [sys.executable, "-m", "unbraid_service"]


def environment(folder, probe=True, **more):
    kept = {name: value for name, value in os.environ.items() if not name.startswith("UNBRAID_")}
    path = [str(PROBE_SITE)] * probe + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    own = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "XDG_STATE_HOME": str(folder)}
    return kept | own | more


def new_database():
    """The settings for an empty database."""
    if not (url := os.environ.get("TEST_POSTGRES")):
        return {}
    name, engine = f"test_{uuid.uuid4().hex}", sqlalchemy.create_engine(url)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return {"database": engine.url.set(database=name).render_as_string(hide_password=False)}


def until(condition, seconds=120):
    """The first true value of `condition()`. The deadline only keeps a test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server(ServerProcess):
    def __init__(self, folder, probe=True, variables=None, **settings):
        settings = {"workers": 2} | new_database() | settings
        super().__init__(folder / "data", environment(folder, probe, **variables or {}), **settings)

    def http(self, token=None):
        """Plain HTTP, as another service would call it."""
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=240, trust_env=False)

    def add_user(self, **fields):
        name = f"user-{uuid.uuid4().hex[:8]}"
        with self.http() as admin:
            reply = admin.post("/v1/users", json={"name": name} | fields).raise_for_status()
        return self.client(reply.json()["token"])

    def workers(self):
        with self.http() as admin:
            return admin.get("/v1/cluster").json()["workers"]

    def ready(self, count=None):
        count = count or self.settings["workers"]
        until(lambda: sum(w["state"] in ("idle", "busy") for w in self.workers()) >= count)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def events(self, event):
        lines = [line for line in self.log.read_text().splitlines() if line.startswith("{")]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def stored(self, prefix=""):
        return [path for path in (self.data_dir / "store" / prefix).rglob("*") if path.is_file()]


def worker_processes(parent):
    children = psutil.Process(parent.pid).children(recursive=True)
    return [c for c in children if c.status() != "zombie" and "spawn_main" in " ".join(c.cmdline())]


@contextmanager
def running(command, log, **options):
    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()


def probe(lab, job=None, **spec):
    """Submit the method of `probe_site`, which only the server knows."""
    body = {"spec": {"method": "probe"} | {k: _plain(v) for k, v in spec.items()}} | (job or {})
    headers = {"Idempotency-Key": uuid.uuid4().hex}
    return lab.job(lab.http.send("POST", "/jobs", json=body, headers=headers).json()["id"])


def _plain(value):
    return str(value) if isinstance(value, Path) else value


def started(trace):
    """The number, process and time of each task of a probe that has started."""
    lines = trace.read_text().splitlines() if trace.exists() else []
    return [(int(index), int(pid), float(at)) for index, pid, at in map(str.split, lines)]
