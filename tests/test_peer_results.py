"""Reports that aiperf and guidellm wrote, of a server with a TTFT of 200 ms and a TPOT of 10 ms."""

import json

import pytest
from helpers import RECORDINGS

from orchestrator.errors import UsageError
from orchestrator.store.foreign import read_results

AIPERF, GUIDELLM = RECORDINGS / "aiperf/concurrency4.json", RECORDINGS / "guidellm/concurrent4.json"


def read_changed(tmp_path, report, change):
    content = json.loads(report.read_text())
    change(content)
    (tmp_path / "report.json").write_text(json.dumps(content))
    (cell,), _ = read_results(tmp_path / "report.json")
    return cell


@pytest.mark.parametrize(("report", "tokens_per_s"), [(AIPERF, 167.28), (GUIDELLM, 179.19)])
def test_a_report_gives_the_servers_true_figures_under_our_names(report, tokens_per_s):
    (cell,), _ = read_results(report)
    assert (cell.status, cell.model, cell.output_len, cell.requests) == ("ok", "paced", 20, 12)
    assert (cell.concurrency, cell.rate) == (4, None)
    assert cell.output_throughput == pytest.approx(tokens_per_s, abs=0.01)
    assert cell.mean_tpot_ms == pytest.approx(10, abs=0.5)  # what guidellm calls TPOT is 20.3
    assert 200 < cell.mean_ttft_ms < 235
    assert cell.mean_e2el_ms == pytest.approx(cell.mean_ttft_ms + 19 * cell.mean_tpot_ms, rel=0.01)


def test_only_the_gaps_between_events_are_our_itl():
    (aiperf,), _ = read_results(AIPERF)
    (guidellm,), _ = read_results(GUIDELLM)
    assert (aiperf.p99_tpot_ms, aiperf.p99_itl_ms) == pytest.approx((12.62, 31.62), abs=0.01)
    assert guidellm.mean_itl_ms is None


def test_aiperfs_repeats_are_launches():
    (cell,), _ = read_results(RECORDINGS / "aiperf/rate8")
    assert (cell.launches, cell.rate, cell.concurrency, cell.input_len) == (2, 8, None, 64)


def test_each_of_guidellms_rates_is_a_cell_whose_cut_off_requests_did_not_fail():
    cells, remarks = read_results(RECORDINGS / "guidellm/two-rates.json")
    assert [(cell.status, cell.rate, cell.burstiness, cell.concurrency, cell.requests) for cell in cells] == [
        ("ok", 4, "constant", None, None),
        ("ok", 8, "constant", None, None),
    ]
    assert "cut off" in remarks[-1]


def test_guidellms_percentiles_are_ours_unless_it_saved_only_a_sample(tmp_path):
    (whole,), _ = read_results(GUIDELLM)
    sampled = read_changed(tmp_path, GUIDELLM, lambda r: r["benchmarks"][0]["requests"]["successful"].pop())
    assert (whole.median_ttft_ms, sampled.median_ttft_ms) == pytest.approx((216.48, 218.28), abs=0.01)


@pytest.mark.parametrize(
    ("report", "fail"),
    [
        (AIPERF, lambda report: report.update(error_request_count={"unit": "requests", "avg": 2.0})),
        (GUIDELLM, lambda report: report["benchmarks"][0]["metrics"]["request_totals"].update(errored=2)),
    ],
)
def test_failed_requests_make_the_cell_invalid(tmp_path, report, fail):
    cell = read_changed(tmp_path, report, fail)
    assert (cell.status, cell.failed, cell.output_throughput) == ("invalid", 2, None)


def test_a_report_whose_load_cannot_be_read_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"input_config is not in a form .*phases"):
        read_changed(tmp_path, AIPERF, lambda report: report["input_config"].pop("phases"))
