"""Completes a sweep's rows with all that needs more than one cell. To add a finding, list its function."""

from os.path import commonprefix
from statistics import fmean

from orchestrator.analysis import kv_findings, run_findings
from orchestrator.analysis.grouping import lines_along
from orchestrator.analysis.subject import Subject, grows_capacity
from orchestrator.results.fields import Row

FINDINGS = (
    kv_findings.weights_too_large,
    kv_findings.cache_grows,
    kv_findings.rates_collapse,
    kv_findings.not_kv_bound,
    kv_findings.kv_bound,
    kv_findings.compression_not_applied,
    kv_findings.kernel_changed,
    run_findings.load_bound,
    run_findings.overloaded,
    run_findings.cold_start_stall,
    run_findings.gpu_idle_stall,
    run_findings.length_cliff,
    run_findings.profiler_on,
    run_findings.prefix_cache_hit,
    run_findings.client_bound,
    kv_findings.quality_drop,
)


def annotate(rows: list[Row]) -> list[Row]:
    """Fills in the rows' observed rates, agreement and findings, and returns them."""
    neighbours: dict[int, tuple[Row | None, Row | None]] = {}
    for line in lines_along((row for row in rows if row["mean_ttft_ms"] and row["input_len"]), "input_len"):
        line.sort(key=lambda row: row["input_len"])
        padded = [None, *line, None]
        neighbours |= {id(row): (padded[position], padded[position + 2]) for position, row in enumerate(line)}
    for methods in lines_along(rows, "compression_method"):
        plain = baseline_of(methods)
        for row in methods:
            baseline = plain if plain and row is not plain and _same_hardware(row, plain) else None
            _relate(row, plain if row is plain else baseline)
            subject = Subject(row, baseline, methods, *neighbours.get(id(row), (None, None)))
            row["findings"], row["finding_details"] = [], {}
            for finding in FINDINGS:
                if found := finding(subject):
                    row["findings"].append(finding.__name__)
                    row["finding_details"][finding.__name__] = f"{found[0]}. Try: {found[1]}."
    return rows


def baseline_of(methods: list[Row]) -> Row | None:
    return next((row for row in methods if row["compression_method"] == "none"), None)


def _same_hardware(row: Row, other: Row) -> bool:
    return not (row["hardware"] and other["hardware"]) or row["hardware"] == other["hardware"]


def _relate(row: Row, baseline: Row | None) -> None:
    if not baseline:
        return
    if row["kv_capacity_tokens"] and baseline["kv_capacity_tokens"] and grows_capacity(row):
        row["compression_rate_observed"] = row["kv_capacity_tokens"] / baseline["kv_capacity_tokens"]
    if row is not baseline and row["probe_answers"] and baseline["probe_answers"]:
        row["greedy_agreement"] = agreement(row["probe_answers"], baseline["probe_answers"])


def agreement(answers: list[str], others: list[str]) -> float:
    """The mean share of an answer that comes before the first difference."""
    pairs = zip(answers, others, strict=False)
    return fmean(1.0 if a == b else len(commonprefix([a, b])) / max(len(a), len(b)) for a, b in pairs)  # noqa: RUF071
