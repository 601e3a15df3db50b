"""Makes a sweep's parent run worth opening: its description, its curves and its report."""

import json
from collections import Counter
from typing import TYPE_CHECKING

from orchestrator.analysis.grouping import lines_along
from orchestrator.analysis.naming import further_axes, label, short_names
from orchestrator.analysis.pairing import backend_family
from orchestrator.config.schema import Config
from orchestrator.errors import one_line
from orchestrator.report.contents import Contents, gather
from orchestrator.report.page import page
from orchestrator.report.summary import headline, troubles
from orchestrator.results.fields import speed_fields, title_of
from orchestrator.results.run_format import MAX_TAG_CHARS, metric_name
from orchestrator.results.store import CLASSIC_UI
from orchestrator.text import as_text, escaped

if TYPE_CHECKING:
    from orchestrator.results.tracking import Tracker

REPORT_FILE = "report.html"
MOST_LINES, MOST_CURVES, MOST_TABLE_ROWS = 6, 16, 24


def present(tracker: "Tracker", sweep_id: str, config: Config) -> str | None:
    """Returns what went wrong, if anything did. The results are stored by now, so that must end nothing."""
    try:
        _present(tracker, sweep_id, config)
    except Exception as error:
        return f"the report is not in MLflow: {one_line(repr(error), 200)}"
    return None


def _present(tracker: "Tracker", sweep_id: str, config: Config) -> None:
    contents = gather(tracker, sweep_id, config)
    run_id = contents.sweep["run_id"]
    description = _description(contents, f"{tracker.page_of(run_id)}/artifacts/{REPORT_FILE}?{CLASSIC_UI}")
    # MLflow cannot take a point back, and a resume may yet move it.
    curves = {} if contents.sweep["status"] == "killed" else _curves(contents)
    tracker.present(run_id, description, curves, {REPORT_FILE: page(contents).encode()})
    tracker.save_view(_view())


def _view() -> str:
    """The list of runs with the figures in it. By default it shows none."""
    metrics = ("input_len", "output_throughput", "mean_ttft_ms", "mean_tpot_ms", "kv_capacity_tokens")
    columns = [*(f"metrics.`{name}`" for name in metrics), "tags.`backends`", "tags.`findings`"]
    state = {"selectedColumns": columns}
    return json.dumps({"name": "Benchmark figures", "createdAt": 0, "state": json.dumps(state)})


def _description(contents: Contents, report_link: str) -> str:
    findings = Counter(finding for row in contents.rows for finding in row["findings"])
    said = [*contents.stored.conclusions[:MOST_LINES], *troubles(contents.rows)[:MOST_LINES]]
    said += ["Findings: " + ", ".join(f"{name} ({count:,})" for name, count in findings.items())] * bool(
        findings
    )
    lines = [f"**{escaped(' '.join(headline(contents)))}** [Open the report]({report_link})", ""]
    lines += [f"- {escaped(line)}" for line in said]
    if 0 < len(rows := contents.measured) <= MOST_TABLE_ROWS:
        fields = list(dict.fromkeys(field for row in rows for field in speed_fields(row)))
        lines += ["", f"| Cell | {' | '.join(map(title_of, fields))} |", "|---" * (1 + len(fields)) + "|"]
        for name, row in zip(short_names(rows, contents.rows), rows, strict=True):
            lines.append(f"| {escaped(name)} | {' | '.join(as_text(row[field]) for field in fields)} |")
    text = "\n".join(lines)
    return text if len(text) <= MAX_TAG_CHARS else text[:MAX_TAG_CHARS].rpartition("\n")[0]


def _curves(contents: Contents) -> dict[str, dict[int, float]]:
    """Each figure by input length. A name leaves out the version, so MLflow draws two sweeps in one chart."""
    rows = [row for row in contents.measured if row["input_len"]]
    versions = Counter(family for family, _ in {(backend_family(row), row["backend"]) for row in rows})
    keys, curves = ["model", "backend", "compression_method", *further_axes(rows)], {}
    for line in lines_along(rows, "input_len")[:MOST_CURVES]:
        family = backend_family(line[0])
        name = label(line[0] | ({"backend": family} if versions[family] == 1 else {}), keys).replace("/", "_")
        for metric in speed_fields(line[0]):
            points = {row["input_len"]: row[metric] for row in line if row[metric]}
            curves[metric_name(f"by_input_len/{metric}/{name}")] = points
    return curves
