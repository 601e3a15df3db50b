"""How an engine spends the memory of its cache. The defaults suit one that keeps every token."""

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.model import Shape
from orchestrator.records.plan import Hardware, Setup


class Pools(Struct, frozen=True):
    tokens_bytes: float
    most_sequences: int | None = None  # that have room for their recurrent state


class CacheRules:
    def layout(self, layout: Layout, config: Shape, backend: BackendConfig, gpu: Hardware) -> Layout:
        """The model's layout, as the engine keeps it without being asked to compress."""
        return layout

    def pools(
        self, layout: Layout, backend: BackendConfig, cache_bytes: int, tensor_parallel: int, on_gpu: bool
    ) -> Pools | None:
        """None if it is unknown how the memory is divided."""
        return Pools(cache_bytes)

    def sequence_tokens(self, setup: Setup, layout: Layout, tokens: int) -> float | None:
        """How much of the capacity a running sequence takes, if that is known."""
        return tokens if layout.is_linear else None

    def reports_nominal_capacity(self, layout: Layout | None) -> bool:
        """Whether the capacity that it reports may change, though its memory and its use of it do not."""
        return not (layout and layout.is_uniform)


def with_state_type(layout: Layout, dtype: object) -> Layout:
    if not layout.states or dtype in (None, "auto"):
        return layout
    return replace(layout, states=replace(layout.states, element_bytes=4 if dtype == "float32" else 2))


def positive_arg(backend: BackendConfig, name: str, default: float) -> float:
    value = backend.args.get(name)
    if value is None:
        return default
    if not str(value).replace(".", "", 1).isdigit() or not float(value):
        raise UsageError(f"the engine argument {name} must be a number above 0, not '{value}'")
    return float(value)
