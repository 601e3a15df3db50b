"""What a KV cache holds for each token."""

from msgspec import Struct


class Layers(Struct, frozen=True, kw_only=True):
    """Attention layers that keep the same."""

    count: int
    heads: int
    key_size: int
    value_size: int  # 0 for MLA, whose one latent vector serves as both
    head_bytes: float  # for each token
    window: int | None = None


class Layout(Struct, frozen=True):
    layers: tuple[Layers, ...]
    has_state: bool = False  # recurrent layers keep a fixed state for each sequence, which is not counted

    @property
    def is_mla(self) -> bool:
        return not self.layers[0].value_size

    @property
    def is_uniform(self) -> bool:
        """Whether a sequence's bytes are simply its tokens times the bytes per token."""
        return not self.has_state and not any(layers.window for layers in self.layers)

    def elements_per_layer(self, tensor_parallel: int) -> int:
        return max(1, self.layers[0].heads // tensor_parallel) * (
            self.layers[0].key_size + self.layers[0].value_size
        )

    def sequence_bytes(self, tokens: int, tensor_parallel: int = 1) -> float:
        """On each GPU. With fewer KV heads than GPUs, as with MLA's one, each GPU keeps a copy."""
        return sum(
            layers.count
            * max(1, layers.heads // tensor_parallel)
            * layers.head_bytes
            * min(tokens, layers.window or tokens)
            for layers in self.layers
        )
