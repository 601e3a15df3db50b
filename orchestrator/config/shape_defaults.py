"""What transformers assumes where a family's config.json is silent. Only the keys that arithmetic reads."""

from orchestrator.records.model import Shape

_GEMMA = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_BY_FAMILY: dict[str, Shape] = {
    "gemma": {"head_dim": 256, "tie_word_embeddings": True},
    "gemma2": _GEMMA | {"vocab_size": 256_000, "max_position_embeddings": 8192, "sliding_window_pattern": 2},
    "gemma3": _GEMMA
    | {"vocab_size": 262_208, "max_position_embeddings": 131_072, "sliding_window_pattern": 6},
    "llama4": {"no_rope_layer_interval": 4},
    "qwen3_next": {"attn_output_gate": True},
    "qwen3_5": {"attn_output_gate": True},
    "qwen3_5_moe": {"attn_output_gate": True},
    "nemotron_h": {"mamba_ssm_cache_dtype": "float32"},
}


def family(shape: Shape) -> str:
    return str(shape.get("model_type")).removesuffix("_text")


def with_defaults(shape: Shape) -> Shape:
    return _BY_FAMILY.get(family(shape), {}) | shape
