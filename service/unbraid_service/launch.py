"""`unbraid serve` as a child process, for the demo, the tests and the benchmarks."""

import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from unbraid.client import Client
from unbraid.discovery import ADDRESS, TOKEN
from unbraid.errors import Unavailable


class ServerProcess:
    """It takes a free port at first, and the same one when it is started again."""

    process: subprocess.Popen[bytes]

    def __init__(self, data_dir: Path, environment: Mapping[str, str], **settings: Any) -> None:
        self.data_dir, self.log = data_dir, data_dir / "server.log"
        self.environment = dict(environment)
        self.settings = {"data_dir": data_dir, "port": 0} | settings
        self.url = ""

    def start(self) -> Self:
        self.data_dir.mkdir(parents=True, exist_ok=True)
        (address := self.data_dir / ADDRESS).unlink(missing_ok=True)
        self.environment |= {f"UNBRAID_{k.upper()}": str(v) for k, v in self.settings.items()}
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "unbraid_service", "serve"]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)
        while not (address.exists() and address.read_text()):
            if self.process.poll() is not None:
                raise Unavailable(f"The server did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.02)
        self.url = address.read_text()
        self.settings["port"] = self.url.rpartition(":")[2]
        return self

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait()

    @property
    def token(self) -> str:
        return (self.data_dir / TOKEN).read_text().strip()

    def client(self, token: str | None = None) -> Client:
        return Client(self.url, token or self.token)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
