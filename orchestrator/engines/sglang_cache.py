"""SGLang's cache: windowed layers and recurrent states each get a pool, whose size is fixed at the start."""

import math

from msgspec.structs import replace

from orchestrator.config.shape import text_shape
from orchestrator.config.shape_defaults import family
from orchestrator.config.shape_quantization import declared_quantization, declares_fp8_cache, is_modelopt
from orchestrator.engines.cache_rules import CacheRules, Pools, positive_arg, with_state_type
from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.model import MODELOPT_CONFIG, Shape
from orchestrator.records.plan import Hardware, Setup

# Other families keep every token in their windowed layers too.
_WITH_WINDOW_POOL = ("gpt_oss", "llama4", "gemma4", "mimo_v2", "step3p5", "step3p7", "laguna", "mellum")
_WINDOW_POOL = 0.8
_STATE_POOL = 0.9  # over the bytes of the pool for tokens
_BLACKWELL = ("b200", "b300")


class SglangCache(CacheRules):
    def layout(self, layout: Layout, config: Shape, backend: BackendConfig, gpu: Hardware) -> Layout:
        shape, args = text_shape(config), backend.args
        is_mixed = len({layers.window for layers in layout.layers}) > 1
        if (
            is_mixed
            and family(shape).startswith(_WITH_WINDOW_POOL)
            and not args.get("disable_hybrid_swa_memory")
        ):
            layout = replace(layout, window_pool=positive_arg(backend, "swa_full_tokens_ratio", _WINDOW_POOL))
        else:
            layout = replace(layout, frees_windows=False)
        layout = with_state_type(
            layout, args.get("mamba_ssm_dtype") or shape.get("mamba_ssm_dtype") or "float32"
        )

        is_sparse_mla = layout.is_mla and layout.indexers
        if is_sparse_mla:  # it has room for an indexer even on layers that share another's
            layout = replace(layout, indexers=sum(layers.count for layers in layout.layers))
        prefers_fp8 = is_sparse_mla and any(name in gpu.gpu_name.lower() for name in _BLACKWELL)
        return layout.in_fp8() if prefers_fp8 or _follows_checkpoint_to_fp8(config) else layout

    def pools(
        self, layout: Layout, backend: BackendConfig, cache_bytes: int, tensor_parallel: int, on_gpu: bool
    ) -> Pools | None:
        if not layout.has_state:
            return Pools(cache_bytes)
        if not layout.states:
            return None
        slot_bytes = layout.states.layer_bytes(tensor_parallel) * layout.states.count
        slots = _state_slots(backend, cache_bytes, slot_bytes)
        most_sequences = slots // _slots_of_a_sequence(backend, on_gpu)
        return Pools(max(0, cache_bytes - slots * slot_bytes) if most_sequences else 0, most_sequences)

    def sequence_tokens(self, setup: Setup, layout: Layout, tokens: int) -> float | None:
        """Capacity is the pool of the full layers. The other may be the first to fill."""
        if layout.has_state and not layout.states:
            return None
        windowed_tokens = [layout.kept_tokens(layers, tokens) for layers in layout.layers if layers.window]
        return max(tokens, max(windowed_tokens, default=0) / (layout.window_pool or 1))

    def reports_nominal_capacity(self, layout: Layout | None) -> bool:
        return False


def _follows_checkpoint_to_fp8(config: Shape) -> bool:
    """Only ModelOpt's, whether config.json or its own file says so."""
    own_file = declared_quantization({MODELOPT_CONFIG: config.get(MODELOPT_CONFIG)})
    declarations = (declared_quantization(config), own_file)
    return any(is_modelopt(declared) and declares_fp8_cache(declared) for declared in declarations)


def _state_slots(backend: BackendConfig, cache_bytes: int, slot_bytes: float) -> int:
    slots = positive_arg(backend, "max_mamba_cache_size", 0)
    if not slots and backend.args.get("disable_radix_cache"):
        slots = positive_arg(backend, "max_running_requests", 0)
    ratio = positive_arg(backend, "mamba_full_memory_ratio", _STATE_POOL)
    return math.floor(slots or cache_bytes * ratio / (1 + ratio) / slot_bytes)


def _slots_of_a_sequence(backend: BackendConfig, on_gpu: bool) -> int:
    """The prefix cache takes two more than the sequence itself, and the overlapping scheduler another two."""
    args = backend.args
    if args.get("disable_radix_cache"):
        return 1
    overlaps = on_gpu and not args.get("disable_overlap_schedule")
    default = "extra_buffer" if overlaps else "no_buffer"
    strategy = args.get("mamba_radix_cache_strategy") or args.get("mamba_scheduler_strategy")
    return {"no_buffer": 3, "extra_buffer_lazy": 4}.get(
        default if strategy in (None, "auto") else strategy, 4 + overlaps
    )
