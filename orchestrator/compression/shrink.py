"""Keeps every token, in fewer bytes."""

from msgspec.structs import replace

from orchestrator.compression.formula import FormulaMethod, positive_number
from orchestrator.records.layout import Layout


class Shrink(FormulaMethod, frozen=True, kw_only=True):
    kept: str = "{{ head_bytes / rate }}"  # bytes, for each token and head

    def layout(self, plain: Layout) -> Layout:
        layers = (
            replace(group, head_bytes=positive_number(self.kept, rate=self.rate, head_bytes=group.head_bytes))
            for group in plain.layers
        )
        return replace(plain, layers=tuple(layers))


METHOD = Shrink
