"""The KV-Compress fork of vLLM 0.6.0 (IsaacRe/vllm-kvcompress), from an environment that the user built."""

import re
from typing import Any

from msgspec.structs import replace

from orchestrator.config import shape
from orchestrator.engines.base import EngineFacts, GetJson, Series, Site
from orchestrator.engines.cache_rules import CacheRules
from orchestrator.engines.vllm import Vllm
from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.model import Model
from orchestrator.records.plan import Hardware, Setup

BLOCK_TOKENS = 16
_BLOCKS = re.compile(r"# GPU blocks: (\d+)")


class KvCompress(Vllm):
    fields = (
        "python",
        "args",
        "env",
        "tensor_parallel",
        "gpus",
        "borrowed",
        "lender",
        "commit",
        "uncommitted_changes",
    )
    builds_environment = False
    negates_flags = False
    cache_rules = CacheRules()

    def why_unsupported(self, setup: Setup) -> str | None:
        if setup.tensor_parallel > 1:
            return "KV-Compress has no tensor parallelism"
        if not (setup.layout and setup.layout.is_uniform) or setup.layout.is_mla:
            return "KV-Compress needs full MHA or GQA attention in every layer"
        return None

    def why_not_runnable(self, backend: BackendConfig, on_gpu: bool) -> str | None:
        return (
            None
            if backend.python
            else "has no `python`; build the KV-Compress fork, and name its interpreter there"
        )

    def imports(self, setup: Setup) -> tuple[str, ...]:
        return ()  # forking it has not been tried

    def max_sequences(self, backend: BackendConfig, gpu: Hardware) -> int | None:
        return super().max_sequences(backend, Hardware(True, gpu_memory_bytes=1))  # 256 on every GPU

    def bytes_per_token(self, model: Model, layout: Layout, tensor_parallel: int) -> float:
        """With the scores and indices that the fork keeps for each token and block of each head."""
        queries: int = shape.text_shape(model.config)["num_attention_heads"] // layout.layers[0].heads
        return layout.sequence_bytes(1) + _heads(layout) * (12 + 8 * queries + 21 / BLOCK_TOKENS)

    def own_args(self, setup: Setup, site: Site) -> dict[str, Any]:
        blocks = None
        if setup.kv_budget_bytes and setup.layout and setup.kv_capacity_tokens:
            blocks = setup.kv_capacity_tokens // BLOCK_TOKENS * _heads(setup.layout)
        return {
            "enforce_eager": True,
            "enable_kvcompress": True,
            "compression_interval": 1_000_000,  # so only after a prefill, and to avoid a preemption
            "enable_chunked_prefill": "False",  # past 32k it would turn itself on, and the fork lacks it
            "num_gpu_blocks_override": blocks,
        }

    def facts(self, setup: Setup, series: Series, get_json: GetJson, log: str) -> EngineFacts:
        found = super().facts(setup, series, get_json, log)
        blocks = _BLOCKS.search(log)
        if not (setup.layout and blocks):
            return replace(found, kv_capacity_tokens=None)
        return replace(found, kv_capacity_tokens=int(blocks[1]) * BLOCK_TOKENS // _heads(setup.layout))


def _heads(layout: Layout) -> int:
    """A block of the fork belongs to one head of one layer."""
    return sum(layers.count * layers.heads for layers in layout.layers)


ENGINE = KvCompress()
