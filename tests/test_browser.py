"""The report and the MLflow UI in headless Chromium."""

import shutil
import socket

import pytest
from helpers import Project, eventually, free_port, put_empty_database
from playwright.sync_api import expect, sync_playwright
from tuning import tuning_sweep

from orchestrator.api import Results
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.report.in_mlflow import present
from orchestrator.store.location import store_in
from orchestrator.store.tracking import Tracker
from orchestrator.store.whole_sweep import store_whole

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
MARKUP = """</script><br><a href="x">'"+{a}\\<!--"""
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


def test_the_report_works_offline_on_a_phone_and_keeps_a_users_text_as_text(page, quick_cli, tmp_path):
    put_empty_database(tmp_path / "runs")
    store_whole(Tracker(store_in(tmp_path / "runs"), create=True), "1", MARKUP, tuning_sweep(MARKUP))
    quick_cli("report", "--output", "report.html", "gpu_hour_price=2")
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: errors.append(message.text))  # a breach of the policy shows here
    page.on("pageerror", errors.append)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(url := (tmp_path / "report.html").as_uri())
    expect(page.locator(".panel > svg")).to_have_count(page.locator(".panel").count())
    expect(page.locator(".answer pre")).to_have_text(f"serve --mode {MARKUP}")
    expect(page.get_by_role("figure", name="Cost")).to_contain_text("</script><br><a")
    page.get_by_role("figure", name="Cost").locator(".mark-rect path").first.hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text(MARKUP)
    assert (requested, errors, page.locator("a, br").count()) == ([url], [], 0)
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    statuses = page.locator("tbody tr:visible td:nth-child(4)")
    page.get_by_role("button", name="Cost per million").click()
    expect(statuses).to_have_text(["misses limits", "best", "ok", "failed"])
    page.get_by_role("searchbox").fill("concurrency=16")
    expect(statuses).to_have_text(["misses limits", "failed"])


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
        report = opened.value.frame_locator("iframe")
        expect(report.locator(".answer")).to_contain_text("fp8 has")
        expect(report.locator(".panel > svg").first).to_contain_text("0.99x")
    finally:
        ui.kill()
        ui.communicate()

    def port_is_free():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    eventually(port_is_free)
