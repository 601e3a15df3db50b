"""What the report and the Python API say, on made-up figures whose answer is known."""

import logging
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from figures import cells_of, concluded, measured
from helpers import Project, put_empty_database
from msgspec.structs import replace
from tuning import tuning_sweep

from orchestrator.analysis.planned import planned_result
from orchestrator.api import Results
from orchestrator.cli.output import print_results
from orchestrator.errors import UsageError
from orchestrator.store.foreign import read_results
from orchestrator.store.location import store_in
from orchestrator.store.markdown import as_markdown
from orchestrator.store.tracking import Tracker
from orchestrator.store.whole_sweep import store_whole

HOSTILE = "_<script>alert(1)</script> $\\frac{$ <!-- & 名"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.feed(html)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Four nights, the last 40% slower. fp8 pays at 8,192 tokens, where 16 bits preempt."""
    folder = tmp_path_factory.mktemp("runs")
    shutil.copy(Project.empty_database, folder / "mlflow.db")
    tracker = Tracker(store_in(folder), create=True)
    cells = cells_of("model=qwen2.5-7b", "backend=vllm", "compression=1,2", "grid.input_len=1024,8192,99999")
    speeds = {("none", 1024): 4000, ("fp8", 1024): 4000, ("none", 8192): 1000, ("fp8", 8192): 1500}
    for night, factor in enumerate((1, 1, 1, 0.6)):
        rows = [planned_result(cell) for cell in cells]
        for cell in cells:
            speed = speeds.get((cell.method_name, cell.workload.input_len))
            if speed:
                rows[cell.index] = measured(cell, [speed * factor] * 3, preemptions=int(speed == 1000))
        rows = [replace(row, backend=HOSTILE, reason=row.reason and HOSTILE) for row in rows]
        store_whole(
            tracker,
            f"night{night}",
            HOSTILE,
            concluded(rows),
            started_ms=10**12 + night,
        )
    store_whole(tracker, "tuning", "tuning", tuning_sweep(), started_ms=10**11)
    return folder


def drawn(chart, *keys):
    """The data of its first panel."""
    return [tuple(row[key] for key in keys) for row in chart.panels[0]["data"]["values"]]


def test_the_report_leads_with_the_verdict_and_keeps_names_as_text(runs, quick_cli, tmp_path):
    quick_cli("report", "-o", "out/r.html", f"output_dir={runs}")
    page = Page((tmp_path / "out/r.html").read_text())
    assert page.text.count(HOSTILE) > 5
    said = [
        "4 of 6 cells were measured (2 skipped)",
        "mean_tpot_ms +",
        "It pays from 8,192",
    ]
    assert all(page.text.index(words) < page.text.index("What changed") for words in said)
    assert all(words in page.text for words in ("1.50x", "step -40%", "kv_bound", f"skipped: {HOSTILE}"))


def test_a_chart_with_nothing_to_show_is_left_out(runs):
    titles = ["Where compression pays", "Speed by input length", "Throughput against latency"]
    assert list(Results(runs).figures("night0")) == titles
    assert list(Results(runs).figures("night0", input_len=1024, compression_method="fp8")) == ["Speed"]
    assert list(Results(runs).figures()) == ["What changed", *titles, "History"]


def test_the_heat_map_frames_only_the_kv_bound_cell(runs):
    chart = Results(runs).figures()["Where compression pays"]
    assert drawn(chart, "figure", "kv_bound") == [("1.00x", False), ("1.50x", True)]


def test_a_price_given_afterwards_sets_the_costs_and_the_answer(runs):
    results = Results(runs, ["gpu_hour_price=3.6"])
    assert drawn(results.figures("tuning")["Cost"], "figure") == [("0.250",), ("0.500 best",), ("1.00",)]
    assert results.cells("tuning").cost_per_million_output_tokens.min() == pytest.approx(0.25)
    assert "a cost of 0.5 per million" in " ".join(results.answer("tuning"))


def test_the_front_sets_apart_the_fastest_cell_which_misses_the_limits(runs):
    charts = Results(runs).figures("tuning")
    assert drawn(charts["Pareto front"], "misses", "best") == [(False, False), (False, True), (True, False)]
    goodput = charts["Goodput by concurrency"]
    assert [value and value > 0 for (value,) in drawn(goodput, "value")] == [True, None, True, 0]
    assert goodput.legend == charts["Pareto front"].legend


def test_the_terminal_marks_the_best_and_gives_each_row_its_reason(capsys):
    print_results(tuning_sweep())
    printed = capsys.readouterr().out
    rows = [" ".join(line.split()) for line in printed.splitlines()[3:7]]
    starts = ["8 4 ok 1,000", "8 16 failed [1]", "64 4 ok best 2,000", "64 16 ok 4,000"]
    assert [row[: len(start)] for row, start in zip(rows, starts, strict=True)] == starts
    said = ["[1] failed: ", "2 cells that the search did not try", "in limits", "mean E2EL"]
    assert (all(words in printed for words in said), "KV capacity" in printed) == (True, False)


def test_a_repeated_selection_adds_up_and_may_name_a_setting(runs, quick_cli, tmp_path):
    where = ["--where", "concurrency=4", "--where", "concurrency=16", "--where", "args.max_num_seqs=64"]
    quick_cli("report", "tuning", "-o", "r.html", *where, f"output_dir={runs}")
    assert "2 of 2 selected cells" in (tmp_path / "r.html").read_text()


def test_a_stopped_sweep_says_so_though_every_cell_has_a_figure(tmp_path):
    put_empty_database(tmp_path / "runs")
    tracker = Tracker(store_in(tmp_path / "runs"), create=True)
    tracker.end_sweep(tracker.start_sweep("1", "x", [], 6), "KILLED", tuning_sweep())
    assert "stopped early" in Results(tmp_path / "runs").answer()[0]


def test_a_description_keeps_code_and_nothing_else_of_markdown():
    assert as_markdown("[a](b): raise `x_[0]` now") == r"\[a\](b): raise `x_[0]` now"
    assert as_markdown("\\`[a](b)`") == r"\\\`\[a\](b)\`"


def test_a_selection_keeps_its_verdicts_and_says_that_it_is_one(runs, quick_cli, tmp_path):
    quick_cli("report", "-o", "r.html", "--where", "input_len=1024", f"output_dir={runs}")
    text = Page((tmp_path / "r.html").read_text()).text
    assert ("2 of 2 selected cells" in text, "mean_tpot_ms +" in text) == (True, True)
    assert "in=8192" not in text


def test_a_selection_that_leaves_nothing_names_the_values_there_are(runs, quick_cli):
    assert (
        "there are 1024, 8192"
        in quick_cli("report", "--where", "input_len=5", f"output_dir={runs}", code=2).err
    )


def test_the_frames_agree_with_the_verbs(runs):
    results = Results(runs)
    assert list(results.sweeps().id) == ["night3", "night2", "night1", "night0", "tuning"]
    assert results.cells().output_throughput.isna().tolist() == [False, False, True] * 2
    compared = results.compare().query("metric == 'output_throughput'")
    assert (set(compared.verdict), set(compared.change_pct.round(3))) == ({"regressed"}, {-40})
    assert set(results.history().dropna(subset="change").sweep) == {"night3"}
    with pytest.raises(UsageError, match="did you mean"):
        results.cells("nigth3")


def test_the_requests_of_a_cell_give_its_mean_ttft(sample_runs):
    results = Results(sample_runs)
    means = results.requests().groupby("cell").ttft_ms.mean()
    assert list(means) == pytest.approx(list(results.cells().mean_ttft_ms))
    assert set(results.requests(cells=[1], warmup=True).groupby(["cell", "warmup"]).groups) == {
        (1, False),
        (1, True),
    }


def test_imported_files_come_in_the_order_of_their_numbers(tmp_path):
    for users in (1, 128, 16, 2):
        (tmp_path / f"c{users}.json").write_text(f'{{"output_throughput": 9, "max_concurrency": {users}}}')
    assert [cell.concurrency for cell in read_results(tmp_path)[0]] == [1, 2, 16, 128]


def test_the_python_api_changes_nothing_for_other_code(sample_runs):
    script = (
        "import logging, os, sys; before = dict(os.environ)\n"
        "from orchestrator.api import Results; Results(sys.argv[1]).answer()\n"
        "import orchestrator.store.mlflow_client\n"  # as it does when the list of sweeps is not cached
        "from mlflow.telemetry import get_telemetry_client\n"
        "print(dict(os.environ) == before, logging.getLogger('mlflow').level, get_telemetry_client())"
    )
    output = subprocess.check_output([sys.executable, "-c", script, sample_runs], env={}, text=True)
    assert output.split() == ["True", str(logging.INFO), "None"]
