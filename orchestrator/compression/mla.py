"""A model's MLA twin: its shape as a dense DeepSeek-V3, which shows what a conversion would buy."""

from collections.abc import Callable
from typing import ClassVar, Self

from msgspec.structs import replace

from orchestrator.config import shape
from orchestrator.config.shape_quantization import declared_quantization
from orchestrator.config.shape_weights import weight_bytes
from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.method import Method
from orchestrator.records.model import Model

VLLM_LATENT_SIZES = (320, 512, 576)
_KEPT = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers", "vocab_size")
_KEPT_IF_GIVEN = ("hidden_act", "rms_norm_eps", "rope_theta", "tie_word_embeddings", "torch_dtype", "dtype")
# No layer uses experts, but the engines want to be told about them.
_UNUSED_EXPERTS = {
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "moe_layer_freq": 1,
    "moe_intermediate_size": 256,
    "num_nextn_predict_layers": 0,
}


class Mla(Method, frozen=True, kw_only=True):
    rope_size: int
    rank: int = 0

    parameter: ClassVar[str | None] = "RANK"
    needs_dummy_weights: ClassVar[bool] = True

    def given(self, text: str, find_model: Callable[[str], Model]) -> Self:
        if int(text) < 1:
            raise ValueError
        return replace(self, rank=int(text))

    def offered_by(self, backend_kind: str) -> bool:
        return backend_kind in ("vllm", "sglang")

    def why_not(
        self, model: Model, layout: Layout | None, backend: BackendConfig, on_gpu: bool
    ) -> str | None:
        plain = layout and layout.is_uniform and not layout.is_mla and weight_bytes(model.config)
        if (
            not (layout and plain)
            or shape.expert_count(model.config)
            or "block_configs" in model.config
            or declared_quantization(model.config)
        ):
            return "only a dense, unquantized model with full MHA or GQA attention has an MLA twin"
        if backend.kind == "sglang":
            return None
        if self.rank + self.rope_size not in VLLM_LATENT_SIZES:
            return f"vLLM takes the ranks {[size - self.rope_size for size in VLLM_LATENT_SIZES]}"
        return (
            "vLLM's MLA prefill does not take heads of size 64" if layout.layers[0].key_size == 64 else None
        )

    def served_model(self, model: Model) -> Model:
        source = shape.text_shape(model.config)
        head_size = source.get("head_dim") or source["hidden_size"] // source["num_attention_heads"]
        config = {
            "architectures": ["DeepseekV3ForCausalLM"],
            "model_type": "deepseek_v3",
            **{key: source[key] for key in (*_KEPT, *_KEPT_IF_GIVEN) if key in source},
            "max_position_embeddings": shape.context_tokens(model.config),
            "num_key_value_heads": source["num_attention_heads"],
            "q_lora_rank": None,
            "kv_lora_rank": self.rank,
            "qk_rope_head_dim": self.rope_size,
            "qk_nope_head_dim": head_size,
            "v_head_dim": head_size,
            "first_k_dense_replace": source["num_hidden_layers"],
            **_UNUSED_EXPERTS,
        }
        return replace(model, path=f"twin/{model.name}", config=config, checkpoint_bytes=None)


METHOD = Mla
