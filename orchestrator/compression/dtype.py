"""Keys and values in a narrower data type."""

import math
from typing import Any

from msgspec.structs import replace

from orchestrator.records.config import BackendConfig, Positive
from orchestrator.records.layout import Layout
from orchestrator.records.method import Method
from orchestrator.records.model import Model


class Dtype(Method, frozen=True, kw_only=True):
    key_bits: Positive
    value_bits: Positive
    scale_bytes: int = 0  # for each head and token
    plain_layers: int = 0  # left at full width, except in hybrid models
    on_mla: bool = False
    engine_args: dict[str, dict[str, Any]]

    def offered_by(self, backend_kind: str) -> bool:
        return backend_kind in self.engine_args

    def why_not(
        self, model: Model, layout: Layout | None, backend: BackendConfig, on_gpu: bool
    ) -> str | None:
        if layout and layout.is_mla and not self.on_mla:
            return "MLA kernels do not take this KV type"
        if not on_gpu and (self.scale_bytes or self.key_bits < 8):
            return "this KV type has no CPU kernel"
        return None

    def args(self, model: Model, backend_kind: str) -> dict[str, Any]:
        return self.engine_args[backend_kind]

    def layout(self, plain: Layout) -> Layout:
        groups, spared = [], 0 if plain.has_state else self.plain_layers
        for layers in plain.layers:
            key_bytes, value_bytes = (
                layers.key_size * self.key_bits / 8,
                layers.value_size * self.value_bits / 8,
            )
            head_bytes = (
                math.ceil(key_bytes) + math.ceil(value_bytes) + self.scale_bytes + layers.fp8_extra_bytes
            )
            here = min(spared, layers.count)
            groups += [
                replace(layers, count=layers.count - here, head_bytes=head_bytes),
                replace(layers, count=here),
            ]
            spared -= here
        return replace(plain, layers=tuple(layers for layers in groups if layers.count))


METHOD = Dtype
