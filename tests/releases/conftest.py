"""Each archive here was written by the release that it is named after, from simulated data.

| Member | Content |
|---|---|
| `inputs/` | The files that the jobs read |
| `server/` | A server's data directory: users, sharing, files, datasets, jobs and one export |
| `saved/<job>/` | The files that `ub.load` reads, for each job |
| `expected.json` | Test users' tokens, and what that release returned for each stored item |
"""

import json
import shutil
from pathlib import Path

import pytest

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(scope="package", params=ARCHIVES, ids=lambda path: path.name)
def release_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(request.param, directory, filter="data")
    return directory


@pytest.fixture(scope="package")
def expected(release_directory):
    return json.loads((release_directory / "expected.json").read_text())
