"""Profiles one batch of a cell, and reduces the engine's trace to each kernel's share of the time."""

import gzip
import time
from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from orchestrator.load.schedule import schedule, warmup
from orchestrator.records.plan import Cell
from orchestrator.worker.bench import Bench, ProbeError, require_success
from orchestrator.worker.rate_search import FIRST_USERS

MAX_OUTPUT_LEN = 64  # a trace grows by megabytes with each step
KEPT_KERNELS, MAX_NAME_CHARS = 40, 120


class _Span(Struct, gc=False):
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0


class _Trace(Struct):
    spans: list[_Span] = msgspec.field(name="traceEvents")


def profile(bench: Bench, cell: Cell, trace_dir: Path) -> tuple[dict[str, float], list[bytes]]:
    """The shares, and the traces of the engine's processes, compressed."""
    deadline_s = time.monotonic() + bench.config.timeouts.cell_s
    prompter = bench.prompter(cell, deadline_s)
    load = cell.load.at_concurrency(FIRST_USERS) if cell.workload.concurrency == "search" else cell.load
    batch = warmup(load, schedule(load, bench.config.seed, None))[: cell.setup.max_sequences]
    items = [
        replace(item, output_len=min(item.output_len, MAX_OUTPUT_LEN), later_turns=UNSET) for item in batch
    ]

    def send(number: int) -> None:
        require_success(bench.send(prompter.requests(items, number), None, number, deadline_s).failures)

    try:
        send(0)
        bench.target.post("/start_profile", {"with_stack": False}, bench.config.timeouts.stall_s)
        send(1)
        bench.target.post("/stop_profile", {}, bench.config.timeouts.stall_s)
        spans, traces = [], []
        for path in sorted(trace_dir.rglob("*.trace.json*")):
            content = path.read_bytes()
            traces.append(content if path.suffix == ".gz" else gzip.compress(content, compresslevel=1))
            spans += msgspec.json.decode(gzip.decompress(traces[-1]), type=_Trace).spans
            path.unlink()
    except (OSError, EOFError, ValueError) as error:
        raise ProbeError(str(error)) from None
    shares = kernel_shares(spans)
    if not shares:
        raise ProbeError("the engine wrote no trace")
    return shares, traces


def kernel_shares(spans: list[_Span]) -> dict[str, float]:
    """Of GPU kernels, or where there are none, of CPU operators less the operators that they call."""
    time_us = _kernel_times_us(spans) or _operator_times_us(spans)
    total_us = sum(time_us.values())
    largest = sorted(time_us, key=time_us.__getitem__, reverse=True)[:KEPT_KERNELS]
    return {name: round(time_us[name] / total_us, 4) for name in largest} if total_us else {}


def _kernel_times_us(spans: list[_Span]) -> dict[str, float]:
    time_us: dict[str, float] = defaultdict(float)
    for span in spans:
        if span.cat == "kernel":
            time_us[span.name[:MAX_NAME_CHARS]] += span.dur
    return time_us


def _operator_times_us(spans: list[_Span]) -> dict[str, float]:
    time_us: dict[str, float] = defaultdict(float)
    callers: dict[object, list[_Span]] = defaultdict(list)
    operators = [span for span in spans if span.cat == "cpu_op"]
    for span in sorted(operators, key=lambda span: (span.ts, -span.dur)):
        stack = callers[span.pid, span.tid]
        while stack and stack[-1].ts + stack[-1].dur <= span.ts:
            stack.pop()
        if stack:
            time_us[stack[-1].name[:MAX_NAME_CHARS]] -= span.dur
        time_us[span.name[:MAX_NAME_CHARS]] += span.dur
        stack.append(span)
    return time_us
