"""Makes a sweep's parent run worth opening: its description, its curves and its report."""

import json
from collections import Counter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from orchestrator.analysis.identity import lines_along
from orchestrator.analysis.naming import further_axes, label, short_names
from orchestrator.records.config import Config
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, INPUT_LEN, MODEL, CellResult, fields_of
from orchestrator.report.contents import Contents, gather
from orchestrator.report.page import page
from orchestrator.report.summary import headline, speed_fields, troubles
from orchestrator.store.location import CLASSIC_UI
from orchestrator.store.run_format import MAX_TAG_CHARS, metric_name
from orchestrator.text import escaped, markdown_table, one_line

if TYPE_CHECKING:
    from orchestrator.store.journal import Journal
    from orchestrator.store.tracking import Tracker

REPORT_FILE = "report.html"
MOST_LINES, MOST_CURVES, MOST_TABLE_ROWS = 6, 16, 24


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
    description = _description(contents, f"{tracker.page_of(run_id)}/artifacts/{REPORT_FILE}?{CLASSIC_UI}")
    # MLflow cannot take a point back, and a resume may yet move it.
    curves = {} if contents.sweep.status == "killed" else _curves(contents)
    tracker.present(run_id, description, curves, {REPORT_FILE: page(contents).encode()})
    tracker.save_view(_view())
    return run_id


def _view() -> str:
    """The list of runs with the figures in it. By default it shows none."""
    metrics = fields_of(
        CellResult.input_len,
        CellResult.output_throughput,
        CellResult.mean_ttft_ms,
        CellResult.mean_tpot_ms,
        CellResult.kv_capacity_tokens,
    )
    columns = [*(f"metrics.`{field.name}`" for field in metrics), "tags.`backends`", "tags.`findings`"]
    state = {"selectedColumns": columns}
    return json.dumps({"name": "Benchmark figures", "createdAt": 0, "state": json.dumps(state)})


def _description(contents: Contents, report_link: str) -> str:
    said = [*contents.stored.conclusions[:MOST_LINES], *troubles(contents.results)[:MOST_LINES]]
    findings = Counter(finding for result in contents.results for finding in result.findings)
    if findings:
        said.append("Findings: " + ", ".join(f"{name} ({count:,})" for name, count in findings.items()))
    lines = [f"**{escaped(' '.join(headline(contents)))}** [Open the report]({report_link})", ""]
    lines += [f"- {escaped(line)}" for line in said]

    results = contents.measured
    if 0 < len(results) <= MOST_TABLE_ROWS:
        fields = list(dict.fromkeys(field for result in results for field in speed_fields(result)))
        names = short_names(results, contents.results)
        rows = [
            [name, *(field.of(result) for field in fields)]
            for name, result in zip(names, results, strict=True)
        ]
        lines += ["", *markdown_table(["Cell", *(field.title for field in fields)], rows)]
    text = "\n".join(lines)
    return text if len(text) <= MAX_TAG_CHARS else text[:MAX_TAG_CHARS].rpartition("\n")[0]


def _curves(contents: Contents) -> dict[str, dict[int, float]]:
    """Each figure by input length. A name leaves out the version, so MLflow draws two sweeps in one chart."""
    results = [result for result in contents.measured if result.input_len]
    versions = Counter({result.backend: result.backend_family for result in results}.values())
    axes = [MODEL, BACKEND, COMPRESSION_METHOD, *further_axes(results)]
    curves = {}
    for line in lines_along(results, INPUT_LEN)[:MOST_CURVES]:
        first = line[0]
        if versions[first.backend_family] == 1:
            first = replace(first, backend=first.backend_family)
        name = label(first, axes).replace("/", "_")
        for field in speed_fields(first):
            points = {INPUT_LEN.of(result): field.of(result) for result in line if field.of(result)}
            curves[metric_name(f"by_input_len/{field.name}/{name}")] = points
    return curves
