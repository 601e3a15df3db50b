"""What a KV cache holds for each token, and for each sequence."""

import math

from msgspec import Struct
from msgspec.structs import replace


class Layers(Struct, frozen=True, kw_only=True):
    """Attention layers that keep the same."""

    count: int
    heads: int
    key_size: int
    value_size: int  # 0 for MLA, whose one latent vector serves as both
    head_bytes: float  # for each token
    window: int | None = None
    fp8_extra_bytes: int = 0  # that a head takes in fp8, over one for each element

    def token_bytes(self, tensor_parallel: int) -> float:
        """On each GPU. With fewer KV heads than GPUs, as with MLA's one, each GPU keeps a copy."""
        return self.count * max(1, self.heads // tensor_parallel) * self.head_bytes


class States(Struct, frozen=True, kw_only=True):
    """Recurrent layers, which keep a state of one size for each sequence."""

    count: int
    convolution_bytes: int
    elements: int
    element_bytes: int

    def layer_bytes(self, tensor_parallel: int) -> float:
        return (self.convolution_bytes + self.elements * self.element_bytes) / tensor_parallel


class Layout(Struct, frozen=True):
    layers: tuple[Layers, ...]
    has_state: bool = False
    states: States | None = None  # None also where their size is unknown
    indexers: int = 0  # layers of sparse attention, which keep a further key on every GPU, in its own type
    indexer_bytes: int = 0
    is_fp8: bool = False  # without being asked
    # The rest depends on the engine.
    frees_windows: bool = True  # or else a windowed layer keeps every token all the same
    window_pool: float | None = None  # the size of a pool for windowed layers alone, over that of the others
    stages: int = 1  # of a pipeline

    @property
    def is_mla(self) -> bool:
        return not self.layers[0].value_size

    @property
    def is_uniform(self) -> bool:
        """Whether every layer attends to every token."""
        return not self.has_state and not any(layers.window for layers in self.layers)

    @property
    def is_linear(self) -> bool:
        """Whether a sequence's bytes are simply its tokens times the bytes per token."""
        return self.is_uniform or not (self.has_state or self.frees_windows)

    def elements_per_layer(self, tensor_parallel: int) -> int:
        return max(1, self.layers[0].heads // tensor_parallel) * (
            self.layers[0].key_size + self.layers[0].value_size
        )

    def kept_tokens(self, layers: Layers, tokens: int) -> int:
        return min(tokens, layers.window) if layers.window and self.frees_windows else tokens

    def sequence_bytes(self, tokens: int, tensor_parallel: int = 1) -> float:
        """Of all stages, on each tensor-parallel GPU, without the states."""
        return tokens * self.indexers * self.indexer_bytes + sum(
            layers.token_bytes(tensor_parallel) * self.kept_tokens(layers, tokens) for layers in self.layers
        )

    def capacity_token_bytes(self, tensor_parallel: int) -> float:
        """What a token of capacity costs on the fullest GPU."""
        windowed_bytes = sum(layers.token_bytes(tensor_parallel) for layers in self.layers if layers.window)
        spared_bytes = windowed_bytes * (1 - (self.window_pool or 1))
        count = sum(layers.count for layers in self.layers)
        return (
            (self.sequence_bytes(1, tensor_parallel) - spared_bytes) * math.ceil(count / self.stages) / count
        )

    def in_fp8(self) -> "Layout":
        narrow = [
            replace(layers, head_bytes=layers.key_size + layers.value_size + layers.fp8_extra_bytes)
            for layers in self.layers
        ]
        return replace(self, layers=tuple(narrow), is_fp8=True)
