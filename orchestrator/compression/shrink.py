"""Keeps every token, in fewer bytes."""

from msgspec.structs import replace

from orchestrator.compression.formula import FormulaMethod, amount
from orchestrator.errors import UsageError
from orchestrator.records.layout import Layout


class Shrink(FormulaMethod, frozen=True, kw_only=True):
    kept: str = "{{ head_bytes / rate }}"  # bytes, for each token and head

    def layout(self, plain: Layout) -> Layout:
        layers = []
        for group in plain.layers:
            head_bytes = amount(self.kept, rate=self.rate, head_bytes=group.head_bytes)
            if head_bytes <= 0:
                raise UsageError(f"the formula {self.kept} leaves a token no bytes at rate {self.rate:g}")
            layers.append(replace(group, head_bytes=head_bytes))
        return replace(plain, layers=tuple(layers))


METHOD = Shrink
