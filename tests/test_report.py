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

from orchestrator.analysis.planned import planned_result
from orchestrator.api import Results
from orchestrator.errors import UsageError
from orchestrator.store.location import store_in
from orchestrator.store.tracking import Tracker
from orchestrator.store.whole_sweep import store_whole

HOSTILE = "_<script>alert(1)</script> $\\frac{$ <!-- & 名"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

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
    return folder


def test_the_report_leads_with_the_verdict_and_keeps_names_as_text(runs, quick_cli, tmp_path):
    quick_cli("report", "-o", "out/r.html", f"output_dir={runs}")
    page = Page((tmp_path / "out/r.html").read_text())
    assert ("script" not in page.tags, page.text.count(HOSTILE) > 10) == (True, True)
    said = [
        "4 of 6 cells were measured (2 skipped)",
        "mean_tpot_ms +",
        "It pays from 8,192",
    ]
    assert all(page.text.index(words) < page.text.index("What changed") for words in said)
    assert all(words in page.text for words in ("1.50x", "step -40%", "kv_bound", "skipped: qwen2.5-7b"))


def test_a_chart_with_nothing_to_show_is_left_out(runs):
    titles = ["Where compression pays", "Speed by input length", "Throughput against latency"]
    assert list(Results(runs).figures("night0")) == titles
    assert list(Results(runs).figures("night0", input_len=1024, compression_method="fp8")) == ["Speed"]
    assert list(Results(runs).figures()) == ["What changed", *titles, "History"]


def test_the_heat_map_frames_only_the_kv_bound_cell(runs):
    axes = Results(runs).figures()["Where compression pays"].axes[0]
    assert [text.get_text() for text in axes.texts] == ["1.00x", "1.50x"]
    assert [round(path.vertices[:4, 0].mean()) for path in axes.collections[0].get_paths()] == [1]


def test_cost_is_the_price_over_the_tokens_of_an_hour(runs):
    (axes,) = Results(runs, ["gpu_hour_price=3.6"]).figures("night0")["Cost by input length"].axes
    assert list(axes.containers[0].lines[0].get_ydata()) == pytest.approx([0.25, 1.0])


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
    assert list(results.sweeps().id) == ["night3", "night2", "night1", "night0"]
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


def test_one_long_axis_is_spread_over_a_few_charts_and_the_rest_is_named(quick_cli, tmp_path):
    saved = (f'{{"output_throughput": {n}, "max_concurrency": {n}}}' for n in range(1, 49))
    (tmp_path / "many.jsonl").write_text("\n".join(saved))
    put_empty_database(tmp_path / "runs")
    quick_cli("import", "many.jsonl")
    figures = Results(tmp_path / "runs").figures()
    assert [len(figure.axes[0].patches) for figure in figures.values()] == [8] * 4
    assert "2 more like this are left out" in (tmp_path / quick_cli("report").out.strip()).read_text()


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
