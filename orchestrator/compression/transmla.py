"""A checkpoint that TransMLA converted, served in place of its source model."""

from collections.abc import Callable
from typing import ClassVar, Self

from msgspec.structs import replace

from orchestrator.compression.mla import VLLM_LATENT_SIZES
from orchestrator.config.shape import text_shape
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.method import Method
from orchestrator.records.model import Model

_UNCHANGED = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")


class TransMla(Method, frozen=True, kw_only=True):
    checkpoint: Model | None = None

    parameter: ClassVar[str | None] = "MODEL"

    def given(self, text: str, find_model: Callable[[str], Model]) -> Self:
        checkpoint = find_model(text)
        if not checkpoint.config.get("kv_lora_rank"):
            raise UsageError(f"transmla:{text} is not converted: its config.json has no kv_lora_rank")
        return replace(self, checkpoint=checkpoint)

    def offered_by(self, backend_kind: str) -> bool:
        return backend_kind in ("vllm", "sglang")

    def why_not(
        self, model: Model, layout: Layout | None, backend: BackendConfig, on_gpu: bool
    ) -> str | None:
        source, converted = text_shape(model.config), self.served_model(model).config
        differing = [key for key in _UNCHANGED if source.get(key) != converted.get(key)]
        if differing:
            return f"the checkpoint was not converted from {model.name}: its {differing[0]} differs"
        latent_size = converted["kv_lora_rank"] + converted.get("qk_rope_head_dim", 0)
        if backend.kind == "vllm" and latent_size not in VLLM_LATENT_SIZES:
            return (
                f"vLLM takes a rank and RoPE size that add up to one of {list(VLLM_LATENT_SIZES)}, "
                f"not {latent_size}; use sglang, or convert with another --kv-lora-rank"
            )
        return None

    def served_model(self, model: Model) -> Model:
        checkpoint = self.checkpoint or model
        return replace(checkpoint, name=model.name, tensor_parallel=model.tensor_parallel)


METHOD = TransMla
