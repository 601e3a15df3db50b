"""Finds the cells that cannot be measured, before any engine starts."""

import math
import re

from orchestrator.config import shape
from orchestrator.engines import engine_for
from orchestrator.plan.compression import Choice
from orchestrator.plan.quality import least_context_tokens
from orchestrator.records.config import Quality
from orchestrator.records.model import Shape
from orchestrator.records.plan import Cell, Load, Setup

BLOCK_TOKENS = 128  # the largest usual block of a KV cache; engines hold one back


def context_tokens_for(cell: Cell, quality: Quality) -> int:
    """Whole blocks: vLLM reports its capacity in whole contexts, so a part block would understate it."""
    setup = cell.setup
    needed = max(cell.load.most_tokens, least_context_tokens(quality, cell))
    needed += engine_for(setup.backend.kind).context_reserve_tokens
    limits = (math.ceil(needed / BLOCK_TOKENS) * BLOCK_TOKENS, _context_limit(setup), _cache_limit(setup))
    return min(limit for limit in limits if limit is not None)


def why_impossible(setup: Setup, choice: Choice, load: Load) -> str | None:
    engine, workload = engine_for(setup.backend.kind), load.workload
    needed = load.least_tokens + engine.context_reserve_tokens
    request = f"a request of {load.least_tokens} tokens, input and output,"
    if engine.context_reserve_tokens:
        request += f" with the {engine.context_reserve_tokens} that {setup.backend.kind} reserves,"
    advice = "; leave such requests out with workload.max_input_len" if load.items else ""
    limit = _context_limit(setup)
    if limit and needed > limit:
        return f"{request} is longer than the context of {limit} tokens{advice}"
    limit = _cache_limit(setup)
    if limit is not None and needed > limit:
        return f"{request} does not fit the {setup.kv_capacity_tokens} tokens that kv_budget holds{advice}"
    if setup.gpu_type and not setup.gpus:
        return "this backend takes no GPU, so gpu_type does not apply"
    if workload.slots and workload.requests and workload.slots > workload.requests:
        return f"concurrency {workload.concurrency} needs that many requests; a round has {workload.requests}"
    fields = choice.method and choice.method.request_fields(workload.input_len or load.least_tokens)
    if workload.prompts and fields:
        return f"{choice.name} needs each prompt's length in tokens, which a prompt file does not give"
    if workload.turns > 1 and fields:
        return f"{choice.name} needs each prompt's length in tokens, which a conversation does not give"
    if load.has_images and engine.installable and (engine.is_reference or not _sees(setup.model.config)):
        return f"{setup.model.name} takes no images on {setup.backend.kind}"
    obstacle = choice.method and choice.method.why_not_for(workload)
    if obstacle:
        return obstacle
    heads = shape.text_shape(setup.model.config).get("num_attention_heads")
    if engine.installable and heads and heads % setup.tensor_parallel:
        return f"{heads} attention heads do not divide over tensor parallelism {setup.tensor_parallel}"
    return engine.why_unsupported(setup)


def _sees(config: Shape) -> bool:
    return any(re.search("vision|visual|image|img|thinker", key) for key in config)


def _context_limit(setup: Setup) -> int | None:
    given_tokens = engine_for(setup.backend.kind).context_tokens(setup.backend)
    return given_tokens or shape.context_tokens(setup.model.config)


def _cache_limit(setup: Setup) -> int | None:
    if setup.kv_capacity_tokens is None or not setup.kv_budget_bytes:
        return None
    return (setup.kv_capacity_tokens // BLOCK_TOKENS - 1) * BLOCK_TOKENS
