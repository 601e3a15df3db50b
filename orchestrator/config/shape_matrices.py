"""A model's weight matrices, named as quantizers name them. Norms and biases are too small to count."""

import math
import re
from collections.abc import Iterator

from msgspec import Struct

from orchestrator.config.shape import expert_count, text_shape
from orchestrator.config.shape_defaults import family
from orchestrator.config.shape_layers import (
    DENSE,
    EXPERTS,
    Attention,
    Latent,
    Mixer,
    OtherRecurrence,
    Recurrence,
    UnknownShape,
    layer_types,
    mixers,
)
from orchestrator.records.model import Shape

_UNGATED_FAMILIES = ("nemotron", "nemotron_h", "phi", "gpt_neox", "starcoder2")  # an MLP of two matrices
_SHARED_WIDTHS = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "share_expert_dim",
)
_TELLS_OF_EXPERTS = re.compile(r".*num_.*experts.*")


class Matrix(Struct, frozen=True):
    name: str
    weights: int
    most_parts: float = math.inf  # into which tensor parallelism splits it; further GPUs hold copies
    is_linear: bool = True


def layer_matrices(config: Shape) -> list[list[Matrix]]:
    """For each layer."""
    shape = text_shape(config)
    if shape.get("expert_layer_period") not in (None, 1) or isinstance(shape.get("num_experts"), list):
        raise UnknownShape
    if not expert_count(config) and any(_TELLS_OF_EXPERTS.fullmatch(key) for key in shape if shape[key]):
        raise UnknownShape
    if any(isinstance(size, list) for key, size in shape.items() if key.endswith("intermediate_size")):
        raise UnknownShape
    return [
        [*_mixer(shape, number, mixer), *_feed_forward(shape, number, kind)]
        for number, (mixer, kind) in enumerate(zip(mixers(config), layer_types(shape), strict=True))
    ]


def outer_matrices(config: Shape) -> list[Matrix]:
    """The embeddings, the head and an encoder of images."""
    shape = text_shape(config)
    names = ["embed_tokens"] if shape.get("tie_word_embeddings") else ["embed_tokens", "lm_head"]
    matrices = [Matrix(name, shape["vocab_size"] * shape["hidden_size"], is_linear=False) for name in names]
    encoder = config.get("vision_config") or {}
    vision = {key.removeprefix("vt_"): size for key, size in encoder.items() if isinstance(size, int)}
    hidden, depth = vision.get("hidden_size", 0), vision.get("depth") or vision.get("num_hidden_layers", 0)
    weights = depth * hidden * (4 * hidden + 2 * vision.get("intermediate_size", 4 * hidden))
    return [*matrices, Matrix("vision_tower", weights, is_linear=False)]


def expert_width(shape: Shape) -> int:
    return int(shape.get("moe_intermediate_size") or shape["intermediate_size"])


def _mixer(shape: Shape, number: int, mixer: Mixer) -> Iterator[Matrix]:
    block = "linear_attn" if isinstance(mixer, Recurrence) and "linear_key_head_dim" in shape else "self_attn"
    path = f"layers.{number}.{'mixer' if family(shape) == 'nemotron_h' else block}"
    if isinstance(mixer, Attention):
        yield from _attention(shape, path, mixer)
    elif isinstance(mixer, Latent):
        yield from _latent(shape, path, mixer)
    elif isinstance(mixer, Recurrence):
        hidden, width = shape["hidden_size"], mixer.heads * mixer.value_size
        inward = "in_proj_qkv" if block == "linear_attn" else "in_proj"
        yield Matrix(f"{path}.{inward}", hidden * (mixer.channels + width))  # with the output's gate
        yield Matrix(f"{path}.out_proj", width * hidden)
    elif isinstance(mixer, OtherRecurrence):
        raise UnknownShape


def _attention(shape: Shape, path: str, layer: Attention) -> Iterator[Matrix]:
    hidden, gates = shape["hidden_size"], 2 if shape.get("attn_output_gate") else 1
    yield Matrix(f"{path}.q_proj", gates * hidden * layer.query_heads * layer.key_size)
    yield Matrix(f"{path}.k_proj", hidden * layer.heads * layer.key_size, most_parts=layer.heads)
    yield Matrix(f"{path}.v_proj", hidden * layer.heads * layer.value_size, most_parts=layer.heads)
    yield Matrix(f"{path}.o_proj", layer.query_heads * layer.value_size * hidden)


def _latent(shape: Shape, path: str, layer: Latent) -> Iterator[Matrix]:
    hidden, heads, query_rank = shape["hidden_size"], shape["num_attention_heads"], shape.get("q_lora_rank")
    key_size, value_size = shape["qk_nope_head_dim"], shape["v_head_dim"]
    if query_rank:
        yield Matrix(f"{path}.q_a_proj", hidden * query_rank, most_parts=1)
        yield Matrix(f"{path}.q_b_proj", query_rank * heads * (key_size + layer.rope_size))
    else:
        yield Matrix(f"{path}.q_proj", hidden * heads * (key_size + layer.rope_size))
    yield Matrix(f"{path}.kv_a_proj_with_mqa", hidden * (layer.rank + layer.rope_size), most_parts=1)
    yield Matrix(f"{path}.kv_b_proj", layer.rank * heads * (key_size + value_size))
    yield Matrix(f"{path}.o_proj", heads * value_size * hidden)
    if shape.get("mla_use_output_gate"):
        yield Matrix(f"{path}.g_proj", hidden * heads * value_size)
    if layer.indexer_bytes:
        inputs = (query_rank or hidden) * shape["index_n_heads"] + hidden
        yield Matrix(f"{path}.indexer.wq_b", inputs * shape["index_head_dim"], most_parts=1)


def _feed_forward(shape: Shape, number: int, kind: str) -> Iterator[Matrix]:
    path, hidden = f"layers.{number}", shape["hidden_size"]
    if family(shape) == "nemotron_h":  # where an MLP is a layer of its own
        if kind == DENSE:
            yield from _mlp(shape, f"{path}.mixer", hidden, shape["intermediate_size"])
        elif kind == EXPERTS:
            yield from _experts(shape, f"{path}.mixer")
    elif "enable_moe_block" in shape:  # Gemma 4 has its experts beside an MLP
        yield from _mlp(shape, f"{path}.mlp", hidden, shape["intermediate_size"])
        if shape["enable_moe_block"]:
            yield from _experts(shape, f"{path}.moe")
    elif _has_experts(shape, number):
        yield from _experts(shape, f"{path}.mlp")
    else:
        yield from _mlp(shape, f"{path}.mlp", hidden, _dense_width(shape, number))


def _has_experts(shape: Shape, number: int) -> bool:
    if not expert_count(shape) or number in (shape.get("mlp_only_layers") or ()):
        return False
    if number < (shape.get("first_k_dense_replace") or shape.get("num_dense_layers") or 0):
        return False
    frequency = shape.get("moe_layer_freq") or 1
    if isinstance(frequency, list):
        return bool(frequency[number])
    step = shape.get("interleave_moe_layer_step") or shape.get("decoder_sparse_step") or 1
    return not (number % frequency or (number + 1) % step)


def _dense_width(shape: Shape, number: int) -> int:
    if shape.get("block_configs"):
        block = shape["block_configs"][number]["ffn"]
        width = 0 if block["no_op"] else int(2 * block["ffn_mult"] * shape["hidden_size"] / 3)
        return math.ceil(width / 256) * 256
    own_width = shape.get("intermediate_size_mlp") or shape.get("dense_intermediate_size")
    return int(own_width or shape["intermediate_size"])


def _experts(shape: Shape, path: str) -> Iterator[Matrix]:
    hidden, count, width = shape["hidden_size"], expert_count(shape), expert_width(shape)
    latent_size = shape.get("moe_latent_size") or shape.get("routed_expert_hidden_size")
    yield Matrix(f"{path}.gate", hidden * count, most_parts=1, is_linear=False)
    yield from _mlp(shape, f"{path}.experts.0", latent_size or hidden, count * width)
    if latent_size:
        yield Matrix(f"{path}.latent_proj", 2 * hidden * latent_size, most_parts=1, is_linear=False)
    shared = (
        shape.get("n_shared_experts") or shape.get("num_shared_experts") or int(family(shape) == "llama4")
    )
    shared_width = next(filter(None, map(shape.get, _SHARED_WIDTHS)), shared * width)
    yield from _mlp(shape, f"{path}.shared_experts", hidden, shared_width)


def _mlp(shape: Shape, path: str, size: int, width: int) -> Iterator[Matrix]:
    if family(shape) not in _UNGATED_FAMILIES:
        yield Matrix(f"{path}.gate_proj", size * width)
    yield Matrix(f"{path}.up_proj", size * width)
    yield Matrix(f"{path}.down_proj", width * size)
