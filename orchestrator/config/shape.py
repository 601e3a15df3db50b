"""Arithmetic on a model's config.json. None means that the config does not tell."""

from typing import Any

from orchestrator.records.model import Shape

# With any other value, the layers differ in ways that the count of weights does not follow.
_EVEN_LAYERS: dict[str, tuple[object, ...]] = {
    "hybrid_override_pattern": (None,),
    "layers_block_type": (None,),
    "block_configs": (None,),
    "mlp_only_layers": (None, []),
    "interleave_moe_layer_step": (None, 1),
    "decoder_sparse_step": (None, 1),
    "expert_layer_period": (None, 1),
    "moe_layer_freq": (None, 1),
}
_SIZES_BY_LAYER = ("intermediate_size", "moe_intermediate_size", "num_experts")  # where they are lists


def with_changes(config: Shape, changes: Shape) -> Shape:
    """The configs of a multimodal model's parts change key by key. A null quantization_config is none."""
    changed = config | changes
    for part in ("text_config", "vision_config"):
        if isinstance(config.get(part), dict) and isinstance(changes.get(part), dict):
            changed[part] = config[part] | changes[part]
    if changes.get("quantization_config", {}) is None:
        del changed["quantization_config"]
    return changed


def text_shape(config: Shape) -> Shape:
    """Multimodal configs nest the language model's."""
    return {**config, **(config.get("text_config") or config.get("llm_config") or {})}


def vocab_size(config: Shape) -> int | None:
    return text_shape(config).get("vocab_size")


def context_tokens(config: Shape) -> int | None:
    shape = text_shape(config)
    limit: int | None = shape.get("max_position_embeddings") or shape.get("n_positions")
    rope = shape.get("rope_scaling") or shape.get("rope_parameters") or {}
    if limit and rope.get("rope_type", rope.get("type")) in ("linear", "dynamic", "yarn"):
        unscaled = rope.get("original_max_position_embeddings") or limit
        return max(limit, int(unscaled * (rope.get("factor") or 1)))
    return limit


def weight_bytes(config: Shape) -> float | None:
    """Of a Llama-like or DeepSeek-like language model, to about a percent."""
    shape = text_shape(config)
    if any(shape.get(key) not in usual for key, usual in _EVEN_LAYERS.items()):
        return None
    if any(isinstance(shape.get(key), list) for key in _SIZES_BY_LAYER):
        return None
    quantization = shape.get("quantization_config") or {}
    bits = (
        8 if quantization.get("quant_method") == "fp8" else quantization.get("bits") if quantization else 16
    )
    try:
        hidden, layers, heads = shape["hidden_size"], shape["num_hidden_layers"], shape["num_attention_heads"]
        rank = shape.get("kv_lora_rank")
        if rank:
            rope, nope, value = shape["qk_rope_head_dim"], shape["qk_nope_head_dim"], shape["v_head_dim"]
            query_rank = shape.get("q_lora_rank") or 0
            attention = hidden * query_rank + (query_rank or hidden) * heads * (nope + rope)
            attention += hidden * (rank + rope) + rank * heads * (nope + value) + heads * value * hidden
        else:
            head_size = shape.get("head_dim") or hidden // heads
            attention = 2 * hidden * head_size * (heads + (shape.get("num_key_value_heads") or heads))
        experts = expert_count(config) + (shape.get("n_shared_experts") or 0)
        dense_layers = min(layers, shape.get("first_k_dense_replace", 0)) if experts else layers
        expert_size = shape.get("moe_intermediate_size") or shape["intermediate_size"]
        widths = dense_layers * shape["intermediate_size"] + (layers - dense_layers) * experts * expert_size
        embeddings = shape["vocab_size"] * hidden * (1 if shape.get("tie_word_embeddings") else 2)
        return float((layers * attention + 3 * hidden * widths) * bits / 8 + embeddings * 2)
    except (KeyError, TypeError):
        return None


def is_float32(engine_args: dict[str, Any]) -> bool:
    """Both engines serve a float32 checkpoint at 16 bits unless told otherwise."""
    return engine_args.get("dtype") in ("float32", "float")


def has_experts(config: Shape) -> bool:
    """A dense model in DeepSeek's format names experts that no layer uses."""
    shape = text_shape(config)
    counts = [shape.get(key) for key in ("n_routed_experts", "num_experts", "num_local_experts")]
    dense_layers = shape.get("first_k_dense_replace")
    is_dense = dense_layers and dense_layers >= shape.get("num_hidden_layers", 0)
    return not is_dense and any(count and count != 1 for count in counts)


def expert_count(config: Shape) -> int:
    shape = text_shape(config)
    return int(
        shape.get("n_routed_experts") or shape.get("num_experts") or shape.get("num_local_experts") or 0
    )
