"""Combines a model, a backend and a compression into the settings of one engine process."""

import re

from msgspec.structs import replace

from orchestrator.config.shape import is_float32, with_changes
from orchestrator.config.shape_quantization import declared_quantization
from orchestrator.config.shape_weights import gpu_weight_bytes
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError
from orchestrator.plan.compression import Choice
from orchestrator.plan.gpu_types import MEMORY_GIB, free_for_cache_bytes, gpu_memory_bytes
from orchestrator.plan.kv_layout import kv_layout
from orchestrator.records.config import BackendConfig, Config
from orchestrator.records.inputs import Variant
from orchestrator.records.layout import Layout
from orchestrator.records.method import UNCOMPRESSED
from orchestrator.records.model import Model, Shape
from orchestrator.records.plan import Hardware, Setup

MIN_BUDGET_BYTES = 2**16
_CONFIG_ARGS = ("hf_overrides", "json_model_override_args")
_QUANTIZATION_ARGS = ("quantization", "q")


def parse_size_bytes(size: str | int, where: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?)b|b)?", str(size).strip().lower())
    if match:
        number, prefix, binary = match.groups()
        size_bytes = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
        if size_bytes >= MIN_BUDGET_BYTES:
            return size_bytes
    raise UsageError(f"{where}: expected a size with its unit, such as 8GiB or 500MB, not '{size}'")


def plain_layout(model: Model, backend: BackendConfig, gpu: Hardware | None = None) -> Layout | None:
    """None also for a server that someone else configures."""
    engine, shape = engine_for(backend.kind), _served_shape(model, backend)
    if not engine.installable or shape is None:
        return None
    layout = kv_layout(shape, element_bytes=4 if is_float32(backend.args) else 2)
    if not layout:
        return None
    layout = replace(layout, stages=engine.pipeline_stages(backend))
    return engine.cache_rules.layout(layout, shape, backend, gpu or Hardware(False))


def _served_shape(model: Model, backend: BackendConfig) -> Shape | None:
    """None where the engine's arguments edit it in a form that is not read here."""
    shape = model.config
    for name in _CONFIG_ARGS:
        edits = backend.args.get(name) or {}
        if not isinstance(edits, dict):
            return None
        shape = with_changes(shape, edits)
    return shape


def _gpu_weights_bytes(model: Model, backend: BackendConfig, tensor_parallel: int) -> float | None:
    """None also where the engine offloads them, quantizes them as it loads, or copies a part to every GPU."""
    engine, shape = engine_for(backend.kind), _served_shape(model, backend) or {}
    harmless = {*_CONFIG_ARGS, *(_QUANTIZATION_ARGS if declared_quantization(shape) else ())}
    if any(backend.args.get(name) for name in set(engine.weight_saving_args) - harmless):
        return None
    if backend.args.get("enable_dp_attention"):
        return None
    checkpoint_bytes = model.checkpoint_bytes if shape == model.config else None
    weights_bytes = gpu_weight_bytes(
        shape, checkpoint_bytes, tensor_parallel, engine.pipeline_stages(backend)
    )
    return weights_bytes and weights_bytes * (2 if is_float32(backend.args) else 1)


def gpus_for(model: Model, name: str, backend: BackendConfig, hardware: Hardware) -> tuple[int, int]:
    """The tensor parallelism, and the GPUs to reserve."""
    engine = engine_for(backend.kind)
    tensor_parallel = engine.tensor_parallel(backend) or model.tensor_parallel
    needed = engine.gpus_needed(backend, tensor_parallel)
    if backend.gpus and engine.installable and backend.gpus < needed:
        raise UsageError(f"backend '{name}' has gpus: {backend.gpus}, but its parallelism needs {needed}")
    if backend.gpus is not None:
        return tensor_parallel, backend.gpus
    return tensor_parallel, needed if hardware.has_gpu else 0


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
    gpu = _gpu_to_plan_for(gpu_type, config.assume_gpu, hardware)
    layout = plain_layout(model, backend, gpu)
    layout = method.layout(layout) if method and layout else None
    tensor_parallel, gpus = gpus_for(source, name, backend, hardware)
    budget_bytes = _budget_bytes(variant.settings.get("kv_budget") or config.kv_budget, name, backend)
    wants_dummy = config.dummy_weights or backend.args.get("load_format") == "dummy"
    setup = Setup(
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
        kv_capacity_tokens=None,
        max_sequences=engine.max_sequences(backend, gpu),
        gpu_type=gpu_type,
        settings=variant.settings,
        stands_in_for=config.stand_ins.get(name) or config.stand_ins.get(name.partition("@")[0]),
    )
    return _with_capacity(setup, gpu)


def _budget_bytes(budget: str | int | None, name: str, backend: BackendConfig) -> int | None:
    """None also for an engine whose cache we do not size."""
    if budget is None:
        return None
    engine, budget_bytes = engine_for(backend.kind), parse_size_bytes(budget, "kv_budget")
    size_arg = _own_size_arg(backend)
    if size_arg:
        raise UsageError(f"backend '{name}' sets {size_arg}; remove it or set kv_budget=null")
    return budget_bytes if engine.installable and not engine.is_reference else None


def _own_size_arg(backend: BackendConfig) -> str | None:
    """The argument with which the user has sized its cache."""
    return next((name for name in engine_for(backend.kind).kv_size_args if name in backend.args), None)


def _with_capacity(setup: Setup, gpu: Hardware) -> Setup:
    """Where arithmetic can tell what its cache holds."""
    backend, layout, tensor_parallel = setup.backend, setup.layout, setup.tensor_parallel
    if not layout:
        return setup
    engine = engine_for(backend.kind)
    cache_bytes = setup.kv_budget_bytes or _bytes_left_for_cache(setup, gpu)
    replica_gpus = tensor_parallel * engine.pipeline_stages(backend)
    if cache_bytes is None or engine.gpus_needed(backend, tensor_parallel) != replica_gpus:
        return setup
    pools = engine.cache_rules.pools(layout, backend, cache_bytes, tensor_parallel, gpu.has_gpu)
    if not pools:
        return setup
    token_bytes = engine.bytes_per_token(setup.model, layout, tensor_parallel)
    return replace(
        setup,
        kv_capacity_tokens=int(pools.tokens_bytes // token_bytes),
        max_sequences=min(filter(None, [setup.max_sequences, pools.most_sequences]), default=None),
    )


def _bytes_left_for_cache(setup: Setup, gpu: Hardware) -> int | None:
    backend = setup.backend
    if not gpu.gpu_memory_bytes or _own_size_arg(backend):
        return None
    weights_bytes = _gpu_weights_bytes(setup.model, backend, setup.tensor_parallel)
    if not weights_bytes:
        return None
    share = engine_for(backend.kind).memory_share(backend)
    return free_for_cache_bytes(weights_bytes, gpu.gpu_memory_bytes, share)


def _gpu_to_plan_for(gpu_type: str | None, assumed: str | None, hardware: Hardware) -> Hardware:
    """The card that is there outranks one that is only assumed."""
    if gpu_type and gpu_type in MEMORY_GIB:
        return Hardware(True, gpu_memory_bytes(gpu_type), gpu_type)
    if assumed and not hardware.gpu_memory_bytes:
        return Hardware(True, gpu_memory_bytes(assumed), assumed)
    return hardware
