"""Combines a model, a backend and a compression into the settings of one engine process."""

import re

from orchestrator.config.shape import is_float32
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError
from orchestrator.plan.compression import Choice
from orchestrator.plan.gpu_types import MEMORY_GIB, free_for_cache_bytes, gpu_memory_bytes
from orchestrator.plan.kv_layout import kv_layout
from orchestrator.records.config import BackendConfig, Config
from orchestrator.records.inputs import Variant
from orchestrator.records.layout import Layout
from orchestrator.records.method import UNCOMPRESSED
from orchestrator.records.model import Model
from orchestrator.records.plan import Hardware, Setup

MIN_BUDGET_BYTES = 2**16


def parse_size_bytes(size: str | int, where: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?)b|b)?", str(size).strip().lower())
    if match:
        number, prefix, binary = match.groups()
        size_bytes = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
        if size_bytes >= MIN_BUDGET_BYTES:
            return size_bytes
    raise UsageError(f"{where}: expected a size with its unit, such as 8GiB or 500MB, not '{size}'")


def plain_layout(model: Model, backend: BackendConfig) -> Layout | None:
    """None also for a server that someone else configures, and where the user edits the model's config."""
    engine = engine_for(backend.kind)
    edits = [backend.args.get(name) or {} for name in ("hf_overrides", "json_model_override_args")]
    if not engine.installable or not all(isinstance(edit, dict) for edit in edits):
        return None
    element_bytes = 4 if is_float32(backend.args) else 2
    return kv_layout(model.config | edits[0] | edits[1], element_bytes)


def gpus_for(model: Model, name: str, backend: BackendConfig, hardware: Hardware) -> tuple[int, int]:
    """The tensor parallelism, and the GPUs to reserve."""
    engine = engine_for(backend.kind)
    tensor_parallel = engine.tensor_parallel(backend) or model.tensor_parallel
    needed = engine.gpus_needed(backend, tensor_parallel)
    if backend.gpus and engine.installable and backend.gpus < needed:
        raise UsageError(f"backend '{name}' has gpus: {backend.gpus}, but its parallelism needs {needed}")
    return tensor_parallel, backend.gpus if backend.gpus is not None else needed if hardware.has_gpu else 0


def build_setup(
    config: Config,
    hardware: Hardware,
    source: Model,
    variant: Variant,
    choice: Choice,
    dummy: bool,
    gpu_type: str | None,
) -> Setup:
    name, backend = variant.label, variant.backend
    engine, method = engine_for(backend.kind), choice.method
    model = method.served_model(source) if method else source
    args = method.args(model, backend.kind) if method else {}
    backend = method.backend(backend) if method else backend
    is_changed = args or model is not source or backend != variant.backend
    layout = plain_layout(model, backend)
    layout = method.layout(layout) if method and layout else None
    tensor_parallel, gpus = gpus_for(source, name, backend, hardware)

    budget = variant.settings.get("kv_budget") or config.kv_budget
    budget_bytes = None if budget is None else parse_size_bytes(budget, "kv_budget")
    sized_by_hand = set(engine.kv_size_args) & set(backend.args)
    if budget_bytes and sized_by_hand:
        raise UsageError(f"backend '{name}' sets {sized_by_hand.pop()}; remove it or set kv_budget=null")
    gpu = _gpu_to_plan_for(gpu_type, config.assume_gpu, hardware)
    memory_bytes = gpu.gpu_memory_bytes
    cache_bytes = budget_bytes = budget_bytes if engine.installable and not engine.is_reference else None
    if not budget_bytes and memory_bytes and layout and not sized_by_hand:
        cache_bytes = free_for_cache_bytes(
            model.config, memory_bytes, engine.memory_share(backend), tensor_parallel
        )
    capacity_tokens = None
    if layout and cache_bytes is not None and engine.gpus_needed(backend, tensor_parallel) == tensor_parallel:
        capacity_tokens = int(cache_bytes // engine.bytes_per_token(model, layout, tensor_parallel))
    wants_dummy = config.dummy_weights or backend.args.get("load_format") == "dummy"
    return Setup(
        model=model,
        backend_name=name,
        backend=backend,
        kv_name=method.launch_name(choice.name) if method and is_changed else UNCOMPRESSED,
        compression_args=args,
        added_packages=backend.packages[len(variant.backend.packages) :],
        dummy_weights=engine.installable and (dummy or wants_dummy or model.is_derived),
        tensor_parallel=tensor_parallel,
        gpus=gpus,
        layout=layout,
        kv_budget_bytes=budget_bytes,
        kv_capacity_tokens=capacity_tokens,
        max_sequences=engine.max_sequences(backend, gpu),
        gpu_type=gpu_type,
        settings=variant.settings,
        stands_in_for=config.stand_ins.get(name) or config.stand_ins.get(name.partition("@")[0]),
    )


def _gpu_to_plan_for(gpu_type: str | None, assumed: str | None, hardware: Hardware) -> Hardware:
    """The card that is there outranks one that is only assumed."""
    if gpu_type and gpu_type in MEMORY_GIB:
        return Hardware(True, gpu_memory_bytes(gpu_type), gpu_type)
    if assumed and not hardware.gpu_memory_bytes:
        return Hardware(True, gpu_memory_bytes(assumed), assumed)
    return hardware
