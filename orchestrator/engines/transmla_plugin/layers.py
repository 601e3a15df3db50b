"""What a TransMLA checkpoint has otherwise than DeepSeek-V3. Both engines name these layers alike."""

from importlib import import_module
from typing import Any

torch = import_module("torch")
_LATENT_NORMS = ("kv_a_layernorm", "q_a_layernorm")
_READ_OF_EXPERTS = ("n_routed_experts", "n_shared_experts", "n_group")
_BIASED_PROJECTIONS = ("q_proj", "kv_a_proj_with_mqa")


class NoNorm(torch.nn.Module):  # type: ignore[name-defined, misc]
    """Has no weight, so a kernel that fuses the norm fails, and does not apply one."""

    def forward(self, latent: Any) -> Any:
        return latent.contiguous()  # as a norm's output is, which kernels rely on


def make_dense(config: Any) -> None:
    """The checkpoint says nothing of experts, and DeepSeek's default is 256 from the fourth layer on."""
    config.first_k_dense_replace = config.num_hidden_layers
    config.moe_layer_freq = 1
    config.routed_scaling_factor = 1.0
    for name in _READ_OF_EXPERTS:  # with trust_remote_code the config is the checkpoint's class, a Llama's
        setattr(config, name, getattr(config, name, 1))


def adapt_attention(model: Any, config: Any) -> None:
    """Before the weights load. An engine would keep a norm that they lack, and skip a bias that they have."""
    if not getattr(config, "qk_latent_layernorm", True):
        for parent, name in _layers_named(model, _LATENT_NORMS):
            setattr(parent, name, NoNorm())
    if getattr(config, "attention_bias", False):
        for parent, name in _layers_named(model, _BIASED_PROJECTIONS):
            _add_bias(getattr(parent, name))


def _layers_named(model: Any, names: tuple[str, ...]) -> list[tuple[Any, str]]:
    found = [
        (parent, name) for parent in model.modules() for name, _ in parent.named_children() if name in names
    ]
    if not found:
        raise RuntimeError(f"this release cannot serve TransMLA: its DeepSeek-V3 has no {names[0]}")
    return found


def _add_bias(linear: Any) -> None:
    linear.bias = torch.nn.Parameter(linear.weight.new_zeros(len(linear.weight)), requires_grad=False)
    linear.bias.output_dim = 0
    linear.bias.weight_loader = linear.weight_loader
