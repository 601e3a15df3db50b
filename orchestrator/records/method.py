"""The contract of a compression method. Its fields are the keys of its file under conf/compression."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

from msgspec.structs import replace

from orchestrator.records.config import BackendConfig, Section, Workload
from orchestrator.records.layout import Layout
from orchestrator.records.model import Model

UNCOMPRESSED, BOUND = "none", "bound"


class Method(Section, frozen=True, kw_only=True):
    kind: str

    parameter: ClassVar[str | None] = None  # what follows the colon, as in mla:RANK
    needs_dummy_weights: ClassVar[bool] = False
    grows_capacity: ClassVar[bool] = True  # or else it makes each sequence take less of the same capacity

    @property
    def evicts(self) -> bool:
        return False

    def given(self, text: str, find_model: Callable[[str], Model]) -> Self:
        """The method with its parameter. Raises ValueError if the text is none."""
        return self

    def offered_by(self, backend_kind: str) -> bool:
        return True

    def why_not(
        self, model: Model, layout: Layout | None, backend: BackendConfig, on_gpu: bool
    ) -> str | None:
        return None

    def why_not_for(self, workload: Workload) -> str | None:
        return None

    def served_model(self, model: Model) -> Model:
        return model

    def args(self, model: Model, backend_kind: str) -> dict[str, Any]:
        """The engine arguments that turn it on."""
        return {}

    def backend(self, plain: BackendConfig) -> BackendConfig:
        """With the variables and packages that it needs."""
        return plain

    def launch_name(self, name: str) -> str:
        """Of the engine that it is given, under which cells share a launch."""
        return name

    def layout(self, plain: Layout) -> Layout:
        """What becomes of the served model's layout."""
        return plain

    def kept_tokens(self, input_len: int) -> int:
        return input_len

    def request_fields(self, input_len: int) -> dict[str, Any]:
        return {}

    def escort_tokens(self, input_len: int) -> int:
        """The part of a prompt that is sent as a request of its own, for one output token."""
        return 0


class RateMethod(Method, frozen=True, kw_only=True):
    """One that can be set to any rate, as NAME:RATE."""

    backends: tuple[str, ...]  # the kinds that offer it
    is_default: bool = False  # a bare rate picks it on those
    rate: float = 1

    parameter: ClassVar[str | None] = "RATE"

    @property
    def evicts(self) -> bool:
        return not self.grows_capacity

    def given(self, text: str, find_model: Callable[[str], Model]) -> Self:
        rate = float(text.lower().removesuffix("x"))
        if not 1 <= rate < math.inf:
            raise ValueError
        return self.at_rate(rate)

    def at_rate(self, rate: float) -> Self:
        return replace(self, rate=rate)

    def offered_by(self, backend_kind: str) -> bool:
        return backend_kind in self.backends


def family_of(method_name: str | None) -> str:
    """The name without its parameter."""
    return (method_name or "").partition(":")[0]
