"""Completes a sweep's results with all that needs more than one cell. To add a finding, list its function."""

from collections.abc import Sequence
from os.path import commonprefix
from statistics import fmean

from msgspec.structs import replace

from orchestrator.analysis import kv_findings, realism, round_findings, run_findings, turn_findings
from orchestrator.analysis.identity import lines_along, why_different
from orchestrator.analysis.pairing import uncompressed_among
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.subject import Subject, grows_capacity
from orchestrator.records.result import COMPRESSION_METHOD, INPUT_LEN, CellResult

FINDINGS = (
    kv_findings.weights_too_large,
    kv_findings.already_fp8,
    kv_findings.cache_grows,
    kv_findings.rates_collapse,
    kv_findings.not_kv_bound,
    turn_findings.history_evicted,
    turn_findings.more_history_kept,
    realism.unrealistic_acceptance,
    realism.unrealistic_routing,
    kv_findings.kv_bound,
    kv_findings.compression_not_applied,
    kv_findings.memory_not_freed,
    kv_findings.kernel_changed,
    run_findings.load_bound,
    run_findings.overloaded,
    run_findings.cold_start_stall,
    run_findings.gpu_idle_stall,
    run_findings.length_cliff,
    run_findings.profiler_on,
    run_findings.prefix_cache_hit,
    run_findings.client_bound,
    round_findings.round_stall,
    round_findings.drift,
    round_findings.connections_dropped,
    round_findings.stream_buffered,
    kv_findings.quality_drop,
)


def annotate(results: Sequence[CellResult], policy: Policy) -> list[CellResult]:
    """Copies with their observed rates, agreement and findings."""
    neighbours = _neighbours_in_length(results)
    annotated = {}
    for methods in lines_along(results, COMPRESSION_METHOD):
        uncompressed = uncompressed_among(methods)
        for result in methods:
            is_alike = uncompressed and not why_different(uncompressed, result, along=COMPRESSION_METHOD)
            shorter, longer = neighbours.get(id(result), (None, None))
            subject = Subject(
                result=_related_to(uncompressed, result) if uncompressed and is_alike else result,
                baseline=uncompressed if is_alike and result is not uncompressed else None,
                methods=methods,
                shorter=shorter,
                longer=longer,
                policy=policy,
            )
            annotated[id(result)] = _with_findings(subject)
    return [annotated[id(result)] for result in results]


def _with_findings(subject: Subject) -> CellResult:
    details = {}
    for finding in FINDINGS:
        found = finding(subject)
        if found:
            evidence, advice = found
            details[finding.__name__] = f"{evidence}. Try: {advice}."
    return replace(subject.result, findings=list(details), finding_details=details)


def _neighbours_in_length(
    results: Sequence[CellResult],
) -> dict[int, tuple[CellResult | None, CellResult | None]]:
    """By the `id` of a result: the next shorter and the next longer one."""
    timed = [result for result in results if result.mean_ttft_ms and result.input_len]
    neighbours = {}
    for line in lines_along(timed, INPUT_LEN):
        line.sort(key=INPUT_LEN.of)
        padded = [None, *line, None]
        for shorter, result, longer in zip(padded, line, padded[2:], strict=False):
            neighbours[id(result)] = shorter, longer
    return neighbours


def _related_to(uncompressed: CellResult, result: CellResult) -> CellResult:
    rate = agreement = None
    if result.kv_prompt_bytes and uncompressed.kv_prompt_bytes:
        rate = uncompressed.kv_prompt_bytes / result.kv_prompt_bytes
    elif result.kv_capacity_tokens and uncompressed.kv_capacity_tokens and grows_capacity(result):
        rate = result.kv_capacity_tokens / uncompressed.kv_capacity_tokens
    are_same_items = bool(result.recall_marks) == bool(uncompressed.recall_marks)
    if result is not uncompressed and result.probe_answers and uncompressed.probe_answers and are_same_items:
        agreement = fmean(map(_shared_start, result.probe_answers, uncompressed.probe_answers))
    return replace(result, compression_rate_observed=rate, greedy_agreement=agreement)


def _shared_start(answer: str, other: str) -> float:
    """The share of an answer that comes before the first difference."""
    if answer == other:
        return 1.0
    return len(commonprefix([answer, other])) / max(len(answer), len(other))  # noqa: RUF071
