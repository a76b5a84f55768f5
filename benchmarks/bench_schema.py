"""Schemathesis against the OpenAPI document, on a server that holds a file, a dataset and a job."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import unbraid as ub
from benchmarks.harness import Row
from tests.servers import Server

CHECKS = (
    "not_a_server_error,status_code_conformance,"
    "content_type_conformance,response_schema_conformance"
)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch), probe=False) as server:
        lab, simulation = server.ready().add_user(admin=True), ub.ICA.solver_class().simulate(0)
        job, dataset = lab.submit(simulation.spec, simulation.data).wait(), next(lab.datasets())
        known = "".join(
            f'[[operations]]\ninclude-path-regex = "^/v1/{collection}/"\ninclude-method = "GET"\n'
            f'parameters = {{ id = "{one.id}" }}\n'
            for collection, one in {"jobs": job, "datasets": dataset}.items()
        )
        for case, config in {"known IDs": known, "any IDs": ""}.items():
            Path(scratch, "schemathesis.toml").write_text(f"[parameters]\nwait = 0\n{config}")
            command = [
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"{server.url}/openapi.json",
            ]
            command += [
                "-H",
                f"Authorization: Bearer {lab.http.token}",
                "--checks",
                CHECKS,
                "--seed=0",
            ]
            command += ["--max-examples=20", "--continue-on-failure", "--no-color"]
            command += ["--suppress-health-check=all", "--request-timeout=60"]
            # Deleting the job, or the administrator's own rights, would leave little to test.
            command += (
                ["--include-method=GET"] if config else ["--phases=examples,coverage,fuzzing"]
            )
            run = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if run.returncode:
                print(run.stdout, run.stderr, file=sys.stderr)
            summary = " ".join(re.findall(r"\d+ generated.*", run.stdout))
            yield Row(
                f"Schemathesis's exit code, {case}", run.returncode, "", at_most=0, detail=summary
            )
        yield Row(
            "requests that failed on the server",
            len(server.events("request failed")),
            "",
            at_most=0,
        )
