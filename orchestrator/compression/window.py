"""A sliding window imposed on a model that was trained without one."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.method import Method
from orchestrator.records.model import Model


class Window(Method, frozen=True, kw_only=True):
    tokens: int = 0

    parameter: ClassVar[str | None] = "TOKENS"
    grows_capacity: ClassVar[bool] = False

    def given(self, text: str, find_model: Callable[[str], Model]) -> Self:
        if int(text) < 1:
            raise ValueError
        return replace(self, tokens=int(text))

    def offered_by(self, backend_kind: str) -> bool:
        return backend_kind == "vllm"

    def why_not(
        self, model: Model, layout: Layout | None, backend: BackendConfig, on_gpu: bool
    ) -> str | None:
        if not layout or layout.is_mla or not layout.is_uniform or "num_hidden_layers" not in model.config:
            return (
                "a window can be imposed only on a text model with full MHA or GQA attention in every layer"
            )
        return None

    def args(self, model: Model, backend_kind: str) -> dict[str, Any]:
        layer_types = ["sliding_attention"] * model.config["num_hidden_layers"]
        return {
            "hf_overrides": {
                "sliding_window": self.tokens,
                "use_sliding_window": True,
                "layer_types": layer_types,
            }
        }

    def layout(self, plain: Layout) -> Layout:
        return replace(plain, layers=tuple(replace(layers, window=self.tokens) for layers in plain.layers))


METHOD = Window
