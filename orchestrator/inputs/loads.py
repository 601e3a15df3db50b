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
from orchestrator.inputs.images import image_size, most_image_tokens, sides_of
from orchestrator.inputs.load_checks import refuse_contradictions, refuse_too_large, refuse_too_long
from orchestrator.inputs.prompt_files import MOST_BYTES_PER_TOKEN, read_prompts
from orchestrator.inputs.traces import read_trace
from orchestrator.records.config import Config, Workload, length_range
from orchestrator.records.plan import DEFAULT_REQUESTS, Item, Load

DEFAULT_INPUT_LEN, DEFAULT_OUTPUT_LEN = 1024, 256
TEMPLATE_TOKENS = 128  # room for a chat template around the user's own text

TURN_TEMPLATE_TOKENS = 32  # what it adds for each later turn
REPLY_GROWTH = 3  # a reply comes back as text, which can take more tokens than were generated
DEFAULT_IMAGE_SIZE = 512


def expand_loads(config: Config, axes: dict[str, list[Any]]) -> list[tuple[dict[str, Any], Load]]:
    """Each point on the workload's axes, with its load."""
    base = msgspec.to_builtins(config.workload)
    read = cache(_read)  # many points share one file
    loads = {}
    for values in product(*axes.values()):
        workload = checked(base | dict(zip(axes, values, strict=True)), Workload, "grid.")
        refuse_contradictions(workload)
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
            if "completions" in axes.get("api", ()):
                raise UsageError("images need the chat API; take `completions` out of grid.api")
            load = replace(load, workload=replace(load.workload, api="chat"))
        workload = load.workload
        if workload.slots and workload.requests and "concurrency" not in axes:
            load = replace(
                load, workload=replace(workload, concurrency=min(workload.slots, workload.requests))
            )
        # A single stream has no burst to leave out.
        is_steady = is_steady and load.workload.concurrency not in (None, 1)
        load = replace(load, workload=replace(load.workload, steady_state=is_steady))
        refuse_too_large(load)
        refuse_too_long(load, config.timeouts.cell_s)
        loads[repr((workload.input_len, point))] = point, load
    return list(loads.values())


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
    later_input_len = workload.later_input_len or input_len
    workload = replace(
        workload,
        input_len=input_len,
        output_len=output_len,
        requests=requests,
    )
    longest_reply = length_range(output_len, workload.output_range_ratio)[1]
    longest = length_range(input_len, workload.input_range_ratio)[1] + longest_reply
    longest += later_turns * (length_range(later_input_len, workload.input_range_ratio)[1] + longest_reply)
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
