"""Reads what `vllm bench serve`, `vllm bench throughput` and SGLang's bench_serving saved or printed."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from orchestrator.analysis.pairing import snapped
from orchestrator.analysis.statistics import RULES, round_errors_pct
from orchestrator.errors import UsageError
from orchestrator.plan.rows import JSON_SUFFIXES, field_name, json_rows, open_text
from orchestrator.plan.rows import Row as Record
from orchestrator.results.fields import MEASURES, Row, blank_row

SUFFIXES = (*JSON_SUFFIXES, ".txt", ".log", ".out")
# Copies of the results beside them, and a sweep's unmeasured first run.
_NOT_RESULTS = re.compile(r"^(summary|warmup)\.json$|\.pytorch\.json$")
# A folder named otherwise may hold another version or other settings.
_REPEAT_FOLDER = re.compile(r"(run|launch|rep|repeat|trial|try|attempt|seed)[-_= ]?\d+", re.IGNORECASE)
MOST_TOKENS_IN_AN_EVENT = 20  # on average; more than speculative decoding gives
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


def read_results(path: Path, backend: str | None = None) -> tuple[list[Row], list[str]]:
    """The cells of a file or a folder, and why any file was passed over. One file is one launch."""
    files = sorted(p for p in path.rglob("*") if p.suffix.lower() in SUFFIXES) if path.is_dir() else [path]
    runs, passed_over = [], []
    for file in files:
        records = [] if file != path and _NOT_RESULTS.search(file.name) else list(_records(file))
        if not records:
            passed_over.append(f"{file} has no benchmark result of its own")
        runs += [_run(record) | {"file": file} for record in records]
    if not runs:
        raise UsageError(
            f"{path} has no result of `vllm bench serve`, `vllm bench throughput` or bench_serving"
        )
    cells = defaultdict(list)
    for run in snapped(runs):
        cells[tuple(run[key] for key in _PARAMS)].append(run)
    for alike in cells.values():
        _refuse_to_average_variants([run["file"].parent for run in alike])
    backend = backend or (path.name if path.is_dir() else path.stem)
    return [_cell(alike, backend) for alike in cells.values()], passed_over


_PARAMS = ("model", "input_len", "output_len", "request_len", "requests", "concurrency", "rate", "client")


def _records(file: Path) -> Iterator[Record]:
    for record in json_rows(file) if file.suffix.lower() in JSON_SUFFIXES else _printed(file):
        record.fields = {
            _NAMES.get(name, name.replace("e2e_latency", "e2el")): value
            for name, value in record.fields.items()
        } | {"offline": "requests_per_second" in record.fields}
        if "request_throughput" in record.fields or "output_throughput" in record.fields:
            yield record


def _printed(file: Path) -> Iterator[Record]:
    """A result ends where one of its own lines comes again."""
    record = Record(file, 1, {})
    with open_text(file) as lines:
        for number, raw in enumerate(lines, 1):
            line, found = _LOG_PREFIX.sub("", raw[:300]), {}
            if offline := _THROUGHPUT_LINE.search(line):
                found = dict(
                    zip(
                        ("requests_per_second", "total_throughput", "output_throughput"),
                        offline.groups(),
                        strict=True,
                    )
                )
            elif printed := _PRINTED_LINE.match(line):
                name = field_name(printed[1]) + ("_ms" if printed[2] == "ms" else "")
                found = (
                    {name: printed[3]}
                    if name in _NAMES or name.replace("e2e_latency", "e2el") in MEASURES
                    else {}
                )
            has_result = any("throughput" in name for name in record.fields)
            if has_result and found.keys() & record.fields.keys():
                yield record
                record = Record(file, number, {})
            record.fields |= found
    yield record


def _run(record: Record) -> dict[str, Any]:
    def number(name: str) -> float | None:
        if str(record.get([name])).lower() in ("none", "inf", "infinity", "nan", "not set", "trace"):
            return None
        if (value := record.number([name])) < 0:
            raise record.error(f"{name} is negative")
        return value or None  # these tools write 0 for what they did not measure

    completed, server = number("completed"), record.fields.get("server_info")
    server = server if isinstance(server, dict) else {}
    failed = number("failed") or max(0, (number("num_prompts") or 0) - (completed or 0))
    lengths = {f"{side}_len": number(f"total_{side}_tokens") for side in ("input", "output")}
    tokens, requests = number("total_token_throughput"), number("request_throughput")
    concurrency = number("max_concurrency")
    return {
        "model": str(record.get(["model_id", "model"]) or server.get("model_path") or "") or None,
        **{
            name: round(total / completed) if total and completed else None for name, total in lengths.items()
        },
        # Offline results give no lengths, but their two throughputs give input and output together.
        "request_len": round(tokens / requests) if tokens and requests and not lengths["input_len"] else None,
        "requests": int((completed or 0) + failed) or None,
        "concurrency": concurrency and int(concurrency),
        "rate": number("request_rate"),
        "client": "offline" if record.fields["offline"] else "serving",
        "completed": completed,
        "failed": failed,
        "backend_version": server.get("version"),
        "attention_backend": server.get("attention_backend"),
        "figures": {name: value for name in MEASURES if name in record.fields and (value := number(name))},
    }


def _refuse_to_average_variants(folders: list[Path]) -> None:
    variants = {tuple(part for part in f.parts if not _REPEAT_FOLDER.fullmatch(part)): f for f in folders}
    if len(variants) > 1:
        first, second, *_ = variants.values()
        raise UsageError(
            f"{first} and {second} ran the same load, and would be averaged; name each of them "
            "instead, or if they are repeats, call them run1 and run2"
        )


def _cell(runs: list[dict[str, Any]], backend: str) -> Row:
    first = runs[0]
    params = {
        "model": first["model"],
        "backend": backend,
        "input_len": first["input_len"],
        "compression": None,
    }
    row = blank_row(params | {key: first[key] for key in _PARAMS} | {"dummy_weights": None})
    by_file = defaultdict(list)
    for run in runs:
        by_file[run["file"]].append(run["figures"])
    failed = int(sum(run["failed"] for run in runs))
    row["backend_version"] = first["backend_version"] or backend.partition("@")[2] or None
    row["attention_backend"] = first["attention_backend"]
    row |= {"status": "ok", "rounds": len(runs), "launches": len(by_file), "failed": failed}
    row["completed"] = int(math.fsum(run["completed"] or 0 for run in runs)) or None
    if failed or not all(run["figures"] for run in runs):
        return row | {
            "status": "invalid",
            "reason": f"the imported runs have {failed} failed requests, or no figures",
        }
    if len(by_file) == 1:
        row["round_error_pct"] = round_errors_pct(by_file[first["file"]])
    names = [name for name in first["figures"] if all(name in run["figures"] for run in runs)]
    if (
        "mean_tpot_ms" in names
        and first["figures"].get("mean_itl_ms", 0)
        > MOST_TOKENS_IN_AN_EVENT * first["figures"]["mean_tpot_ms"]
    ):
        names = [name for name in names if "_itl_" not in name]
        row["note"] = (
            f"its ITL is left out: at over {MOST_TOKENS_IN_AN_EVENT} times its TPOT, it cannot be right"
        )
    launches = {
        name: [fmean(figures[name] for figures in rounds) for rounds in by_file.values()] for name in names
    }
    return (
        row
        | {name: fmean(values) for name, values in launches.items()}
        | {"per_launch": {n: v for n, v in launches.items() if n in RULES}}
    )
