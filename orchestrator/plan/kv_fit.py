"""The arithmetic of a cell: how much a method saves, and whether the running batch fits the cache."""

from bisect import bisect_right
from statistics import fmean

from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.plan.kv_layout import kv_layout
from orchestrator.records.config import MAX_INPUT_LEN
from orchestrator.records.method import UNCOMPRESSED, Method
from orchestrator.records.plan import Load, Setup
from orchestrator.records.result import KvFit


def kv_fit(setup: Setup, plain: Setup, method: Method | None, load: Load) -> KvFit:
    """`plain` is the same setup without compression."""
    workload, engine = load.workload, engine_for(setup.backend.kind)
    input_len, output_len = workload.last_input_len or 0, workload.output_len or 0
    gpus = setup.tensor_parallel  # MLA saves less on several GPUs, since each keeps the whole latent
    if workload.trace:
        input_len = round(fmean(item.input_size for item in load.items))
        output_len = round(fmean(item.output_len for item in load.items))
    rate = 1.0 if method and method.kind == UNCOMPRESSED else None
    if method and method.evicts and input_len:
        rate = input_len / method.kept_tokens(input_len)
    layout = setup.layout
    if not (method and layout and plain.layout):
        return KvFit(compression_rate=rate, kv_capacity_is_nominal=_is_capacity_nominal(setup))
    if method.grows_capacity:
        rate = plain.layout.sequence_bytes(1, gpus) / layout.sequence_bytes(1, gpus)
    elif input_len and not method.evicts:
        tokens = input_len + output_len
        rate = plain.layout.sequence_bytes(tokens) / layout.sequence_bytes(tokens)
    sizes = KvFit(
        compression_rate=rate,
        kv_bytes_per_token=layout.sequence_bytes(1),
        kv_plain_gpu_bytes_per_token=engine.bytes_per_token(plain.model, plain.layout, plain.tensor_parallel),
        kv_elements_per_layer=layout.elements_per_layer(gpus),
        kv_plain_elements_per_layer=plain.layout.elements_per_layer(gpus),
        kv_plain_is_fp8=plain.layout.is_fp8 or None,
        kv_capacity_is_nominal=_is_capacity_nominal(setup),
    )
    shares_prefixes = workload.prefix_ratio or any(item.blocks for item in load.items)
    if (
        not input_len
        or engine.is_reference
        or shares_prefixes
        or load.has_images
        or workload.concurrency == "search"
        or _sequence_tokens(setup, input_len) is None
    ):
        return sizes

    # A conversation holds its history whether or not it is running.
    limits = (workload.slots, workload.requests, setup.max_sequences if workload.turns == 1 else None)
    batch = min(limit for limit in limits if limit)

    def demand_tokens(of: Setup, kept: int) -> int:
        return round(batch * (_sequence_tokens(of, kept + output_len) or 0))

    def longest_fitting(of: Setup, by: Method, capacity: int | None) -> int | None:
        if capacity is None or workload.turns > 1:
            return None
        if layout.is_linear and by.grows_capacity:
            return max(0, capacity // batch - output_len)
        return bisect_right(
            range(1, MAX_INPUT_LEN + 1), capacity, key=lambda n: demand_tokens(of, by.kept_tokens(n))
        )

    return replace(
        sizes,
        batch=batch,
        kv_kept_tokens=method.kept_tokens(input_len) if method.evicts else None,
        kv_demand_tokens=demand_tokens(setup, method.kept_tokens(input_len)),
        kv_plain_demand_tokens=demand_tokens(plain, input_len),
        kv_capacity_planned_tokens=setup.kv_capacity_tokens,
        kv_plain_capacity_planned_tokens=plain.kv_capacity_tokens,
        max_fitting_input_len=longest_fitting(setup, method, setup.kv_capacity_tokens),
    )


def _sequence_tokens(setup: Setup, tokens: int) -> float | None:
    rules = engine_for(setup.backend.kind).cache_rules
    return rules.sequence_tokens(setup, setup.layout, tokens) if setup.layout else None


def _is_capacity_nominal(setup: Setup) -> bool | None:
    """True or None. A server that someone else configures is judged by its model, if that is named."""
    if not setup.model.config:
        return None
    layout = setup.layout or kv_layout(setup.model.config, element_bytes=2)
    return engine_for(setup.backend.kind).cache_rules.reports_nominal_capacity(layout) or None
