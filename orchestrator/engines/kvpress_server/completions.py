"""Turns the body of an OpenAI request into the events of its reply."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch
from tokenizers.decoders import DecodeStream
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from .generation import Generation, Job
from .prefill import Prefiller
from .presses import Presses

Json = dict[str, Any]
_GREEDY = {"temperature": 0, "frequency_penalty": 0, "presence_penalty": 0, "repetition_penalty": 1}


class Completions:
    def __init__(self, options: Namespace) -> None:
        self.model = _load_model(options)
        self._tokenizer = AutoTokenizer.from_pretrained(options.model)
        self._prefiller, self._presses = Prefiller(self.model), Presses(options.press_modules)
        self._context_tokens = options.max_model_len

    def events(self, body: Json) -> Iterator[Json]:
        job = self._job(body)
        generation = Generation(self.model, self._prefiller, job)
        decoder, count = DecodeStream(skip_special_tokens=True), 0
        for logits in generation.logits():
            count += 1
            token = int(logits.argmax())
            text = decoder.step(self._tokenizer.backend_tokenizer, token) or ""
            choice: Json = {"delta": {"content": text}} if "messages" in body else {"text": text}
            if body.get("logprobs") and "prompt" in body:
                choice["logprobs"] = {"top_logprobs": [self._likeliest(logits, body["logprobs"])]}
            yield {"choices": [{"index": 0, **choice}]}
        finish_reason = "length" if count == job.max_tokens else "stop"
        usage = {
            "prompt_tokens": len(job.ids),
            "completion_tokens": count,
            "kv_cache_bytes": generation.cache_bytes,
        }
        yield {"choices": [{"index": 0, "finish_reason": finish_reason}], "usage": usage}

    def _job(self, body: Json) -> Job:
        for name, greedy in _GREEDY.items():
            if body.get(name, greedy) != greedy:
                raise ValueError(f"this server decodes greedily, so {name} must be {greedy}")
        if body.get("echo"):
            raise ValueError("a press acts after the prompt, so a task that scores the prompt cannot show it")
        ids, compressed_tokens = self._prompt(body)
        max_tokens = body.get("max_tokens", 16)
        if len(ids) + max_tokens > self._context_tokens:
            raise ValueError(f"the prompt and its reply are longer than {self._context_tokens} tokens")
        ends = self.model.generation_config.eos_token_id
        expected_ids = []
        if body.get("expected_text"):
            expected_ids = self._tokenizer.encode(body["prompt"] + body["expected_text"])[len(ids) :]
        return Job(
            ids=ids,
            compressed_tokens=compressed_tokens,
            press=self._presses.build(body.get("press")),
            max_tokens=max_tokens,
            stop_ids=[] if body.get("ignore_eos") else ends if isinstance(ends, list) else [ends],
            expected_ids=expected_ids,
            reuse_prefill=body.get("reuse_prefill", False),
        )

    def _prompt(self, body: Json) -> tuple[list[int], int]:
        """Its ids, and how many of them are compressed."""
        prompt = body.get("prompt")
        if "messages" in body:
            prompt = self._tokenizer.apply_chat_template(
                body["messages"], add_generation_prompt=True, return_dict=False
            )
        if isinstance(prompt, list):
            if isinstance(prompt[0], list):  # a batch of one
                (prompt,) = prompt
            return prompt, len(prompt)
        encoded = self._tokenizer(prompt, return_offsets_mapping=True)
        compressed_chars = len(body["prompt"]) - body.get("uncompressed_chars", 0)
        return encoded["input_ids"], sum(end <= compressed_chars for _, end in encoded["offset_mapping"])

    def _likeliest(self, logits: Any, count: int) -> dict[str, float]:
        best = logits.float().log_softmax(-1).topk(count)
        tokens = self._tokenizer.convert_ids_to_tokens(best.indices.tolist())
        return dict(zip(tokens, best.values.tolist(), strict=True))


def _load_model(options: Namespace) -> Any:
    config = AutoConfig.from_pretrained(options.model)
    dtype = options.dtype
    if dtype == "auto":  # 16 bits, as on the serving engines
        dtype = "float16" if config.dtype == torch.float16 else "bfloat16"
    settings = {"dtype": getattr(torch, dtype), "attn_implementation": options.attention_backend}
    if options.load_format == "dummy":
        model = AutoModelForCausalLM.from_config(config, **settings)
    else:
        model = AutoModelForCausalLM.from_pretrained(options.model, **settings)
    return model.to(options.device).eval()
