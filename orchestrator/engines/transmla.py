"""Serves what TransMLA's converter writes as a dense DeepSeek-V3, with the modules in transmla_plugin/."""

from functools import cache
from pathlib import Path

from orchestrator.engines.installable import plugin_files
from orchestrator.records.model import Shape

_LLAMA_LIKE = ("LlamaMLAForCausalLM", "DeepseekV3ForCausalLM")  # the second is from --deepseek-style
SGLANG_ENVIRONMENT = {"SGLANG_EXTERNAL_MODEL_PACKAGE": "transmla_sglang"}
# SGLang knows MLA by the architecture's name. Where it does not load our model, it goes on with its own,
# which would compute something else. So it gets an activation that only ours replaces, and its own refuses.
SGLANG_OVERRIDES = {"architectures": ["DeepseekV3ForCausalLM"], "hidden_act": "transmla_plugin_not_loaded"}


def is_converted(config: Shape) -> bool:
    return "qk_latent_layernorm" in config or _architecture(config).endswith("MLAForCausalLM")


def why_unservable(config: Shape) -> str | None:
    difference = _difference_from_deepseek(config) if is_converted(config) else None
    if not difference:
        return None
    return (
        "the engine serves a TransMLA checkpoint as DeepSeek-V3, and so would not compute this one: "
        f"{difference}"
    )


def vllm_files() -> dict[str, str]:
    plugin = plugin_files("vllm.general_plugins", "transmla_vllm", _source("vllm_registration.py"))
    return plugin | {
        "transmla_vllm_model.py": _source("vllm_model.py"),
        "transmla_layers.py": _source("layers.py"),
    }


def sglang_files() -> dict[str, str]:
    return {
        "transmla_sglang/__init__.py": "",
        "transmla_sglang/model.py": _source("sglang_model.py"),
        "transmla_layers.py": _source("layers.py"),
    }


def _difference_from_deepseek(config: Shape) -> str | None:
    if _architecture(config) not in _LLAMA_LIKE:
        return f"{_architecture(config)} has other layers; convert a Llama, Qwen2 or Mistral model"
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope_type = rope.get("rope_type") or rope.get("type") or "default"
    if rope_type != "default":
        return f"DeepSeek's YaRN would replace its RoPE scaling ({rope_type}); convert a model without any"
    if config.get("hidden_act", "silu") != "silu" or config.get("mlp_bias"):
        return "its MLP has a bias, or another activation than SiLU"
    if config.get("attention_bias") and config.get("q_lora_rank"):
        return "the fused low-rank projection would drop its bias; convert without --q-lora-rank"
    return None


def _architecture(config: Shape) -> str:
    return str((config.get("architectures") or [""])[0])


@cache
def _source(name: str) -> str:
    return (Path(__file__).with_name("transmla_plugin") / name).read_text()
