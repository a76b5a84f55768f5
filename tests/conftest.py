import json
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import Server
from tests.simulated import write_run

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which is not part of the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not here")
    return folder


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all tests that leave it running."""
    folder = tmp_path_factory.mktemp("server")
    (folder / "opened").mkdir()
    with Server(folder, folders=json.dumps([str(folder / "opened")]), task_attempts=2) as server:
        yield server


@pytest.fixture
def lab(server):
    """The client of a new user."""
    with server.add_user() as client:
        yield client


@pytest.fixture
def http(server, lab):
    """The same user, over plain HTTP."""
    with server.http(lab.http.token) as client:
        yield client


@pytest.fixture(scope="session")
def bold(tmp_path_factory):
    """A simulated run as a `.nii.gz` file."""
    return write_run(tmp_path_factory.mktemp("bold"))
