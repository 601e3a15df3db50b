"""Rows as a table, JSON or CSV, on stdout."""

import csv
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from orchestrator.analysis.naming import further_axes, label, varying
from orchestrator.analysis.policy import LEAST_LAUNCHES
from orchestrator.plan.records import Plan
from orchestrator.redaction import Redactor
from orchestrator.results.fields import Row
from orchestrator.text import as_text, counted

if TYPE_CHECKING:
    from orchestrator.results.records import Stored

_AXES = {"model": "model", "backend": "backend", "input_len": "input\ntokens", "compression_method": "KV"}
_RESULTS = {
    "status": "status",
    "output_throughput": "output\ntokens/s",
    "mean_ttft_ms": "mean TTFT\nms",
    "p99_ttft_ms": "p99 TTFT\nms",
    "mean_tpot_ms": "mean TPOT\nms",
    "kv_capacity_tokens": "KV capacity\ntokens",
    "compression_rate": "rate",
    "compression_rate_observed": "rate\nobserved",
    "kv_usage_peak_pct": "KV peak\n%",
    "preemptions": "preemptions",
}
_ARITHMETIC = {
    "status": "status",
    "compression_rate": "rate",
    "kv_bytes_per_token": "KV\nbytes/token",
    "kv_capacity_planned_tokens": "capacity\ntokens",
    "batch": "batch",
    "max_fitting_input_len": "fits up to\ninput tokens",
}
_OPTIONAL = {
    "retrieval_accuracy": "recall\nshare",
    "greedy_agreement": "agreement\nshare",
    "request_goodput": "goodput\nrequests/s",
    "max_rate": "max rate\nrequests/s",
}


def print_json(rows: Sequence[Row]) -> None:
    print(msgspec.json.format(msgspec.json.encode(rows)).decode())


def print_csv(rows: Sequence[Row]) -> None:
    writer = csv.DictWriter(sys.stdout, list(rows[0]) if rows else [])
    writer.writeheader()
    writer.writerows({name: _spreadsheet_cell(value) for name, value in row.items()} for row in rows)


def print_results(stored: "Stored") -> None:
    rows = stored.cells
    shown = [row | {"kv_usage_peak_pct": row["kv_usage_peak"] and 100 * row["kv_usage_peak"]} for row in rows]
    hardware = sorted({row["hardware"] for row in rows if row["hardware"]})
    for row in shown:
        row |= {name: f"{as_text(row[name])}*" for name in row["thin_percentiles"]}
    optional = {
        name: heading for name, heading in _OPTIONAL.items() if any(row[name] is not None for row in rows)
    }
    print_table(
        _axes(rows) | _RESULTS | optional | ({"hardware": "hardware"} if len(hardware) > 1 else {}), shown
    )
    _print_reasons(rows)
    if any(set(row["thin_percentiles"]) & _RESULTS.keys() for row in rows):
        print("* Rests on too few requests: a p99 needs 100.")
    if len(hardware) == 1:
        print(f"Hardware: {hardware[0]}")
    if any(row["dummy_weights"] for row in rows):
        print("Dummy weights: quality not measured")
    if stored.gpu_time:
        print(stored.gpu_time)
    _print_findings(rows)
    for sentence in stored.conclusions:
        print(f"\n{as_text(sentence)}")


def print_plan(plan: Plan, rows: Sequence[Row], redactor: Redactor) -> None:
    print_table(_axes(rows) | _ARITHMETIC, rows)
    _print_reasons(rows)
    launches = [
        {
            "launch": number,
            "engine": launch.name,
            "version": launch.setup.backend.version,
            "GPUs": launch.setup.gpus,
            "cells": len(launch.cells),
        }
        for number, launch in enumerate(plan.groups, 1)
    ]
    if launches:
        print()
        print_table({name: name for name in launches[0]}, redactor.data(launches))
    _print_findings(rows)
    if any(row["status"] == "planned" and row["kv_bytes_per_token"] is None for row in rows):
        print(
            "\nA KV size of - is unknown: the model's layout is not one we can count, or the server "
            "is not ours."
        )
    if any(row["kv_bytes_per_token"] and not row["batch"] for row in rows):
        print(
            "\nNo fit is given for recurrent layers, windows outside vLLM, shared prefixes or a prompt file."
        )
    if any(row["batch"] and row["kv_capacity_planned_tokens"] is None for row in rows):
        print("\nFor capacities, set kv_budget=8GiB or assume_gpu=h100.")
    if plan.config.assume_gpu and not (plan.config.kv_budget or plan.hardware.gpu_memory_bytes):
        print(f"\nCapacities are estimates for assume_gpu={as_text(plan.config.assume_gpu)}.")
    if any(row["batch"] and (row["rate"] or row["trace"]) for row in rows):
        print(
            "\nIn open loop, the batch is the most that could pile up. A server that keeps up runs far fewer."
        )
    skipped = sum(row["status"] == "skipped" for row in rows)
    print(f"\n{counted(len(rows), 'cell')} ({skipped} skipped) in {launch_count(plan)}")


def launch_count(plan: Plan) -> str:
    if plan.looks == 1:
        return counted(plan.least_launches, "launch")
    compared = {index for pair in plan.pairs for index in pair}
    repeated = sum(any(cell.index in compared for cell in group.cells) for group in plan.groups)
    least, most = (
        len(plan.groups) + repeated * (n - 1) for n in (LEAST_LAUNCHES, plan.config.compare.max_launches)
    )
    return f"{least} to {most} launches, until the comparison is decided"


def print_table(headings: dict[str, str], rows: Sequence[Row]) -> None:
    """Plain padding: rich takes seconds over a few thousand rows, and cuts figures to fit the screen."""
    columns = []
    for name, heading in headings.items():
        values = [row[name] for row in rows]
        title, _, unit = heading.partition("\n")
        texts = [title, unit, *map(as_text, values)]
        pad = str.ljust if any(isinstance(v, str) and not v.endswith("*") for v in values) else str.rjust
        width = max(map(len, texts))
        columns.append([pad(text, width) for text in texts])
    lines = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    print("\n".join(filter(None, lines)))


def _axes(rows: Sequence[Row]) -> dict[str, str]:
    keys = further_axes(rows)
    return _AXES | {
        name: name for name in [*varying(rows, ("trace", "prompts")), *keys] if name != "file_digest"
    }


def _print_reasons(rows: Sequence[Row]) -> None:
    cells = defaultdict(list)
    for row in rows:
        if said := row["reason"] or row["note"]:
            cells[row["status"], label(row, ("model", "backend", "compression_method")), said].append(row)
    for (status, launch, said), alike in cells.items():
        if len(alike) > 1:
            print(as_text(f"{status}: {launch}: {said} ({len(alike)} cells)"))
        else:
            print(as_text(f"{status}: {label(alike[0], _AXES)}: {said}"))


def _print_findings(rows: Sequence[Row]) -> None:
    found = [row for row in rows if row["findings"]]
    keys = list(_axes(rows)) if found else []
    lines = [
        f"{label(row, keys)}: {finding}: {text}"
        for row in found
        for finding, text in row["finding_details"].items()
    ]
    if lines:
        print("\nFindings:", *map(as_text, lines), sep="\n  ")


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    elif isinstance(value, dict):
        value = msgspec.json.encode(value).decode()
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
