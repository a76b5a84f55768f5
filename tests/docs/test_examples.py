"""The examples of each page run in order, in a folder with the files that they name.

Blocks marked `python` or `shell` run. `files/<page>.py` writes the files, in `write(folder)`.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    pages = [page for page in PAGES if examples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def folder(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if re.search(r"Client\(|UNBRAID_URL", page.read_text("utf-8")):
        http = request.getfixturevalue("lab").http
        monkeypatch.setenv("UNBRAID_URL", http.url)
        monkeypatch.setenv("UNBRAID_TOKEN", http.token)
    if (files := Path(__file__).parent / "files" / f"{page.stem}.py").exists():
        runpy.run_path(str(files))["write"](tmp_path)
    return tmp_path


@pages_with("python")
def test_python_examples_run(page, folder):
    names = {}
    for example in examples(page, "python"):
        exec(compile(example, page.name, "exec"), names)
    assert "ub" in names


@pages_with("shell")
def test_shell_examples_run(page, folder, monkeypatch):
    script = "".join(examples(page, "shell"))
    if missing := [tool for tool in ("curl", "jq") if tool in script and not shutil.which(tool)]:
        pytest.skip(f"{missing[0]} is not installed")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert subprocess.run(["bash", "-euo", "pipefail", "-c", script]).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\w\]\((?!http)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
