"""A press of one's own. It runs in the engine's environment."""

from dataclasses import dataclass

import torch
from kvpress import ScorerPress


@dataclass
class EndsPress(ScorerPress):
    """Keeps both ends of the prompt, and evicts its middle."""

    def score(self, module, hidden_states, keys, values, attentions, kwargs):
        tokens = keys.shape[2]
        from_the_middle = (torch.arange(tokens, device=keys.device) - tokens / 2).abs()
        return from_the_middle.expand(keys.shape[:3])
