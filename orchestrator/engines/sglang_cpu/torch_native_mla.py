"""A plugin of SGLang that lets its plain PyTorch path serve MLA models."""

from importlib import import_module
from typing import Any


def register() -> None:
    # By default a prefill expands the latent into heads, which this kernel cannot read from the cache.
    handlers = import_module("sglang.srt.models.deepseek_common.attention_backend_handler")
    handlers.AttentionBackendRegistry.register("torch_native", lambda *_: handlers.AttnForwardMethod.MLA)

    # Its rotary embedding for CPUs takes only YaRN, which an MLA twin does not have.
    factory: Any = import_module("sglang.srt.layers.rotary_embedding.factory")
    for_yarn = factory.get_rope_cpu

    def get_rope(*arguments: Any) -> Any:
        rope_scaling = arguments[5]
        return for_yarn(*arguments) if rope_scaling else factory.get_rope(*arguments[:8])

    factory.get_rope_cpu = get_rope
