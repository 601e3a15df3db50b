"""A plugin of vLLM that names the model for a TransMLA checkpoint."""

from contextlib import suppress
from importlib import import_module


def register() -> None:
    registry = import_module("vllm").ModelRegistry
    for architecture in ("LlamaMLAForCausalLM", "DeepseekV3ForCausalLM"):
        registry.register_model(architecture, "transmla_vllm_model:TransMlaForCausalLM")

    # Its authors' own model takes precedence where it is installed, and this release can import it.
    with suppress(ImportError):
        import_module("transmla.vllm_registry.deepseek")
