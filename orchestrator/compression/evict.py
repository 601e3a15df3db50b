"""Keeps some of each prompt's tokens."""

from typing import ClassVar

from orchestrator.compression.formula import FormulaMethod, amount


class Evict(FormulaMethod, frozen=True, kw_only=True):
    kept: str = "{{ input_len / rate }}"  # tokens

    grows_capacity: ClassVar[bool] = False

    def kept_tokens(self, input_len: int) -> int:
        kept = amount(self.kept, rate=self.rate, input_len=input_len)
        return min(input_len, max(1, int(kept)))


METHOD = Evict
