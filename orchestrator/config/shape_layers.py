"""What each layer of a model mixes its tokens with: attention, latent attention or a recurrence."""

import re
from contextlib import suppress

from msgspec import Struct, ValidationError, convert

from orchestrator.config.shape import text_shape
from orchestrator.config.shape_defaults import family
from orchestrator.records.config import Count
from orchestrator.records.model import Shape

# Settings that change what a layer keeps, in ways that are not worked out here.
_UNKNOWN = re.compile(
    r"num_kv_shared_layers|cross_attention_layers|multi_query.*|num_kv_heads|compress_ratios|is_encoder_decoder"
)
_RECURRENT = re.compile(r"mamba.*|ssm_.*|linear_(attn|conv|key|num).*|state_size|block_types")
_SIZES_BY_LAYER = ("num_attention_heads", "num_key_value_heads", "sliding_window")  # where they are lists

FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"
RECURRENT, DENSE, EXPERTS = "mamba", "mlp", "moe"
_SAME_TYPE = {"attention": FULL, "linear_attention": RECURRENT, "deepseek_sparse_attention": FULL}
_SYMBOLS = {"*": FULL, "M": RECURRENT, "-": DENSE, "E": EXPERTS}
# Each family's names for the fields of a Recurrence.
_RECURRENCE_KEYS = (
    (
        "linear_num_value_heads",
        "linear_value_head_dim",
        "linear_num_key_heads",
        "linear_key_head_dim",
        "linear_conv_kernel_dim",
    ),
    ("mamba_num_heads", "mamba_head_dim", "n_groups", "ssm_state_size", "conv_kernel"),
    ("mamba_n_heads", "mamba_d_head", "mamba_n_groups", "mamba_d_state", "mamba_d_conv"),
    ("num_heads", "head_dim", "num_heads", "head_dim", "short_conv_kernel_size"),
)


class UnknownShape(Exception):
    """The config does not tell, or tells of something that is not worked out here."""


class Attention(Struct, frozen=True, kw_only=True):
    query_heads: int
    heads: int
    key_size: int
    value_size: int
    window: int | None = None
    indexer_bytes: int = 0  # for each token, where sparse attention picks the tokens to attend to


class Latent(Struct, frozen=True, kw_only=True):
    """MLA."""

    rank: int
    rope_size: int
    indexer_bytes: int = 0


class Recurrence(Struct, frozen=True, kw_only=True):
    """Mamba-2, Gated DeltaNet and KDA: a short convolution, then a matrix of state for each head."""

    heads: Count
    value_size: Count
    key_heads: Count
    key_size: Count
    kernel_tokens: Count

    @property
    def channels(self) -> int:
        return self.heads * self.value_size + 2 * self.key_heads * self.key_size


class OtherRecurrence(Struct, frozen=True):
    """One whose state has no known size."""


Mixer = Attention | Latent | Recurrence | OtherRecurrence | None


def mixers(config: Shape) -> list[Mixer]:
    """One for each layer. None for a layer that is only an MLP."""
    shape = text_shape(config)
    if any(value and _UNKNOWN.fullmatch(key) for key, value in shape.items()):
        raise UnknownShape
    if any(isinstance(shape.get(key), list) for key in _SIZES_BY_LAYER):
        raise UnknownShape
    # A nested config leaves out what equals its family's default, which need not be one head for each query.
    if "text_config" in config and not (
        shape.get("num_key_value_heads") or shape.get("num_attention_groups")
    ):
        raise UnknownShape
    try:
        return [_mixer(shape, number, kind) for number, kind in enumerate(layer_types(shape))]
    except (LookupError, TypeError, ZeroDivisionError):
        raise UnknownShape from None


def layer_types(shape: Shape) -> list[str]:
    listed = shape.get("layer_types") or shape.get("layers_block_type")
    if listed:  # which may go on with the layers of a draft model
        return [_SAME_TYPE.get(kind, kind) for kind in listed[: shape.get("num_hidden_layers")]]
    if shape.get("hybrid_override_pattern"):
        return [_SYMBOLS[symbol] for symbol in shape["hybrid_override_pattern"]]
    return [_layer_type(shape, number) for number in range(shape["num_hidden_layers"])]


def _layer_type(shape: Shape, number: int) -> str:
    period = shape.get("full_attention_interval") or shape.get("attn_layer_period")
    if period:
        return FULL if number % period == shape.get("attn_layer_offset", period - 1) else RECURRENT
    if shape.get("attn_layer_indices"):
        return FULL if number in shape["attn_layer_indices"] else RECURRENT
    if shape.get("linear_attn_config"):  # which counts from 1
        return FULL if number + 1 in shape["linear_attn_config"]["full_attn_layers"] else RECURRENT
    if shape.get("attn_type_list"):
        return FULL if shape["attn_type_list"][number] == 1 else RECURRENT
    if any(map(_RECURRENT.fullmatch, shape)):
        raise UnknownShape
    if shape.get("block_configs"):
        return DENSE if shape["block_configs"][number]["attention"]["no_op"] else FULL
    if shape.get("hybrid_layer_pattern"):
        return SLIDING if shape["hybrid_layer_pattern"][number] else FULL
    if shape.get("attention_chunk_size"):
        if shape.get("no_rope_layers"):  # despite its name, a 1 is a layer with RoPE
            return CHUNKED if shape["no_rope_layers"][number] else FULL
        return CHUNKED if (number + 1) % shape["no_rope_layer_interval"] else FULL
    if not (
        shape.get("sliding_window") and shape.get("use_sliding_window", "max_window_layers" not in shape)
    ):
        return FULL
    pattern = shape.get("sliding_window_pattern")
    if isinstance(pattern, str):  # local and global, as in LLLG
        return SLIDING if pattern[number % len(pattern)] == "L" else FULL
    if pattern:
        return SLIDING if (number + 1) % pattern else FULL
    return SLIDING if number >= shape.get("max_window_layers", 0) else FULL


def _mixer(shape: Shape, number: int, kind: str) -> Mixer:
    if kind in (DENSE, EXPERTS):
        return None
    if kind in (RECURRENT, "conv"):
        return _recurrence(shape)
    if kind not in (FULL, SLIDING, CHUNKED):
        raise UnknownShape
    if shape.get("kv_lora_rank"):  # first, because converted MLA configs overwrite the head fields
        return _latent(shape, number, kind)
    if shape.get("index_head_dim"):
        raise UnknownShape
    return _attention(shape | _own_sizes(shape, number, kind), number, kind)


def _latent(shape: Shape, number: int, kind: str) -> Latent:
    if kind != FULL:
        raise UnknownShape
    size = shape.get("index_head_dim") or 0
    if shape.get("indexer_types") and shape["indexer_types"][number] == "shared":
        size = 0
    indexer_bytes = size + size // 128 * 4  # a key in fp8, with a float32 scale for every 128 elements
    return Latent(
        rank=shape["kv_lora_rank"], rope_size=shape["qk_rope_head_dim"], indexer_bytes=indexer_bytes
    )


def _own_sizes(shape: Shape, number: int, kind: str) -> Shape:
    """Where a layer's heads are not those of the model."""
    if shape.get("block_configs"):
        block = shape["block_configs"][number]["attention"]
        if block.get("replace_with_linear") or block.get("window_length"):
            raise UnknownShape
        return {"num_key_value_heads": shape["num_attention_heads"] // block["n_heads_in_group"]}
    if kind == SLIDING:
        return {
            key.removeprefix("swa_"): size for key, size in shape.items() if key.startswith("swa_") and size
        }
    sizes = {"head_dim": shape.get("global_head_dim")}
    if shape.get("attention_k_eq_v"):
        sizes["num_key_value_heads"] = shape.get("num_global_key_value_heads")
    return {key: size for key, size in sizes.items() if size}


def _attention(shape: Shape, number: int, kind: str) -> Attention:
    query_heads = shape["num_attention_heads"]
    size = shape.get("head_dim") or shape.get("attention_head_dim") or shape.get("kv_channels")
    if not size and family(shape).startswith("gemma"):  # whose default is not the quotient
        raise UnknownShape
    size = size or shape["hidden_size"] // query_heads
    windows = {SLIDING: shape.get("sliding_window"), CHUNKED: shape.get("attention_chunk_size")}
    if kind == CHUNKED and not windows[kind]:
        raise UnknownShape
    return Attention(
        query_heads=query_heads,
        heads=shape.get("num_key_value_heads") or shape.get("num_attention_groups") or query_heads,
        key_size=size,
        value_size=shape.get("v_head_dim") or size,
        window=windows.get(kind),
        indexer_bytes=_block_indexer_bytes(shape.get("sparse_attention_config"), number),
    )


def _block_indexer_bytes(sparse: Shape | None, number: int) -> int:
    """MiniMax's keeps one key at 16 bits, and on some layers a value."""
    if not (sparse and sparse["sparse_attention_freq"][number]):
        return 0
    vectors = 1 if sparse["sparse_disable_index_value"][number] else 2
    return int(vectors * sparse["sparse_index_dim"] * 2)


def _recurrence(shape: Shape) -> Recurrence | OtherRecurrence:
    source = shape.get("linear_attn_config") or shape
    for keys in _RECURRENCE_KEYS:
        sizes = {
            field: source.get(key) for field, key in zip(Recurrence.__struct_fields__, keys, strict=True)
        }
        with suppress(ValidationError):  # one of them is missing, so it is another family's
            return convert(sizes, Recurrence)
    return OtherRecurrence()
