"""vLLM's cache: one pool of equal pages, from which every kind of layer takes what it needs."""

import math
from collections import Counter

from msgspec.structs import replace

from orchestrator.config.shape import text_shape
from orchestrator.config.shape_quantization import declared_quantization, declares_fp8_cache, is_modelopt
from orchestrator.engines.builds import release_of
from orchestrator.engines.cache_rules import CacheRules, with_state_type
from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.model import Shape
from orchestrator.records.plan import Hardware, Setup

_BLOCK_TOKENS = 16
_FREES_MIXED_WINDOWS_SINCE = (0, 9, 1)
_FREES_CHUNKS_SINCE = (0, 14)
_CACHES_STATES_SINCE = (0, 28)
_FOLLOWS_MODELOPT_SINCE = (0, 14)
_FOLLOWS_COMPRESSED_TENSORS_SINCE = (0, 15)


class VllmCache(CacheRules):
    def layout(self, layout: Layout, config: Shape, backend: BackendConfig, gpu: Hardware) -> Layout:
        shape, args = text_shape(config), backend.args
        is_mixed = len({layers.window for layers in layout.layers}) > 1
        if is_mixed and not _frees_mixed_windows(shape, backend):
            layout = replace(layout, frees_windows=False)
        if shape.get("linear_attn_config"):  # KDA has no choice
            layout = with_state_type(layout, "float32")
        else:
            asked = args.get("mamba_ssm_cache_dtype", "auto")
            declared = shape.get("mamba_ssm_dtype") or shape.get("mamba_ssm_cache_dtype")
            layout = with_state_type(layout, declared if asked == "auto" else asked)
        return layout.in_fp8() if _starts_in_fp8(layout, config, backend) else layout

    def sequence_tokens(self, setup: Setup, layout: Layout, tokens: int) -> float | None:
        if layout.is_linear:
            return tokens
        if layout.has_state and not layout.states:
            return None
        gpus, states = setup.tensor_parallel, layout.states
        counts: Counter[int | None] = Counter()
        for layers in layout.layers:
            counts[layers.window] += layers.count
        group_size = _group_size([*counts.values(), *([states.count] if states else [])])

        sequence_bytes, block_tokens = 0.0, 1
        if states:  # a page must hold one layer's state, so blocks grow to hundreds of tokens
            layer_token_bytes = layout.layers[0].token_bytes(gpus) / layout.layers[0].count
            block_tokens = _rounded_up(states.layer_bytes(gpus) / layer_token_bytes, _BLOCK_TOKENS)
            copies = 2 if _caches_states(setup.backend) else 1
            sequence_bytes += (
                copies * _rounded_up(states.count, group_size) * block_tokens * layer_token_bytes
            )
        for layers in layout.layers:
            padding = _rounded_up(counts[layers.window], group_size) / counts[layers.window]
            kept_tokens = _rounded_up(layout.kept_tokens(layers, tokens), block_tokens)
            sequence_bytes += padding * layers.token_bytes(gpus) * kept_tokens
        return sequence_bytes / layout.sequence_bytes(1, gpus)


def _frees_mixed_windows(shape: Shape, backend: BackendConfig) -> bool:
    if backend.args.get("disable_hybrid_kv_cache_manager") or _is_before(backend, _FREES_MIXED_WINDOWS_SINCE):
        return False
    return not (shape.get("attention_chunk_size") and _is_before(backend, _FREES_CHUNKS_SINCE))


def _caches_states(backend: BackendConfig) -> bool:
    """Prefix caching, which keeps an earlier state beside a sequence's present one."""
    return bool(backend.args.get("enable_prefix_caching", not _is_before(backend, _CACHES_STATES_SINCE)))


def _starts_in_fp8(layout: Layout, config: Shape, backend: BackendConfig) -> bool:
    declared = declared_quantization(config)
    if not declares_fp8_cache(declared):
        return False
    if is_modelopt(declared):
        return not _is_before(backend, _FOLLOWS_MODELOPT_SINCE)
    return not (layout.is_mla or _is_before(backend, _FOLLOWS_COMPRESSED_TENSORS_SINCE))


def _is_before(backend: BackendConfig, release: tuple[int, ...]) -> bool:
    return () < release_of(backend.version or "") < release


def _group_size(counts: list[int]) -> int:
    """Pages are given to groups of so many layers of one kind. The last group of a kind is padded."""
    return max(counts) if max(counts) < 1.5 * min(counts) else min(counts)


def _rounded_up(number: float, step: int) -> int:
    return math.ceil(number / step) * step
