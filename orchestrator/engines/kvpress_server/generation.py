"""One greedy reply from a compressed cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import kvpress
import torch

from .prefill import Prefiller


@dataclass(frozen=True)
class Job:
    ids: list[int]
    compressed_tokens: int  # the rest of the prompt comes after the press
    press: Any
    max_tokens: int
    stop_ids: list[int]
    expected_ids: list[int]  # the reply ends with these, or with its first other token
    reuse_prefill: bool


class Generation:
    def __init__(self, model: Any, prefiller: Prefiller, job: Job) -> None:
        self._model, self._job = model, job
        if job.reuse_prefill and prefiller.can_replay(job.press):
            prefilled = prefiller.replay(job.ids, job.compressed_tokens, job.press)
        else:
            prefilled = prefiller.prefill(job.ids[: job.compressed_tokens], job.press)
        self._cache, self._prefill_logits = prefilled.cache, prefilled.logits
        self.cache_bytes: int = sum(layer.keys.nbytes + layer.values.nbytes for layer in self._cache.layers)
        closes_the_gaps = isinstance(job.press, kvpress.KeyRerotationPress)
        self._position = self._cache.get_seq_length() if closes_the_gaps else job.compressed_tokens

    def logits(self) -> Iterator[Any]:
        """Those from which each token of the reply is taken."""
        job = self._job
        if job.expected_ids:  # one pass checks them all
            expected = job.expected_ids[: job.max_tokens]
            for row, wanted in zip(self._after_the_prompt(expected[:-1]), expected, strict=True):
                yield row
                if row.argmax() != wanted:
                    return
            return
        (row,) = self._after_the_prompt([])
        for _ in range(job.max_tokens - 1):
            yield row
            token = int(row.argmax())
            if token in job.stop_ids:
                return
            (row,) = self._feed([token], 1)
        yield row

    def _after_the_prompt(self, further: list[int]) -> list[Any]:
        """The logits after the prompt's last token, and after each further one."""
        question = self._job.ids[self._job.compressed_tokens :]
        if question:
            return self._feed(question + further, 1 + len(further))
        return [*self._prefill_logits, *(self._feed(further, len(further)) if further else [])]

    def _feed(self, ids: list[int], rows: int) -> list[Any]:
        # The mask for several tokens has the first layer's length, and some presses leave each its own.
        are_uneven = len({layer.keys.shape[2] for layer in self._cache.layers}) > 1
        if are_uneven and len(ids) > 1:
            return [row for token in ids for row in self._feed([token], 1)][-rows:]
        positions = list(range(self._position, self._position + len(ids)))
        self._position += len(ids)
        output = self._model(
            input_ids=torch.tensor([ids], device=self._model.device),
            position_ids=torch.tensor([positions], device=self._model.device),
            past_key_values=self._cache,
            logits_to_keep=rows,
        )
        return list(output.logits[0])
