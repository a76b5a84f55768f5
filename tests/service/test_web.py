"""The web pages."""

import os
import shutil

import httpx
import pytest

from tests.servers import probe
from unbraid_compute.methods import SPECS
from unbraid_compute.sources import SOURCES

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def browser(server, lab):
    """What a browser sends, once signed in."""
    with httpx.Client(base_url=server.url, headers={"Origin": server.url}, trust_env=False) as http:
        cookie = http.post("/sign-in", data={"token": lab.http.token}).headers["set-cookie"]
        assert "HttpOnly" in cookie
        assert "SameSite=strict" in cookie
        assert lab.http.token not in cookie
        yield http


def test_every_form_and_list_renders_and_escapes(browser, lab):
    job = probe(lab, {"name": HOSTILE}).wait()
    paths = ["/jobs", f"/jobs/{job.id}", "/datasets", "/files", "/jobs?shared=true"]
    paths += [f"/new/job?method={method}&name={HOSTILE}" for method in SPECS]
    for path in [*paths, *(f"/new/dataset?kind={kind}" for kind in SOURCES)]:
        assert HOSTILE not in browser.get(path).raise_for_status().text
    assert "&lt;script&gt;" in browser.get("/jobs").text
    assert browser.get("/admin").status_code == 403


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://127.0.0.1:1"}, {"Origin": ""}, {"Sec-Fetch-Site": "same-site"}]
)
def test_another_site_can_change_nothing(browser, lab, headers):
    job = probe(lab).wait()
    for path in (f"/jobs/{job.id}/delete", "/v1/files?name=a.npy", "/sign-out", "/sign-in"):
        assert browser.post(path, headers=headers).status_code == 403
    assert job.refresh().state == "succeeded"


def test_a_session_makes_no_token_and_ends_with_its_own(browser, lab, http):
    tokens = f"/v1/users/{lab.me().name}/tokens"
    assert browser.post(tokens).status_code == 401
    (only,) = http.get(tokens).json()
    http.delete(f"{tokens}/{only['id']}")
    assert browser.get("/jobs").headers["location"] == "/sign-in"


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_from_a_file_to_its_report_in_a_browser(server, bold, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    lab, faults = server.add_user(admin=True), []
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "request", lambda r: r.url.startswith((server.url, "data:")) or faults.append(r.url)
        )

        def look(name):
            if folder := os.environ.get("TEST_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{name}.png", full_page=True)

        page.goto(server.url)
        look("sign-in")
        page.fill("[name=token]", lab.http.token)
        page.click("button")
        page.click("text=Datasets")
        page.click("text=New dataset")
        page.set_input_files("[data-for='own.files']", bold)
        look("new-dataset")
        page.click("text=Upload")
        expect(page.locator(".state")).to_have_text("succeeded")
        look("dataset")
        page.click("text=Run a job on it")
        page.fill("[name='own.components']", "99")
        page.click("button:text('Submit')")
        expect(page.locator("#error")).to_contain_text("40 rows")
        page.fill("[name='own.components']", "6")
        page.click("text=Check only")
        expect(page.locator("pre")).to_contain_text("Memory per task")
        look("new-job")
        page.click("button:text('Submit')")
        expect(page.frame_locator("iframe").locator("img").first).to_be_visible()
        look("job")
        with page.expect_download() as download:
            page.click("text=Download all")
        assert download.value.path().read_bytes().startswith(b"PK")

        job = probe(lab, tasks=4, gate=tmp_path / "never", gate_from=3)
        page.click("text=Jobs")
        expect(page.locator("small")).to_have_text("probe 3/4")
        look("jobs")
        page.click("text=Administration")
        expect(page.locator("#live")).to_contain_text(job.id)
        look("admin")
        page.click("text=Files")
        look("files")
        page.goto(f"{server.url}/jobs/{job.id}")
        page.click("button:text('Cancel')")
        expect(page.locator(".state")).to_have_text("cancelled")
        page.click("text=Sign out")
        expect(page.locator("h1")).to_have_text("Sign in")
    assert not faults
