"""Expands the workload's axes, fills in each workload's blanks, and reads its file."""

import hashlib
import math
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from orchestrator.config.check import checked
from orchestrator.errors import UsageError
from orchestrator.inputs.images import image_size, most_image_tokens, sides_of
from orchestrator.inputs.prompt_files import MOST_BYTES_PER_TOKEN, read_prompts
from orchestrator.inputs.traces import read_trace
from orchestrator.records.config import MAX_REQUESTS, Config, Workload, length_range
from orchestrator.records.plan import DEFAULT_REQUESTS, Item, Load

DEFAULT_INPUT_LEN, DEFAULT_OUTPUT_LEN = 1024, 256
MAX_ROUND_INPUT = 2**28  # tokens: a round is encoded before its clock starts, at about 6 bytes each
TEMPLATE_TOKENS = 128  # room for a chat template around the user's own text

TURN_TEMPLATE_TOKENS = 32  # what it adds for each later turn
REPLY_GROWTH = 3  # a reply comes back as text, which can take more tokens than were generated
DEFAULT_IMAGE_SIZE, MAX_ROUND_PIXELS = 512, 2**33

_SYNTHETIC = (
    "input_len",
    "later_input_len",
    "input_range_ratio",
    "output_range_ratio",
    "prefix_ratio",
    "images",
)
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
        workload = _without_idle_keys(workload)
        suits_waves = workload.requests is None and not workload.keep_prefixes
        is_steady = suits_waves if workload.steady_state == "auto" else workload.steady_state
        point = {axis: getattr(workload, axis) for axis in axes if axis != "input_len"}
        file = workload.trace or workload.prompts
        if file:
            path = Path(file).expanduser().absolute()
            selection = workload.requests, workload.max_input_len, workload.output_len, config.seed
            load = _from_file(workload, path, *read(path, bool(workload.trace), *selection, workload.turns))
        else:
            load = _synthetic(workload)
        if load.has_images or any(axes.get("images", ())):  # no other API takes them, and a grid has one API
            load = replace(load, workload=replace(load.workload, api="chat"))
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
                off = 0 if other.endswith(("ratio", "images")) else "null"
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
    if workload.turns > 1 and workload.trace:
        raise UsageError("a trace has its own arrivals, and so no turns; set workload.turns=1")
    ours = _OUR_BODY_FIELDS & workload.extra_body.keys()
    if ours:
        raise UsageError(f"workload.extra_body.{ours.pop()} is set by the orchestrator; remove it")


def _without_idle_keys(workload: Workload) -> Workload:
    """So that `turns` and `images` can be axes that begin with none."""
    if workload.turns == 1:
        workload = replace(workload, later_input_len=None, think_time_s=0.0)
    size = image_size(workload.image_size or DEFAULT_IMAGE_SIZE)
    return replace(workload, image_size=size if workload.images else None)


def _synthetic(workload: Workload) -> Load:
    input_len, output_len = workload.input_len or DEFAULT_INPUT_LEN, workload.output_len or DEFAULT_OUTPUT_LEN
    requests = workload.requests
    if not requests and workload.concurrency != "search":  # each trial has a number of its own
        requests = max(DEFAULT_REQUESTS, workload.slots or 0)
    later_turns = workload.turns - 1
    later_input_len = (workload.later_input_len or input_len) if later_turns else None
    workload = replace(
        workload,
        input_len=input_len,
        later_input_len=later_input_len,
        output_len=output_len,
        requests=requests,
    )
    longest_reply = length_range(output_len, workload.output_range_ratio)[1]
    longest = length_range(input_len, workload.input_range_ratio)[1] + longest_reply
    longest += later_turns * (
        length_range(later_input_len or 0, workload.input_range_ratio)[1] + longest_reply
    )
    spare = later_turns * _spare_tokens(longest_reply)
    if workload.images:
        spare += workload.images * most_image_tokens(*workload.image_sides)
    return Load(workload=workload, least_tokens=longest, most_tokens=longest + spare)


def _spare_tokens(reply_tokens: int) -> int:
    """What a reply may take in the next turn's prompt, beyond its own length."""
    return TURN_TEMPLATE_TOKENS + (REPLY_GROWTH - 1) * reply_tokens


def _read(
    path: Path,
    is_trace: bool,
    requests: int | None,
    max_input_len: int | None,
    output_len: int | None,
    seed: int,
    turns: int,
) -> tuple[tuple[Item, ...], str]:
    if is_trace:
        items = read_trace(path, requests, max_input_len)
    else:
        items = read_prompts(path, requests, max_input_len, output_len or DEFAULT_OUTPUT_LEN, seed, turns)
    if not items:
        shorter = f" of at most {max_input_len} tokens" if max_input_len else ""
        wanted = f"conversations of {turns} turns" if turns > 1 else "requests"
        raise UsageError(f"{path} has no {wanted}{shorter}")
    if output_len:
        items = [_with_output_len(item, output_len) for item in items]
    return tuple(items), hashlib.sha256(msgspec.json.encode(items)).hexdigest()[:16]


def _with_output_len(item: Item, output_len: int) -> Item:
    later = tuple(replace(turn, output_len=output_len) for turn in item.later_turns or ())
    return replace(item, output_len=output_len, later_turns=later or msgspec.UNSET)


def _from_file(workload: Workload, path: Path, items: tuple[Item, ...], digest: str) -> Load:
    workload = replace(workload, requests=len(items), **{"trace" if workload.trace else "prompts": str(path)})
    # Only the engine's tokenizer can count the user's text. A token is at least one byte.
    bytes_per_token, template = (1, 0) if workload.trace else (MOST_BYTES_PER_TOKEN, TEMPLATE_TOKENS)
    return Load(
        workload=workload,
        items=items,
        file_digest=digest,
        least_tokens=max(_tokens(item, bytes_per_token) for item in items),
        most_tokens=max(_tokens(item, 1) + template + _further_tokens(item) for item in items),
    )


def _tokens(item: Item, bytes_per_token: int) -> int:
    return sum(turn.input_size // bytes_per_token + turn.output_len for turn in item.turns)


def _further_tokens(item: Item) -> int:
    for_replies = sum(_spare_tokens(turn.output_len) for turn in item.turns[:-1])
    images = [image for turn in item.turns for image in turn.images or ()]
    return for_replies + sum(most_image_tokens(*sides_of(image)) for image in images)


def _refuse_oversized(load: Load, cell_s: float) -> None:
    workload = load.workload
    requests = workload.requests or 0
    input_size = sum(item.input_size for item in load.items) or requests * (workload.last_input_len or 0)
    input_size = input_size * load.prepared_requests // max(1, requests)
    if input_size > MAX_ROUND_INPUT:
        raise UsageError(
            f"a round has {input_size:,} input tokens, past the limit of {MAX_ROUND_INPUT:,}; "
            "lower workload.requests"
        )
    pixels = (
        load.prepared_requests * workload.images * math.prod(workload.image_sides) if workload.images else 0
    )
    if pixels > MAX_ROUND_PIXELS:
        raise UsageError(
            f"a round has {pixels:,} pixels, past the limit of {MAX_ROUND_PIXELS:,}; lower workload.requests"
        )
    if requests * workload.turns > MAX_REQUESTS:
        raise UsageError(f"a round has over {MAX_REQUESTS:,} turns; lower workload.requests")
    lasts_s = requests / workload.rate if isinstance(workload.rate, float) else 0.0
    if workload.trace:
        lasts_s = (load.items[-1].due_s or 0) / workload.trace_speed
    thinking_s = (
        (workload.turns - 1) * workload.think_time_s * math.ceil(requests / (workload.slots or requests or 1))
    )
    if 2 * thinking_s > cell_s:
        raise UsageError(
            f"a round would think for {thinking_s:,.0f} s, over half of timeouts.cell_s; "
            "lower workload.think_time_s"
        )
    if 2 * lasts_s > cell_s:
        faster = "trace_speed" if workload.trace else "rate"
        raise UsageError(
            f"a round would last {lasts_s:,.0f} s, over half of timeouts.cell_s; "
            f"lower workload.requests, or raise workload.{faster} or the timeout"
        )
