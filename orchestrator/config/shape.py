"""Arithmetic on a model's config.json. None means that the config does not tell."""

from typing import Any

from orchestrator.config.shape_defaults import with_defaults
from orchestrator.records.model import MODELOPT_CONFIG, Shape


def with_changes(config: Shape, changes: Shape) -> Shape:
    """The configs of a multimodal model's parts change key by key. A null quantization_config is none."""
    changed = config | changes
    for part in ("text_config", "vision_config"):
        if isinstance(config.get(part), dict) and isinstance(changes.get(part), dict):
            changed[part] = with_changes(config[part], changes[part])
    if changes.get("quantization_config", {}) is None:
        del changed["quantization_config"]
        changed.pop(MODELOPT_CONFIG, None)
        if isinstance(changed.get("text_config"), dict):
            changed["text_config"] = with_changes(changed["text_config"], {"quantization_config": None})
    return changed


def text_shape(config: Shape) -> Shape:
    """Multimodal configs nest the language model's."""
    return with_defaults(config | (config.get("text_config") or config.get("llm_config") or {}))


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
    count = shape.get("n_routed_experts") or shape.get("num_experts") or shape.get("num_local_experts") or 0
    return int(max(count) if isinstance(count, list) else count)
