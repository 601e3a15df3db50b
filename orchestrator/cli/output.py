"""A sweep's plan, or its results, as a table and the remarks under it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.analysis.identity import BASIC_AXES, varying
from orchestrator.analysis.naming import further_axes, label
from orchestrator.records.failure import Cause
from orchestrator.records.field import Field
from orchestrator.records.method import UNCOMPRESSED
from orchestrator.records.result import (
    MAX_USERS,
    CellResult,
    Status,
    field_of,
    fields_of,
    fields_with_a_value,
)
from orchestrator.records.sweep import SweepResults
from orchestrator.report.columns import LEADING_FIGURES, THIN_PERCENTILE_NOTE, telling_axes, telling_figures
from orchestrator.terminal import show
from orchestrator.terminal.tables import show_columns
from orchestrator.text import as_text, counted

_STATUS, _HARDWARE = fields_of(CellResult.status, CellResult.hardware)
_FILES = fields_of(CellResult.trace, CellResult.prompts)
_FILE_DIGEST = field_of(CellResult.file_digest)
_LATENCY = fields_of(CellResult.mean_ttft_ms, CellResult.p99_ttft_ms, CellResult.mean_tpot_ms)
_CACHE = fields_of(CellResult.kv_capacity_tokens, CellResult.kv_usage_peak, CellResult.preemptions)
_WITHOUT_A_CACHE = fields_of(CellResult.request_throughput, CellResult.mean_e2el_ms)
_COMPRESSION = fields_of(CellResult.compression_rate, CellResult.compression_rate_observed)
_QUALITY = fields_of(
    CellResult.retrieval_accuracy,
    CellResult.retrieval_accuracy_question_unknown,
    CellResult.recall_items,
    CellResult.probability_drift,
)
_HITS = fields_of(CellResult.prefix_cache_hit_ratio, CellResult.prefix_cache_hit_ratio_expected)
_OFFLOADED, _IMAGE_TOKENS = fields_of(CellResult.offloaded_cache_hit_ratio, CellResult.image_tokens)
_ACCEPTANCE = fields_of(CellResult.acceptance_rate, CellResult.acceptance_length)
_SHARES = fields_of(CellResult.kv_usage_peak, CellResult.attainment, CellResult.acceptance_rate)
_IN_PERCENT = (*_SHARES, *_HITS, _OFFLOADED)
_HEADINGS = {
    field_of(CellResult.attainment): "in limits\n%",
    field_of(CellResult.request_throughput): "served\nrequests/s",
    field_of(CellResult.mean_e2el_ms): "mean E2EL\nms",
}
_ARITHMETIC = fields_of(
    CellResult.compression_rate,
    CellResult.kv_bytes_per_token,
    CellResult.kv_capacity_planned_tokens,
    CellResult.batch,
    CellResult.max_fitting_input_len,
)


def print_results(stored: SweepResults) -> None:
    results = [result for result in stored.cells if result.cause is not Cause.NOT_TRIED]
    hardware = sorted({result.hardware for result in results if result.hardware})
    axes = _axes(results)
    if any(result.settings for result in results):  # their columns need the room
        common = [axis for axis in BASIC_AXES if not varying(results, [axis])]
        axes = [axis for axis in axes if axis not in common]
        show(as_text(label(results[0], common)))
    fields = []
    for is_reference in (False, True):  # they have few columns in common
        part = [result for result in results if result.is_reference == is_reference]
        if part:
            its_fields = [*_figures(part), *([_HARDWARE] if len(hardware) > 1 else [])]
            _print_table(part, axes, its_fields)
            fields += its_fields
    if len(results) < len(stored.cells):
        show(f"Left out: {counted(len(stored.cells) - len(results), 'cell')} that the search did not try.")
    names = {field.name for field in fields}
    if any(names.intersection(result.thin_percentiles) for result in results):
        show(THIN_PERCENTILE_NOTE)
    if stored.pairs and any((result.launches or 1) > 1 for result in results):
        show("A p99 here is of all launches together. A comparison takes the mean of each launch's own.")
    if len(hardware) == 1:
        show(f"Hardware: {hardware[0]}")
    if any(result.dummy_weights for result in results):
        show("Dummy weights: quality not measured")
    if stored.gpu_time:
        show(str(stored.gpu_time))
    print_findings(results)
    for sentence in stored.conclusions:
        show(f"\n{as_text(sentence)}")


def print_planned_cells(results: Sequence[CellResult]) -> None:
    _print_table(results, _axes(results), _ARITHMETIC)


def _figures(results: Sequence[CellResult]) -> list[Field]:
    is_compressed = any(result.compression_method not in (UNCOMPRESSED, None) for result in results)
    cache = fields_with_a_value(_CACHE, results) or _WITHOUT_A_CACHE
    compression = _COMPRESSION if is_compressed else ()
    hits = [*_HITS] if any(result.by_turn for result in results) else []
    if any(map(_OFFLOADED.of, results)):
        hits.append(_OFFLOADED)
    fields = [
        _IMAGE_TOKENS,
        *LEADING_FIGURES,
        *_LATENCY,
        *_ACCEPTANCE,
        *cache,
        *hits,
        *compression,
        *_QUALITY,
    ]
    return telling_figures(fields, results)


def _print_table(results: Sequence[CellResult], axes: Sequence[Field], fields: Sequence[Field]) -> None:
    by_remark = defaultdict(list)
    for result in results:
        if _remark(result):
            by_remark[result.status, _remark(result)].append(result)
    footnotes = {key: f"[{number}]" for number, key in enumerate(by_remark, 1)}

    # A list, since two may have one heading, as the arrival rate and the compression rate do.
    columns = [(axis.about.heading or as_text(axis.name), list(map(axis.of, results))) for axis in axes]
    columns.append((_STATUS.name, [_status(result, footnotes) for result in results]))
    for field in fields:
        heading = _HEADINGS.get(field) or field.about.heading or f"{field.about.title}\n{field.about.unit}"
        columns.append((heading, [_shown(field, result) for result in results]))
    show_columns(columns)

    all_axes = _axes(results)
    for (status, remark), alike in by_remark.items():
        differing = varying(alike, all_axes)
        common = label(alike[0], [axis for axis in all_axes if axis not in differing])
        count = f" ({len(alike)} cells)" if len(alike) > 1 else ""
        line = ": ".join(filter(None, [status, common, remark]))
        show(as_text(f"{footnotes[status, remark]} {line}{count}"))


def _remark(result: CellResult) -> str:
    return result.reason or result.note or ""


def _status(result: CellResult, footnotes: Mapping[tuple[Status, str], str]) -> str:
    words = [result.status, "best" if result.best else "", footnotes.get((result.status, _remark(result)))]
    return " ".join(filter(None, words))


def _shown(field: Field, result: CellResult) -> object:
    value = field.of(result)
    if field.name in result.thin_percentiles:
        return f"{as_text(value)}*"
    if field is MAX_USERS and value:
        return f"{value:.4g}"
    if field in _IN_PERCENT and value:
        return 100 * value
    return value


def _axes(results: Sequence[CellResult]) -> list[Field]:
    """A file goes by its name."""
    further = [axis for axis in further_axes(results) if axis is not _FILE_DIGEST]
    return telling_axes([*BASIC_AXES, *varying(results, _FILES), *further], results)


def print_findings(results: Sequence[CellResult]) -> None:
    found = [result for result in results if result.findings]
    if not found:
        return
    axes = _axes(results)
    lines = [
        f"{label(result, axes)}: {finding}: {text}"
        for result in found
        for finding, text in result.finding_details.items()
    ]
    show("\n  ".join(["\nFindings:", *map(as_text, lines)]))
