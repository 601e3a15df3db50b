"""TransMLA's model for vLLM."""

from importlib import import_module
from typing import Any

deepseek = import_module("vllm.model_executor.models.deepseek_v2")
layers = import_module("transmla_layers")


class TransMlaForCausalLM(deepseek.DeepseekV3ForCausalLM):  # type: ignore[name-defined, misc]
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        config = vllm_config.model_config.hf_config
        layers.make_dense(config)
        if vllm_config.device_config.device_type == "cpu":
            # Its CPU kernel for plain RoPE misreads the slices that MLA passes it, without an error.
            vllm_config.compilation_config.custom_ops.append("-rotary_embedding")
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        layers.adapt_attention(self, config)
        if config.tie_word_embeddings:  # which vLLM's DeepSeek ignores
            self.lm_head.weight = self.model.embed_tokens.weight
