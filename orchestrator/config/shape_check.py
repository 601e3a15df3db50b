"""Gives the values that arithmetic reads in a model's config their types, or names the key that has none."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from orchestrator.errors import UsageError
from orchestrator.records.model import MODELOPT_CONFIG, Shape

_Size = Annotated[int, Meta(ge=1, le=2**40)]
_Count = Annotated[int, Meta(ge=0, le=2**40)]
_Layers = Annotated[int, Meta(ge=1, le=10_000)]
_Factor = Annotated[float, Meta(gt=0, le=1e9)]

# (type, that type in words, keys). A list has a value for each layer.
_KINDS: list[tuple[Any, str, str]] = [
    (_Layers, "a whole number from 1 to 10,000", "num_hidden_layers"),
    (_Size, "a whole number above 0", "vocab_size hidden_size max_position_embeddings n_positions"),
    (_Size, "a whole number above 0", "original_max_position_embeddings"),
    (
        _Count,
        "a whole number",
        "head_dim attention_head_dim kv_channels v_head_dim qk_rope_head_dim qk_nope_head_dim kv_lora_rank "
        "q_lora_rank n_routed_experts n_shared_experts num_local_experts first_k_dense_replace "
        "max_window_layers full_attention_interval attn_layer_period attn_layer_offset decoder_sparse_step "
        "interleave_moe_layer_step expert_layer_period num_kv_shared_layers index_head_dim index_n_heads "
        "global_head_dim num_global_key_value_heads swa_num_attention_heads swa_num_key_value_heads "
        "swa_head_dim swa_v_head_dim attention_chunk_size no_rope_layer_interval num_attention_groups "
        "num_dense_layers linear_num_value_heads linear_value_head_dim linear_num_key_heads "
        "linear_key_head_dim linear_conv_kernel_dim mamba_num_heads mamba_head_dim n_groups ssm_state_size "
        "conv_kernel mamba_n_heads mamba_n_groups mamba_d_state mamba_d_conv short_conv_kernel_size "
        "sparse_index_dim intermediate_size_mlp dense_intermediate_size shared_expert_intermediate_size "
        "share_expert_dim moe_shared_expert_intermediate_size shared_intermediate_size "
        "num_shared_experts moe_latent_size routed_expert_hidden_size "
        "num_nextn_predict_layers mtp_num_hidden_layers",
    ),
    (_Size | list[_Count], "a whole number above 0", "num_attention_heads"),
    (
        _Count | list[_Count],
        "a whole number",
        "num_key_value_heads intermediate_size moe_intermediate_size num_experts moe_layer_freq "
        "sliding_window",
    ),
    (
        list[_Count],
        "a list of whole numbers",
        "attn_layer_indices mlp_only_layers hybrid_layer_pattern full_attn_layers",
    ),
    (list[str], "a list of names", "architectures layer_types layers_block_type indexer_types"),
    (_Factor, "a number above 0", "factor bits"),
    (bool, "true or false", "tie_word_embeddings use_sliding_window is_encoder_decoder multi_query"),
]
_KIND_OF = {key: (kind, in_words) for kind, in_words, keys in _KINDS for key in keys.split()}
_PARTS = (
    "text_config",
    "llm_config",
    "rope_scaling",
    "rope_parameters",
    "quantization_config",
    MODELOPT_CONFIG,
    "quantization",
    "linear_attn_config",
    "sparse_attention_config",
)


def checked_shape(config: Shape, model_name: str, part: str = "") -> Shape:
    """`"576"` and `576.0` become 576. `part` is the dotted path of a nested config, ending in a dot."""
    shape = dict(config)
    for key, value in config.items():
        where = f"{part}{key} of model '{model_name}'"
        if value is None:
            continue
        if key in _PARTS:
            if not isinstance(value, dict):
                raise UsageError(f"{where} must be a mapping, or null")
            shape[key] = checked_shape(value, model_name, f"{part}{key}.")
        elif key in _KIND_OF:
            shape[key] = _converted(value, *_KIND_OF[key], where)
        elif key == "sliding_window_pattern" and not str(value).isalpha():  # some spell it out, as LLLG
            shape[key] = _converted(value, _Count, "a whole number", where)
    return shape


def _converted(value: object, kind: Any, in_words: str, where: str) -> Any:
    try:
        converted = msgspec.convert(value.strip() if isinstance(value, str) else value, kind, strict=False)
    except msgspec.ValidationError:
        raise UsageError(f"{where} must be {in_words}, but is {repr(value)[:40]}") from None
    # A factor of 4 stays as it was written, so that a resume finds the config that it stored.
    return value if type(value) is int and kind is _Factor else converted
