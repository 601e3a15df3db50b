"""What eviction could buy at most, on an engine that cannot evict.

Each request is sent as two. The evicted tokens are prefilled for one output token, and then leave the cache.
The kept ones get the whole reply. So the engine prefills every token, and decodes on the smaller cache.
"""

from typing import ClassVar

from orchestrator.records.config import Workload
from orchestrator.records.method import RateMethod


class Bound(RateMethod, frozen=True, kw_only=True):
    grows_capacity: ClassVar[bool] = False

    def why_not_for(self, workload: Workload) -> str | None:
        if workload.needs_text:
            return "the serving bound splits prompts of token ids, and this workload sends text"
        if workload.prefix_ratio or workload.trace:
            return "the serving bound needs prompts that share nothing, and so no prefix_ratio or trace"
        return None

    def kept_tokens(self, input_len: int) -> int:
        return max(1, int(input_len // self.rate))

    def escort_tokens(self, input_len: int) -> int:
        return input_len - self.kept_tokens(input_len)


METHOD = Bound
