"""Reads the runs in one file of another tool. All are first put in the words of `vllm bench serve`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from orchestrator.inputs.record_files import JSON_SUFFIXES, FileRecord, json_records
from orchestrator.records.field import Number
from orchestrator.records.result import ACCEPTANCE_LENGTH, ACCEPTANCE_RATE, FIELDS, CellResult
from orchestrator.store import foreign_aiperf, foreign_guidellm
from orchestrator.store.foreign_printed import printed_records
from orchestrator.store.foreign_settings import settings_in
from orchestrator.store.foreign_units import unnamed_unit_ms

_NAMES = {
    "total_throughput": "total_token_throughput",
    "tokens_per_second": "total_token_throughput",
    "requests_per_second": "request_throughput",
    "output_token_throughput": "output_throughput",
    "num_requests": "completed",
    "successful_requests": "completed",
    "failed_requests": "failed",
    "total_generated_tokens": "total_output_tokens",
    "total_output": "total_output_tokens",
    "total_input": "total_input_tokens",
    "total_num_prompt_tokens": "total_input_tokens",
    "total_num_output_tokens": "total_output_tokens",
    "traffic_request_rate": "request_rate",
    "max_request_concurrency": "max_concurrency",
    "maximum_request_concurrency": "max_concurrency",
    "request_rate_configured": "request_rate",
    "burstiness_factor": "burstiness",
    "benchmark_duration_s": "duration",
    "spec_decode_acceptance_rate": "acceptance_rate_pct",
    "spec_decode_acceptance_length": "acceptance_length",
    "accept_length": "lifetime_acceptance_length",
}
_LABELS = ("label", "tag")
_DATASET = "dataset_name"  # it is kept, and tells setups apart too
# Our figures have the names that those tools use.
FIGURES = {
    name: field for name, field in FIELDS.items() if isinstance(field.about, Number) and not field.is_count
}
_READ = {*FIGURES, *_NAMES.values(), *_LABELS, "model_id", "model", "num_prompts", "time_limited", "caveat"}
_NO_NUMBER = ("none", "inf", "infinity", "nan", "not set", "trace")
LEAST_FIGURE, MOST_FIGURE = 1e-9, 1e15
_UNITS_MS = {"ms": 1, "s": 1000, "sec": 1000, "seconds": 1000}


class Run(Struct, frozen=True, kw_only=True):
    """One result, as it stands in its file. It has no backend yet."""

    result: CellResult
    file: Path
    label: str  # a name that it was given inside the file
    settings: dict[str, str]  # what the file says of the setup, beside the load
    unread: list[str]  # the names of the fields that the result has no place for


def read_runs(file: Path) -> tuple[list[Run], list[int]]:
    """Also the lines of the records that are no result."""
    runs, other_lines = [], []
    for record in _records(file):
        is_offline = "requests_per_second" in record.fields
        record.fields = _with_our_names(record.fields)
        if "request_throughput" not in record.fields and "output_throughput" not in record.fields:
            other_lines.append(record.line)
            continue
        unread = {name: value for name, value in record.fields.items() if not _is_read(name)}
        run = Run(
            result=_result(record, is_offline),
            file=file,
            label=_text(record.get(_LABELS)) or "",
            settings=settings_in(unread),
            unread=[name for name in unread if name != _DATASET],
        )
        runs.append(run)
    return runs, other_lines


def _records(file: Path) -> Iterator[FileRecord]:
    if file.suffix.lower() not in JSON_SUFFIXES:
        yield from printed_records(file, _is_a_printed_figure)
        return
    for record in json_records(file):
        if foreign_aiperf.is_report(record):
            yield foreign_aiperf.translated(record)
        elif foreign_guidellm.is_report(record):
            yield from foreign_guidellm.translated(record)
        else:
            yield record


def _our_name(name: str) -> str:
    return _NAMES.get(name, re.sub(r"^p50_", "median_", name.replace("e2e_latency", "e2el")))


def _with_our_names(fields: dict[str, Any]) -> dict[str, Any]:
    """A file may have both a median and a p50, one of them empty."""
    renamed: dict[str, Any] = {}
    for name, value in fields.items():
        if renamed.get(_our_name(name)) is None:
            renamed[_our_name(name)] = value
    return renamed


def _latency(name: str) -> tuple[str, str] | None:
    """Our name for a latency, and the unit in its own name, which may be empty."""
    stem, _, unit = name.rpartition("_")
    if unit in _UNITS_MS and f"{stem}_ms" in FIGURES:
        return f"{stem}_ms", unit
    return (f"{name}_ms", "") if f"{name}_ms" in FIGURES else None


def _is_read(name: str) -> bool:
    return name in _READ or _latency(name) is not None


def _is_a_printed_figure(name: str) -> bool:
    """A log has many other lines of the form `Model: x`."""
    ours = _our_name(name)
    return ours in _NAMES.values() or ours in FIGURES or _latency(ours) is not None


def _result(record: FileRecord, is_offline: bool) -> CellResult:
    completed = _number(record, "completed") or 0
    failed = _number(record, "failed") or max(0, (_number(record, "num_prompts") or 0) - completed)
    figures: dict[str, Any] = {name: _number(record, name) for name in record.fields if name in FIGURES}
    for side in ("input", "output"):
        mean = _quotient(_number(record, f"total_{side}_tokens"), completed)
        figures[f"mean_{side}_tokens"] = mean or figures.get(f"mean_{side}_tokens")
    latencies_ms, unit_note = _latencies_ms(record, figures)
    figures |= latencies_ms
    acceptance, acceptance_note = _acceptance(record)
    figures |= acceptance
    input_len = _rounded(figures["mean_input_tokens"])
    # Offline results give no lengths, but their two throughputs give input and output together.
    request_len = _quotient(figures.get("total_token_throughput"), figures.get("request_throughput"))
    # A run that ends after a time completes another number of requests at each repeat.
    requests = None if record.get(["time_limited"]) else int(completed + failed)
    rate = _number(record, "request_rate")
    server = record.fields.get("server_info")
    server = server if isinstance(server, dict) else {}
    return CellResult(
        **figures,
        model=_text(record.get(["model_id", "model"]) or server.get("model_path")),
        backend="",
        input_len=input_len,
        output_len=_rounded(figures["mean_output_tokens"]),
        request_len=None if input_len else _rounded(request_len),
        requests=requests or None,
        concurrency=int(_number(record, "max_concurrency") or 0) or None,
        rate=rate,
        burstiness=_burstiness(record) if rate else None,
        client="offline" if is_offline else "serving",
        completed=int(completed),
        failed=int(failed),
        backend_version=_text(server.get("version")),
        attention_backend=_text(server.get("attention_backend")),
        speculation="on" if any(acceptance.values()) or server.get("speculative_algorithm") else None,
        dataset=_dataset(record),
        note="; ".join(filter(None, [unit_note or _text(record.get(["caveat"])), acceptance_note])) or None,
    )


def _acceptance(record: FileRecord) -> tuple[dict[str, float | None], str | None]:
    """Its figures, and a note on what they cannot show."""
    rate = _quotient(_number(record, "acceptance_rate_pct"), 100) or _number(record, ACCEPTANCE_RATE.name)
    if rate and rate > 1:
        raise record.error("its acceptance rate is over 1; name a percentage acceptance_rate_pct")
    lifetime_length = _number(record, "lifetime_acceptance_length")
    length = _number(record, ACCEPTANCE_LENGTH.name) or lifetime_length
    notes = []
    if lifetime_length:
        notes.append("its acceptance length is the server's since it started, not this run's")
    if length and not _dataset(record):
        notes.append("it speculated on a dataset that it does not name; on a random one, no gain is real")
    return {ACCEPTANCE_RATE.name: rate, ACCEPTANCE_LENGTH.name: length}, "; ".join(notes) or None


def _dataset(record: FileRecord) -> str | None:
    arguments = record.fields.get("arguments")
    printed = arguments.get(_DATASET) if isinstance(arguments, dict) else None
    return _text(record.get([_DATASET]) or printed)


def _latencies_ms(record: FileRecord, figures: dict[str, Any]) -> tuple[dict[str, float], str | None]:
    """Those that the file does not give in ms, and a note if their unit had to be worked out."""
    converted, without_unit = {}, {}
    for name in record.fields:
        latency = _latency(name)
        if not latency or figures.get(latency[0]):
            continue
        our_name, unit = latency
        value = _number(record, name)
        if value and unit:
            converted[our_name] = value * _UNITS_MS[unit]
        elif value:
            without_unit[our_name] = value
    if not without_unit:
        return converted, None

    request_throughput = figures.get("request_throughput")
    duration_s = _number(record, "duration") or _quotient(_number(record, "completed"), request_throughput)
    is_paced = _number(record, "request_rate") or record.get(["request_rate"]) == "trace"
    unit_ms = unnamed_unit_ms(without_unit, duration_s, None if is_paced else request_throughput)
    if not unit_ms:
        name = next(iter(without_unit)).removesuffix("_ms")
        raise record.error(f"{name} may be in seconds or milliseconds; end each latency's name in _s or _ms")
    converted |= {name: value * unit_ms for name, value in without_unit.items()}
    unit = "milliseconds" if unit_ms == 1 else "seconds"
    return converted, f"its latencies name no unit, and fit the run only as {unit}"


def _burstiness(record: FileRecord) -> float | str | None:
    """None is Poisson, which is also what a tool that does not say means."""
    if str(record.get(["burstiness"])).lower() in ("inf", "infinity"):
        return "constant"
    shape = _number(record, "burstiness")
    return None if shape == 1 else shape


def _number(record: FileRecord, name: str) -> float | None:
    if str(record.get([name])).strip().lower() in _NO_NUMBER:
        return None
    value = record.number([name])
    if value < 0:
        raise record.error(f"{name} is negative")
    if value > MOST_FIGURE:
        raise record.error(f"{name} is too large to be a measurement")
    return value if value > LEAST_FIGURE else None  # these tools write 0 for what they did not measure


def _quotient(total: float | None, count: float | None) -> float | None:
    return total / count if total and count else None


def _rounded(length: float | None) -> int | None:
    return round(length or 0) or None


def _text(value: object) -> str | None:
    return str(value).strip() if value else None
