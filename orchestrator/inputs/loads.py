"""Expands the workload's axes, fills in each workload's blanks, and reads its file."""

import hashlib
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from orchestrator.config.check import checked
from orchestrator.errors import UsageError
from orchestrator.inputs.prompt_files import MOST_BYTES_PER_TOKEN, read_prompts
from orchestrator.inputs.traces import read_trace
from orchestrator.records.config import Config, Workload, length_range
from orchestrator.records.plan import DEFAULT_REQUESTS, Item, Load

DEFAULT_INPUT_LEN, DEFAULT_OUTPUT_LEN = 1024, 256
MAX_ROUND_INPUT = 2**28  # tokens: a round is encoded before its clock starts, at about 6 bytes each
TEMPLATE_TOKENS = 128  # room for a chat template around the user's own text

_SYNTHETIC = ("input_len", "input_range_ratio", "output_range_ratio", "prefix_ratio")
_EXCLUDES = {
    "trace": ("concurrency", "rate", "prompts", *_SYNTHETIC),
    "prompts": _SYNTHETIC,
    "rate": ("concurrency",),  # a cap would hide the time that requests wait for a slot
}
_OUR_BODY_FIELDS = {
    "model",
    "prompt",
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "stream",
    "n",
    "echo",
}


def expand_loads(config: Config, axes: dict[str, list[Any]]) -> list[tuple[dict[str, Any], Load]]:
    """Each point on the workload's axes, with its load."""
    base = msgspec.to_builtins(config.workload)
    read = cache(_read)  # many points share one file
    loads = {}
    for values in product(*axes.values()):
        workload = checked(base | dict(zip(axes, values, strict=True)), Workload, "grid.")
        _refuse_contradictions(workload)
        suits_waves = workload.requests is None and not workload.keep_prefixes
        is_steady = suits_waves if workload.steady_state == "auto" else workload.steady_state
        point = {axis: getattr(workload, axis) for axis in axes if axis != "input_len"}
        file = workload.trace or workload.prompts
        if file:
            path = Path(file).expanduser().absolute()
            selection = workload.requests, workload.max_input_len, workload.output_len, config.seed
            load = _from_file(workload, path, *read(path, bool(workload.trace), *selection))
        else:
            load = _synthetic(workload)
        workload = load.workload
        if workload.slots and workload.requests and "concurrency" not in axes:
            load = replace(
                load, workload=replace(workload, concurrency=min(workload.slots, workload.requests))
            )
        # A single stream has no burst to leave out.
        is_steady = is_steady and load.workload.concurrency not in (None, 1)
        load = replace(load, workload=replace(load.workload, steady_state=is_steady))
        _refuse_oversized(load, config.timeouts.cell_s)
        loads[repr((workload.input_len, point))] = point, load
    return list(loads.values())


def _refuse_contradictions(workload: Workload) -> None:
    for field, excluded in _EXCLUDES.items():
        for other in excluded:
            if getattr(workload, field) and getattr(workload, other):
                off = 0 if other.endswith("ratio") else "null"
                raise UsageError(
                    f"a workload takes {field} or {other}, not both; set workload.{other}={off}, "
                    f"or grid.{other}=null if it is an axis"
                )
    if workload.is_search and not workload.limits_ms:
        raise UsageError("a search needs a limit: workload.max_ttft_ms, max_tpot_ms or max_e2el_ms")
    if workload.max_input_len and not (workload.trace or workload.prompts):
        raise UsageError("workload.max_input_len selects from a trace or a prompt file; use input_len")
    if workload.steady_state is True and not workload.concurrency:
        raise UsageError("workload.steady_state is for a closed loop; give workload.concurrency too")
    if workload.steady_state is True and workload.keep_prefixes:
        raise UsageError(
            "workload.steady_state adds requests, which changes what keep_prefixes shares; set it to false"
        )
    if workload.keep_prefixes and not workload.prompts:
        raise UsageError("workload.keep_prefixes is for a prompt file; use prefix_ratio")
    ours = _OUR_BODY_FIELDS & workload.extra_body.keys()
    if ours:
        raise UsageError(f"workload.extra_body.{ours.pop()} is set by the orchestrator; remove it")


def _synthetic(workload: Workload) -> Load:
    input_len, output_len = workload.input_len or DEFAULT_INPUT_LEN, workload.output_len or DEFAULT_OUTPUT_LEN
    requests = workload.requests
    if not requests and workload.concurrency != "search":  # each trial has a number of its own
        requests = max(DEFAULT_REQUESTS, workload.slots or 0)
    longest = length_range(input_len, workload.input_range_ratio)[1]
    longest += length_range(output_len, workload.output_range_ratio)[1]
    workload = replace(workload, input_len=input_len, output_len=output_len, requests=requests)
    return Load(workload=workload, least_tokens=longest, most_tokens=longest)


def _read(
    path: Path,
    is_trace: bool,
    requests: int | None,
    max_input_len: int | None,
    output_len: int | None,
    seed: int,
) -> tuple[tuple[Item, ...], str]:
    if is_trace:
        items = read_trace(path, requests, max_input_len)
    else:
        items = read_prompts(path, requests, max_input_len, DEFAULT_OUTPUT_LEN, seed)
    if not items:
        shorter = f" of at most {max_input_len} tokens" if max_input_len else ""
        raise UsageError(f"{path} has no requests{shorter}")
    if output_len:
        items = [replace(item, output_len=output_len) for item in items]
    return tuple(items), hashlib.sha256(msgspec.json.encode(items)).hexdigest()[:16]


def _from_file(workload: Workload, path: Path, items: tuple[Item, ...], digest: str) -> Load:
    workload = replace(workload, requests=len(items), **{"trace" if workload.trace else "prompts": str(path)})
    # Only the engine's tokenizer can count the user's text. A token is at least one byte.
    bytes_per_token, template = (1, 0) if workload.trace else (MOST_BYTES_PER_TOKEN, TEMPLATE_TOKENS)
    return Load(
        workload=workload,
        items=items,
        file_digest=digest,
        least_tokens=max(item.input_size // bytes_per_token + item.output_len for item in items),
        most_tokens=max(item.input_size + template + item.output_len for item in items),
    )


def _refuse_oversized(load: Load, cell_s: float) -> None:
    workload = load.workload
    requests = workload.requests or 0
    input_size = sum(item.input_size for item in load.items) or requests * (workload.input_len or 0)
    input_size = input_size * load.prepared_requests // max(1, requests)
    if input_size > MAX_ROUND_INPUT:
        raise UsageError(
            f"a round has {input_size:,} input tokens, past the limit of {MAX_ROUND_INPUT:,}; "
            "lower workload.requests"
        )
    lasts_s = requests / workload.rate if isinstance(workload.rate, float) else 0.0
    if workload.trace:
        lasts_s = (load.items[-1].due_s or 0) / workload.trace_speed
    if 2 * lasts_s > cell_s:
        faster = "trace_speed" if workload.trace else "rate"
        raise UsageError(
            f"a round would last {lasts_s:,.0f} s, over half of timeouts.cell_s; "
            f"lower workload.requests, or raise workload.{faster} or the timeout"
        )
