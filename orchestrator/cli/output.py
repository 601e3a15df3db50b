"""A sweep's plan, or its results, as a table and the remarks under it."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.identity import BASIC_AXES, varying
from orchestrator.analysis.naming import further_axes, label
from orchestrator.records.field import Field
from orchestrator.records.result import (
    BACKEND,
    COMPRESSION_METHOD,
    MODEL,
    CellResult,
    field_of,
    fields_of,
    fields_with_a_value,
)
from orchestrator.records.sweep import SweepResults
from orchestrator.terminal import show
from orchestrator.terminal.tables import show_columns
from orchestrator.text import as_text

_STATUS, _HARDWARE, _KV_USAGE = fields_of(CellResult.status, CellResult.hardware, CellResult.kv_usage_peak)
_FILES = fields_of(CellResult.trace, CellResult.prompts)
_FILE_DIGEST = field_of(CellResult.file_digest)
_RESULTS = fields_of(
    CellResult.output_throughput,
    CellResult.mean_ttft_ms,
    CellResult.p99_ttft_ms,
    CellResult.mean_tpot_ms,
    CellResult.kv_capacity_tokens,
    CellResult.compression_rate,
    CellResult.compression_rate_observed,
    CellResult.kv_usage_peak,
    CellResult.preemptions,
)
_RESULTS_IF_MEASURED = fields_of(
    CellResult.retrieval_accuracy,
    CellResult.greedy_agreement,
    CellResult.request_goodput,
    CellResult.max_rate,
)
_ARITHMETIC = fields_of(
    CellResult.compression_rate,
    CellResult.kv_bytes_per_token,
    CellResult.kv_capacity_planned_tokens,
    CellResult.batch,
    CellResult.max_fitting_input_len,
)


def print_results(stored: SweepResults) -> None:
    results = stored.cells
    fields = [*_RESULTS, *fields_with_a_value(_RESULTS_IF_MEASURED, results)]
    hardware = sorted({result.hardware for result in results if result.hardware})
    if len(hardware) > 1:
        fields.append(_HARDWARE)
    _print_table(results, fields)
    names = {field.name for field in fields}
    if any(names.intersection(result.thin_percentiles) for result in results):
        show("* Rests on too few requests: a p99 needs 100.")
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
    _print_table(results, _ARITHMETIC)


def _print_table(results: Sequence[CellResult], fields: Sequence[Field]) -> None:
    columns = []  # two may have one heading, as the arrival rate and the compression rate do
    for axis in _axes(results):
        columns.append((axis.about.heading or axis.name, list(map(axis.of, results))))
    for field in (_STATUS, *fields):
        heading = field.about.heading or f"{field.about.title}\n{field.about.unit}"
        columns.append((heading, [_shown(field, result) for result in results]))
    show_columns(columns)
    _print_reasons(results)


def _shown(field: Field, result: CellResult) -> object:
    value = field.of(result)
    if field.name in result.thin_percentiles:
        return f"{as_text(value)}*"
    if field is _KV_USAGE and value:
        return 100 * value
    return value


def _axes(results: Sequence[CellResult]) -> list[Field]:
    """A file goes by its name."""
    further = [axis for axis in further_axes(results) if axis is not _FILE_DIGEST]
    return [*BASIC_AXES, *varying(results, _FILES), *further]


def _print_reasons(results: Sequence[CellResult]) -> None:
    cells = defaultdict(list)
    for result in results:
        said = result.reason or result.note
        if said:
            cells[result.status, label(result, (MODEL, BACKEND, COMPRESSION_METHOD)), said].append(result)
    for (status, launch, said), alike in cells.items():
        if len(alike) > 1:
            show(as_text(f"{status}: {launch}: {said} ({len(alike)} cells)"))
        else:
            show(as_text(f"{status}: {label(alike[0], BASIC_AXES)}: {said}"))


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
