"""Fills a cache with a prompt, under a press."""

from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import Any

import kvpress
import torch
from transformers import DynamicCache


@dataclass(frozen=True)
class Prefilled:
    cache: Any
    logits: Any  # for the token after the whole prompt


@dataclass(frozen=True)
class _Recording:
    ids: list[int]
    whole: Prefilled
    attention_inputs: list[dict[str, Any]]  # by layer


class Prefiller:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._attentions = [layer.self_attn for layer in model.model.layers]
        self._recording: _Recording | None = None

    def prefill(self, ids: list[int], press: Any) -> Prefilled:
        cache = DynamicCache()
        with press(self._model) if press else nullcontext():
            tokens = torch.tensor([ids], device=self._model.device)
            output = self._model(input_ids=tokens, past_key_values=cache, logits_to_keep=1)
        return Prefilled(cache, output.logits[0])

    def can_replay(self, press: Any) -> bool:
        """A plain press acts on a layer after its attention, so the prefill is the same under any."""
        if press is None:
            return True
        reads_attention_weights = self._model.config._attn_implementation == "eager"
        return type(press).__call__ is kvpress.BasePress.__call__ and not reads_attention_weights

    def replay(self, ids: list[int], tokens: int, press: Any) -> Prefilled:
        """The first so many tokens. The model runs only if the last prompt was another."""
        if not (self._recording and self._recording.ids == ids):
            self._recording = None  # frees its memory first
            self._recording = self._record(ids)
        recording, cache = self._recording, DynamicCache()
        if press:
            press.post_init_from_model(self._model)
        for number, attention in enumerate(self._attentions):
            layer = recording.whole.cache.layers[number]
            cache.update(layer.keys[:, :, :tokens].clone(), layer.values[:, :, :tokens].clone(), number)
            attention.masked_key_indices = None  # a real prefill clears those of the last press
            attention.rotary_emb = self._model.model.rotary_emb
            if press:
                inputs = _shortened(recording.attention_inputs[number], tokens)
                press.forward_hook(attention, [], inputs | {"past_key_values": cache}, [None, None])
        return Prefilled(cache, recording.whole.logits)

    def _record(self, ids: list[int]) -> _Recording:
        inputs: list[dict[str, Any]] = []

        def note(module: Any, arguments: Any, named: dict[str, Any]) -> None:
            inputs.append(dict(named))

        with ExitStack() as hooks:
            for attention in self._attentions:
                hooks.enter_context(attention.register_forward_pre_hook(note, with_kwargs=True))
            return _Recording(ids, self.prefill(ids, None), inputs)


def _shortened(inputs: dict[str, Any], tokens: int) -> dict[str, Any]:
    return inputs | {
        "hidden_states": inputs["hidden_states"][:, :tokens],
        "position_embeddings": tuple(part[:, :tokens] for part in inputs["position_embeddings"]),
        "position_ids": inputs["position_ids"][:, :tokens],
        "cache_position": inputs["cache_position"][:tokens],
    }
