"""Reads a file that `vllm bench serve`, `vllm bench throughput` or bench_serving saved or printed."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.inputs.record_files import JSON_SUFFIXES, FileRecord, field_name, json_records, open_text
from orchestrator.records.field import Number
from orchestrator.records.result import FIELDS, CellResult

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
    "total_input_tokens": "total_input_tokens",
    "total_input": "total_input_tokens",
    "total_num_prompt_tokens": "total_input_tokens",
    "total_num_output_tokens": "total_output_tokens",
    "traffic_request_rate": "request_rate",
    "max_request_concurrency": "max_concurrency",
    "maximum_request_concurrency": "max_concurrency",
    "request_rate_configured": "request_rate",
}


_PRINTED_LINE = re.compile(r"([A-Za-z][\w -]*?)(?: \((ms|s|req/s|tok/s|RPS)\))?: +(\S.*?)\s*$")
_THROUGHPUT_LINE = re.compile(
    r"Throughput: ([\d.]+) requests/s, ([\d.]+) (?:total )?tokens/s(?:, ([\d.]+) output)?"
)


_LOG_PREFIX = re.compile(r"\x1b\[[\d;]*m|^(\S*\d\d:\d\d\S* +|[>\s]+)")
_NO_NUMBER = ("none", "inf", "infinity", "nan", "not set", "trace")
# Our figures have the names that those tools use.
FIGURES = {
    name: field for name, field in FIELDS.items() if isinstance(field.about, Number) and not field.is_count
}


def read_runs(file: Path, backend: str) -> list[CellResult]:
    """One result for each run, as it stands in the file."""
    records = json_records(file) if file.suffix.lower() in JSON_SUFFIXES else _printed(file)
    runs = []
    for record in records:
        is_offline = "requests_per_second" in record.fields
        record.fields = {_our_name(name): value for name, value in record.fields.items()}
        if "request_throughput" in record.fields or "output_throughput" in record.fields:
            runs.append(_run(record, backend, is_offline))
    return runs


def _our_name(name: str) -> str:
    return _NAMES.get(name, name.replace("e2e_latency", "e2el"))


def _printed(file: Path) -> Iterator[FileRecord]:
    """A result ends where one of its own lines comes again."""
    record = FileRecord(file, 1, {})
    with open_text(file) as lines:
        for number, line in enumerate(lines, 1):
            found = _fields_in(_LOG_PREFIX.sub("", line[:300]))
            has_result = any("throughput" in name for name in record.fields)
            if has_result and found.keys() & record.fields.keys():
                yield record
                record = FileRecord(file, number, {})
            record.fields |= found
    yield record


def _fields_in(line: str) -> dict[str, str]:
    offline = _THROUGHPUT_LINE.search(line)
    if offline:
        names = ("requests_per_second", "total_throughput", "output_throughput")
        return dict(zip(names, offline.groups(), strict=True))
    printed = _PRINTED_LINE.match(line)
    if not printed:
        return {}
    title, unit, value = printed.groups()
    name = field_name(title) + ("_ms" if unit == "ms" else "")
    return {name: value} if name in _NAMES or _our_name(name) in FIGURES else {}


def _run(record: FileRecord, backend: str, is_offline: bool) -> CellResult:
    figures: dict[str, Any] = {name: _number(record, name) for name in record.fields if name in FIGURES}
    completed = _number(record, "completed")
    failed = _number(record, "failed") or max(0, (_number(record, "num_prompts") or 0) - (completed or 0))
    input_len = _quotient(_number(record, "total_input_tokens"), completed)
    # Offline results give no lengths, but their two throughputs give input and output together.
    request_len = _quotient(figures.get("total_token_throughput"), figures.get("request_throughput"))
    server = record.fields.get("server_info")
    server = server if isinstance(server, dict) else {}
    return CellResult(
        **figures,
        model=_text(record.get(["model_id", "model"]) or server.get("model_path")),
        backend=backend,
        input_len=input_len,
        output_len=_quotient(_number(record, "total_output_tokens"), completed),
        request_len=None if input_len else request_len,
        requests=int((completed or 0) + failed) or None,
        concurrency=int(_number(record, "max_concurrency") or 0) or None,
        rate=_number(record, "request_rate"),
        client="offline" if is_offline else "serving",
        completed=int(completed or 0),
        failed=int(failed),
        backend_version=_text(server.get("version")),
        attention_backend=_text(server.get("attention_backend")),
    )


def _number(record: FileRecord, name: str) -> float | None:
    if str(record.get([name])).lower() in _NO_NUMBER:
        return None
    value = record.number([name])
    if value < 0:
        raise record.error(f"{name} is negative")
    return value or None  # these tools write 0 for what they did not measure


def _quotient(total: float | None, count: float | None) -> int | None:
    return round(total / count) if total and count else None


def _text(value: object) -> str | None:
    return str(value) if value else None
