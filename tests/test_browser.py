"""The report and the MLflow UI in headless Chromium."""

import shutil
import socket

import pytest
from helpers import Project, eventually, free_port
from playwright.sync_api import expect, sync_playwright

from orchestrator.api import Results
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.report.in_mlflow import present
from orchestrator.store.location import store_in
from orchestrator.store.tracking import Tracker
from orchestrator.text import as_text

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
ONLY_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=ONLY_LOOPBACK)


@pytest.fixture
def page(browser):
    expect.set_options(timeout=60_000)
    with browser.new_context(viewport={"width": 1500, "height": 1000}) as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


def test_the_report_opens_offline_with_the_answer_before_the_figures(page, quick_cli, sample_runs, tmp_path):
    quick_cli("report", "latest", "--output", "report.html", f"output_dir={sample_runs}")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(url := (tmp_path / "report.html").as_uri())
    assert [other for other in requested if not other.startswith("data:")] == [url]
    expect(page.locator(".answer")).to_contain_text("fp8 has")
    assert page.locator(".answer").bounding_box()["y"] < page.locator("svg").first.bounding_box()["y"]
    expect(page.get_by_role("img", name="Speed by input length")).to_contain_text(
        "Output throughput, tokens/s"
    )
    for cell in Results(sample_runs).cells().itertuples():
        row = page.get_by_role("row", name=f"in={cell.input_len} kv={cell.compression_method} ok")
        expect(row).to_contain_text(as_text(cell.output_throughput))


def test_the_mlflow_ui_shows_the_summary_the_cells_the_curves_and_the_report(page, sample_runs, tmp_path):
    project, port = Project(tmp_path), free_port()
    tracker = Tracker(store_in(sample_runs), create=False)
    assert present(tracker, "latest", compose([], Catalog())) is None
    cell = Results(sample_runs).cells().iloc[-1]
    project.env |= {"DISPLAY": "", "WAYLAND_DISPLAY": "", "BROWSER": ""}
    ui = project.start("ui", "--port", port, f"output_dir={sample_runs}")
    try:
        page.goto(ui.stdout.readline().strip())
        page.locator(".ag-row button").first.click()  # shows the latest sweep's cells
        expect(page.locator(".ag-row", has_text=str(cell.output_throughput)[:6])).to_contain_text("384")
        page.get_by_role("link", name=f"long_context {tracker.find_sweep('latest').id}").first.click()
        expect(page.get_by_text("6 of 6 cells were measured")).to_be_visible()
        page.get_by_role("tab", name="Model metrics").click()
        expect(page.get_by_text("by_input_len/output_throughput").first).to_be_visible()
        page.get_by_role("tab", name="Overview").click()
        with page.expect_popup() as opened:
            page.get_by_role("link", name="Open the report").click()
        expect(opened.value.frame_locator("iframe").locator(".answer")).to_contain_text("fp8 has")
    finally:
        ui.kill()
        ui.communicate()

    def port_is_free():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    eventually(port_is_free)
