"""A server with a scheduler, workers and an S3 server that run by themselves."""

import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import obstore
from obstore.store import S3Store

from tests.servers import UNBRAID, Server, free_port, running, until


class Cluster(ExitStack):
    """`inside` is a command prefix for the scheduler, such as `ip netns exec NAME`."""

    def __init__(self, folder, host="127.0.0.1", inside=(), scheduler_options=(), **settings):
        super().__init__()
        port, self.log = free_port(), folder / "cluster.log"
        self.address, certificates = f"tls://{host}:{port}", folder / "certificates"
        self.server = Server(folder, scheduler=self.address, certificates=certificates, **settings)
        self._environment = self.server.environment | {"UNBRAID_CERTIFICATES": str(certificates)}
        self._command = [*inside, *UNBRAID, "scheduler", "--host", host, "--port", port]
        self._command += scheduler_options
        subprocess.run([*UNBRAID, "certificates", certificates], check=True, capture_output=True)

    def __enter__(self):
        self._start_scheduler()
        self.enter_context(self.server)
        return self

    def _start_scheduler(self):
        self.scheduler = self.enter_context(running(self._command, self.log, env=self._environment))

    def restart_scheduler(self):
        self.scheduler.kill()
        self.scheduler.wait()
        self._start_scheduler()

    def worker(self, inside=(), **variables):
        command = [*inside, *UNBRAID, "worker", self.address, "--workers", 1]
        return running(command, self.log, env=self._environment | variables)


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    """SeaweedFS with the bucket `lab`. Yields the variables that lead to it."""
    (folder / "s3").mkdir()
    parts = ["master", "volume", "filer", "s3"]
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = ["weed", "server", "-s3", f"-dir={folder / 's3'}", f"-ip={host}", f"-ip.bind={host}"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    command += ["-master.volumeSizeLimitMB=256", "-volume.max=64", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0"]
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": secrets.token_hex()}
    variables = keys | {
        "AWS_ENDPOINT": f"http://{host}:{ports['s3.port']}",
        "AWS_ALLOW_HTTP": "true",
    }

    def usable():
        with suppress(httpx.TransportError, obstore.exceptions.BaseError, FileNotFoundError):
            httpx.post(f"http://{host}:{ports['filer.port']}/buckets/lab/", trust_env=False)
            return bucket(variables).put("probe", b"1")

    with running(command, folder / "s3.log", cwd=folder, env=os.environ | keys) as process:
        try:
            until(lambda: process.poll() is not None or usable())
            assert process.poll() is None, (folder / "s3.log").read_text()
            yield variables
        finally:
            process.kill()


def bucket(variables):
    config = {name.lower(): value for name, value in variables.items() if "HTTP" not in name}
    return S3Store("lab", config=config, client_options={"allow_http": True})
