"""TransMLA's model for SGLang, in place of its DeepSeek-V3."""

from importlib import import_module
from typing import Any

deepseek = import_module("sglang.srt.models.deepseek_v2")
layers = import_module("transmla_layers")


class DeepseekV3ForCausalLM(deepseek.DeepseekV3ForCausalLM):  # type: ignore[name-defined, misc]
    def __init__(self, config: Any, quant_config: Any = None, prefix: str = "") -> None:
        config.hidden_act = "silu"  # see SGLANG_OVERRIDES
        layers.make_dense(config)
        super().__init__(config, quant_config, prefix)
        layers.adapt_attention(self, config)

    @classmethod
    def get_model_config_for_expert_location(cls, config: Any) -> None:
        """It has no experts to place."""


EntryClass = DeepseekV3ForCausalLM
