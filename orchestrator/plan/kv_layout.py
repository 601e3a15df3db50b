"""What a model's KV cache holds, read from its config.json. An unknown layout is None, never a guess."""

import re
from collections import Counter

from orchestrator.config.shape import text_shape
from orchestrator.records.layout import Layers, Layout
from orchestrator.records.model import Shape

# Settings that change what a layer keeps, in ways that are not worked out here.
_UNKNOWN = re.compile(
    r"attention_chunk_size|index_head_dim|num_kv_shared_layers|cross_attention_layers|multi_query.*|num_kv_heads"
    r"|block_configs|global_head_dim|num_global_key_value_heads|swa_.*|compress_ratios|is_encoder_decoder"
)
_RECURRENT = re.compile(r"mamba.*|ssm_.*|linear_(attn|conv|key|num).*|state_size|attn_type_list|block_types")
_SIZES_BY_LAYER = ("num_attention_heads", "num_key_value_heads", "sliding_window")  # where they are lists
_ATTENTION_TYPES = {"full_attention": False, "attention": False, "sliding_attention": True}  # -> windowed
_STATE_TYPES = {"linear_attention", "mamba", "conv", "mlp", "moe"}


def kv_layout(config: Shape, element_bytes: int) -> Layout | None:
    shape = text_shape(config)
    if any(value and _UNKNOWN.fullmatch(key) for key, value in shape.items()):
        return None
    if any(isinstance(shape.get(key), list) for key in _SIZES_BY_LAYER):
        return None
    try:
        heads, key_size, value_size = _heads(shape, nested="text_config" in config)
        types = _layer_types(shape)
    except (KeyError, TypeError, ZeroDivisionError):
        return None
    windowed = Counter(_ATTENTION_TYPES[kind] for kind in types if kind in _ATTENTION_TYPES)
    if not windowed or set(types) - _ATTENTION_TYPES.keys() - _STATE_TYPES:
        return None
    size = {"heads": heads, "key_size": key_size, "value_size": value_size}
    head_bytes = (key_size + value_size) * element_bytes
    layers = (
        Layers(
            count=count,
            **size,
            head_bytes=head_bytes,
            window=shape.get("sliding_window") if sliding else None,
        )
        for sliding, count in sorted(windowed.items())
    )
    return Layout(tuple(layers), has_state=windowed.total() < len(types))


def _heads(shape: Shape, nested: bool) -> tuple[int, int, int]:
    if shape.get("kv_lora_rank"):  # first, because converted MLA configs overwrite the head fields
        return 1, shape["kv_lora_rank"] + shape["qk_rope_head_dim"], 0
    query_heads = shape["num_attention_heads"]
    # Nested configs leave out what equals their family's default, and Gemma's default is not the quotient.
    heads = shape["num_key_value_heads"] if nested else shape.get("num_key_value_heads")
    size = shape.get("head_dim") or shape.get("attention_head_dim") or shape.get("kv_channels")
    if not size and str(shape.get("model_type")).startswith("gemma"):
        raise KeyError("head_dim")
    size = size or shape["hidden_size"] // query_heads
    return heads or query_heads, size, shape.get("v_head_dim") or size


def _layer_types(shape: Shape) -> list[str]:
    listed = shape.get("layer_types") or shape.get("layers_block_type")
    if listed:
        return list(listed)
    pattern = shape.get("hybrid_override_pattern")
    if pattern:
        return ["attention" if symbol == "*" else "mamba" for symbol in pattern]
    numbers = range(shape["num_hidden_layers"])
    period = shape.get("full_attention_interval") or shape.get("attn_layer_period")
    if period:
        offset = shape.get("attn_layer_offset", period - 1)
        return ["attention" if number % period == offset else "mamba" for number in numbers]
    indices = shape.get("attn_layer_indices")
    if indices:
        return ["attention" if number in indices else "mamba" for number in numbers]
    if any(map(_RECURRENT.fullmatch, shape)):
        return []
    if not (
        shape.get("sliding_window") and shape.get("use_sliding_window", "max_window_layers" not in shape)
    ):
        return ["attention" for _ in numbers]
    family = str(shape.get("model_type")).removesuffix("_text")
    period = shape.get("sliding_window_pattern") or {"gemma2": 2, "gemma3": 6}.get(family)
    if period:
        return ["sliding_attention" if (number + 1) % period else "attention" for number in numbers]
    return [
        "sliding_attention" if number >= shape.get("max_window_layers", 0) else "attention"
        for number in numbers
    ]
