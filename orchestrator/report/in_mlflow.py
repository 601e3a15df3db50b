"""Makes a sweep's parent run worth opening: its description, its curves and its report."""

import json
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from msgspec.structs import replace

from orchestrator.analysis.identity import lines_along
from orchestrator.analysis.naming import further_axes, label
from orchestrator.records.config import Config
from orchestrator.records.field import Field
from orchestrator.records.result import (
    BACKEND,
    COMPRESSION_METHOD,
    INPUT_LEN,
    MODEL,
    CellResult,
    fields_of,
    fields_with_a_value,
)
from orchestrator.report.contents import Contents, gather
from orchestrator.report.page import page
from orchestrator.report.summary import answers, headline, limits, speed_fields, troubles
from orchestrator.store.location import CLASSIC_UI
from orchestrator.store.markdown import as_markdown
from orchestrator.store.run_format import MAX_TAG_CHARS, metric_name
from orchestrator.text import as_text, escaped, one_line

if TYPE_CHECKING:
    from orchestrator.store.journal import Journal
    from orchestrator.store.tracking import Tracker

REPORT_FILE = "report.html"
MOST_LINES, MOST_LISTED_CELLS = 6, 24
MOST_CURVES, MOST_CURVES_IN_A_CHART = 100, 8
Curves = dict[Field, dict[str, dict[int, float]]]  # for each figure, the points of each metric


def present(
    tracker: "Tracker", sweep_id: str, config: Config, finished: "Journal | None" = None
) -> str | None:
    """Returns what went wrong, if anything did. The results are stored by now, so that must end nothing.

    `finished` is the sweep's journal, if nothing is left to measure. `resume` then has nothing to do.
    """
    try:
        run_id = _present(tracker, sweep_id, config)
        if finished:
            tracker.mark_whole(run_id, finished.digest(config))
        tracker.prepare_for_readers()
    except Exception as error:
        return f"the report is not in MLflow: {one_line(repr(error), 200)}"
    return None


def _present(tracker: "Tracker", sweep_id: str, config: Config) -> str:
    contents = gather(tracker, sweep_id, config)
    run_id = contents.sweep.run_id
    all_lines = lines_along([result for result in contents.measured if result.input_len], INPUT_LEN)
    # MLflow cannot take a point back, and a resume may yet move it.
    curves = {} if contents.sweep.status == "killed" else _curves(all_lines[:MOST_CURVES])
    links = [f"**[Open the report]({tracker.page_of(run_id)}/artifacts/{REPORT_FILE}?{CLASSIC_UI})**"]
    if 1 < len(all_lines) <= MOST_CURVES_IN_A_CHART:
        links += [_chart_link(tracker, run_id, field, list(metrics)) for field, metrics in curves.items()]
    description = _description(contents, links, curves_left_out=len(all_lines) - MOST_CURVES)
    points = {name: curve for metrics in curves.values() for name, curve in metrics.items()}
    tracker.present(run_id, description, points, {REPORT_FILE: page(contents, config.cache_path).encode()})
    tracker.save_view(_view())
    return run_id


def _view() -> str:
    """The list of runs with the figures in it. By default it shows none."""
    metrics = fields_of(
        CellResult.input_len,
        CellResult.concurrency,
        CellResult.output_throughput,
        CellResult.mean_ttft_ms,
        CellResult.mean_tpot_ms,
        CellResult.attainment,
        CellResult.kv_capacity_tokens,
    )
    tags = ("status", "backends", "findings")
    columns = [*(f"metrics.`{field.name}`" for field in metrics), *(f"tags.`{tag}`" for tag in tags)]
    state = {"selectedColumns": columns}
    return json.dumps({"name": "Benchmark figures", "createdAt": 0, "state": json.dumps(state)})


def _chart_link(tracker: "Tracker", run_id: str, field: Field, metrics: list[str]) -> str:
    """A run's page gives each metric a chart and axes of its own. This page draws several in one."""
    return f"[{field.about.title}]({tracker.chart_of(run_id, metrics)})"


def _description(contents: Contents, links: list[str], curves_left_out: int) -> str:
    """The links come first, since MLflow fades out all but a few lines."""
    sentences = [*headline(contents), *limits(contents.measured)]
    lines = [" · ".join(links), "", as_markdown(" ".join(sentences)), ""]
    for answer in answers(contents.stored)[:MOST_LINES]:
        command = f" `{answer.command}`" if answer.command else ""
        lines.append(f"- {as_markdown(answer.text + command)}")
    said = troubles(contents.tried)[:MOST_LINES]
    findings = Counter(finding for result in contents.results for finding in result.findings)
    if findings:
        said.append("Findings: " + ", ".join(f"{name} ({count:,})" for name, count in findings.items()))
    if curves_left_out > 0:
        said.append(
            f"`by_input_len` leaves out {curves_left_out:,} curves; their cells' runs have the figures."
        )
    lines += [f"- {as_markdown(line)}" for line in said]

    # A list, since MLflow draws a table's columns with no space between them.
    if 0 < len(contents.measured) <= MOST_LISTED_CELLS:
        lines += ["", "Cells:", ""]
        lines += [
            f"- {escaped(contents.palette.name(result))}: {_figures(result)}" for result in contents.measured
        ]
    text = "\n".join(lines)
    return text if len(text) <= MAX_TAG_CHARS else text[:MAX_TAG_CHARS].rpartition("\n")[0]


def _figures(result: CellResult) -> str:
    fields = fields_with_a_value(speed_fields(result), [result])
    return "; ".join(
        f"{field.about.title} {as_text(field.of(result))} {field.about.unit}" for field in fields
    )


def _curves(lines: list[list[CellResult]]) -> Curves:
    """Each figure by input length. A name leaves out the version, so MLflow draws two sweeps in one chart."""
    results = [result for line in lines for result in line]
    versions = Counter({result.backend: result.backend_family for result in results}.values())
    axes = [MODEL, BACKEND, COMPRESSION_METHOD, *further_axes(results)]
    curves: Curves = defaultdict(dict)
    for line in lines:
        first = line[0]
        if versions[first.backend_family] == 1:
            first = replace(first, backend=first.backend_family)
        name = label(first, axes).replace("/", "_")
        for field in fields_with_a_value(speed_fields(first), line):
            points = {INPUT_LEN.of(result): field.of(result) for result in line if field.of(result)}
            curves[field][metric_name(f"by_input_len/{field.name}/{name}")] = points
    return curves
