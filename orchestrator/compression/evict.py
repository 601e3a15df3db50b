"""KV-Compress's eviction. The budget travels in each request, so every rate shares one launch."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from orchestrator.records.method import Method
from orchestrator.records.model import Model

BLOCK_TOKENS = 16


class Evict(Method, frozen=True, kw_only=True):
    protected_tokens: int
    least_kept_tokens: int
    rate: float = 1

    parameter: ClassVar[str | None] = "RATE"
    grows_capacity: ClassVar[bool] = False

    def given(self, text: str, find_model: Callable[[str], Model]) -> Self:
        if not float(text) >= 1:
            raise ValueError
        return replace(self, rate=float(text))

    def at_rate(self, rate: float) -> Self | None:
        return replace(self, rate=rate)

    def offered_by(self, backend_kind: str) -> bool:
        return backend_kind == "kvcompress"

    def kept_tokens(self, input_len: int) -> int:
        return min(input_len, self._budget_tokens(input_len))

    def request_fields(self, input_len: int) -> dict[str, Any]:
        budget_tokens = self._budget_tokens(input_len)
        return {
            "max_cache_tokens": budget_tokens,
            "protected_window_size": self.protected_tokens,
            "compress_once": False,
        }

    def _budget_tokens(self, input_len: int) -> int:
        """As in the fork's own benchmark, where even rate 1 evicts."""
        return max(self.least_kept_tokens, (int(input_len / self.rate) - 1) // BLOCK_TOKENS * BLOCK_TOKENS)


METHOD = Evict
