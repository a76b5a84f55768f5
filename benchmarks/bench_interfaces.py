"""Each method and plan, small and large, through each interface, on all cores.

The baseline is `ub.run` on the same files. Each method's own benchmark has its peers.
"""

import io
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np

import unbraid as ub
from benchmarks.bench_ica import USUAL, mixture
from benchmarks.harness import Row, seconds
from benchmarks.study import write_study
from tests.servers import UNBRAID, Server
from unbraid_compute.methods import SPECS
from unbraid_compute.methods.parallel_ica.simulate import Scenario, simulate_paper
from unbraid_compute.sources.reading import as_dataset, by_modality

Case = tuple[str, Any, Any, dict[str, Any]]


def cases(folder: Path) -> Iterator[Case]:
    for kind in SPECS.values():
        simulation = kind.solver_class().simulate(0)
        yield f"{kind.__name__}, its small simulation", simulation.spec, simulation.data, {}
    values, ica = mixture(*USUAL)[0], ub.ICA(components=14)
    yield "ICA, 71 x 271,633", ica, values, {}
    yield "the same, 30 reruns", ica, values, {"reruns": 30}
    yield "DICA, 71 x 50,000", ub.DICA(components=14, family="gaussian"), values[:, :50_000], {}
    study = write_study(folder / "study", subjects=8)
    runs = ub.images(study.files, mask=study.mask)
    yield "GroupICA, 8 runs of 200 x 52,000", ub.GroupICA(components=20), runs, {}
    networks = ub.locus.simulate(ub.locus.random_sources(264, 30), subjects=300).data
    yield "Locus, 300 x 264 nodes", ub.Locus(30), networks, {}
    yield (
        "the same, a grid of 6",
        ub.Locus(30),
        networks,
        {"grid": {"phi": [0.2, 0.3, 0.4, 0.5, 0.6, 0.8]}},
    )
    modalities = simulate_paper(Scenario(variables=60_000), np.random.default_rng(0)).data
    yield "ParallelICA, 3 x 200 x 60,000", ub.ParallelICA(components=6), modalities, {}
    sample = ub.MRFSample(shape=(1024, 1024), theta=-0.8, labels=3)
    yield "MRFSample, 1,024 x 1,024", sample, None, {}
    field = ub.run(sample)["field"]
    yield "MRFFit, the same", ub.MRFFit(), field, {}
    image = field + 0.4 * np.random.default_rng(0).standard_normal(field.shape, np.float32)
    yield "HiddenMRF, the same", ub.HiddenMRF(classes=3, theta=-0.8), image, {}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch), probe=False) as server:
        server.ready()
        for number, case in enumerate(cases(Path(scratch))):
            (folder := Path(scratch, str(number))).mkdir()
            yield _measure(server, folder, *case)


def as_files(folder: Path, spec: Any, data: Any) -> tuple[dict[str, Any], list[Any]]:
    """Sources of files that hold the data, and the command that runs the spec on them."""
    (folder / "spec.json").write_text(spec.model_dump_json())
    sources, command = {}, [*UNBRAID, "run", spec.method.replace("_", "-"), "--spec", "spec.json"]
    for name, given in by_modality(data).items():
        dataset, file, layout = as_dataset(given), folder / f"{name}.npy", folder / f"{name}.json"
        np.save(file, np.asarray(dataset.values))
        layout.write_text(dataset.layout.model_dump_json())
        sources[name] = ub.SOURCES["matrix"](file=file, layout=layout)
        command += [
            f"{name}={file}",
            f"--read={name}.kind=matrix",
            f"--read={name}.layout={layout}",
        ]
    return sources, command


def run_command(command: list[Any], folder: Path, **variables: str) -> tuple[float, float]:
    """Seconds, and peak megabytes. A fresh interpreter starts it, so that ours are not counted."""
    script = (
        "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    start = time.perf_counter()
    kilobytes = subprocess.check_output(
        [UNBRAID[0], "-S", "-c", script, *command], cwd=folder, env=os.environ | variables
    )
    return time.perf_counter() - start, int(kilobytes) * 1024 / 1e6


def _measure(server: Server, folder: Path, case: str, spec: Any, data: Any, plan: Any) -> Row:
    sources, command = as_files(folder, spec, data)
    lab = server.add_user()
    sending = seconds(lambda: [lab.upload(source) for source in sources.values()], 1)
    datasets = {name: lab.upload(source) for name, source in sources.items()}
    body = {"spec": spec.model_dump(mode="json"), "data": {n: d.id for n, d in datasets.items()}}

    def by_client() -> None:
        result = lab.submit(spec, datasets, **plan).result()
        for name in result.arrays:
            result[name]

    with server.http(lab.http.token) as http:
        here = seconds(lambda: ub.run(spec, sources, **plan), 4, 6)
        client = seconds(by_client, 4, 6)
        plain = seconds(lambda: _by_http(http, body | plan), 3, 2)
    for name, value in plan.items():
        command.append(f"--{name}={json.dumps(value)}")
    shell, peak = run_command(command, folder)
    detail = (
        f"in process {here:.3g} s; client {client:.3g} s; HTTP {plain:.3g} s; "
        f"upload, once, {sending:.2g} s; command to saved report {shell:.3g} s and {peak:.0f} MB"
    )
    return Row(case, 1000 * (client - here), "ms added by the client", detail=detail)


def _by_http(http: httpx.Client, body: dict[str, Any]) -> None:
    job = f"/v1/jobs/{http.post('/v1/jobs', json=body).json()['id']}"
    http.get(job, params={"wait": 300})
    for name in http.get(f"{job}/result").json()["arrays"]:
        np.load(io.BytesIO(http.get(f"{job}/result/arrays/{name}").content))
