"""What a model's KV cache holds, read from its config.json. An unknown layout is None, never a guess."""

from collections import Counter

from msgspec.structs import replace

from orchestrator.config.shape import text_shape
from orchestrator.config.shape_layers import (
    Attention,
    Latent,
    OtherRecurrence,
    Recurrence,
    UnknownShape,
    mixers,
)
from orchestrator.records.layout import Layers, Layout, States
from orchestrator.records.model import Shape


def kv_layout(config: Shape, element_bytes: int) -> Layout | None:
    try:
        found = mixers(config)
    except UnknownShape:
        return None
    attending = [mixer for mixer in found if isinstance(mixer, Attention | Latent)]
    if not attending:
        return None
    is_sparse = bool(text_shape(config).get("index_head_dim"))
    counts = Counter(_one_layer(mixer, element_bytes, is_sparse) for mixer in attending)
    layers = [replace(layer, count=count) for layer, count in counts.items()]
    indexers = [mixer.indexer_bytes for mixer in attending if mixer.indexer_bytes]
    if len(set(indexers)) > 1:
        return None
    recurrent = [mixer for mixer in found if isinstance(mixer, Recurrence | OtherRecurrence)]
    return Layout(
        tuple(sorted(layers, key=lambda group: group.window or 0)),
        has_state=bool(recurrent),
        states=_states(recurrent[0], len(recurrent), element_bytes) if recurrent else None,
        indexers=len(indexers),
        indexer_bytes=max(indexers, default=0),
    )


def _one_layer(mixer: Attention | Latent, element_bytes: int, is_sparse: bool) -> Layers:
    if isinstance(mixer, Attention):
        return Layers(
            count=1,
            heads=mixer.heads,
            key_size=mixer.key_size,
            value_size=mixer.value_size,
            head_bytes=(mixer.key_size + mixer.value_size) * element_bytes,
            window=mixer.window,
        )
    size = mixer.rank + mixer.rope_size
    # The sparse kernels leave RoPE at 16 bits, and add a float32 scale for every 128 other elements.
    extra_bytes = mixer.rope_size + mixer.rank // 128 * 4 if is_sparse else 0
    return Layers(
        count=1,
        heads=1,
        key_size=size,
        value_size=0,
        head_bytes=size * element_bytes,
        fp8_extra_bytes=extra_bytes,
    )


def _states(mixer: Recurrence | OtherRecurrence, count: int, element_bytes: int) -> States | None:
    if isinstance(mixer, OtherRecurrence):
        return None
    return States(
        count=count,
        convolution_bytes=mixer.channels * (mixer.kernel_tokens - 1) * element_bytes,
        elements=mixer.heads * mixer.value_size * mixer.key_size,
        element_bytes=element_bytes,
    )
