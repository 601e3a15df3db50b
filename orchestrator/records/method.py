"""The contract of a compression method. Its fields are the keys of its file under conf/compression."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from orchestrator.records.config import BackendConfig, Section
from orchestrator.records.layout import Layout
from orchestrator.records.model import Model

UNCOMPRESSED = "none"


class Method(Section, frozen=True, kw_only=True):
    kind: str

    parameter: ClassVar[str | None] = None  # what follows the colon, as in mla:RANK
    needs_dummy_weights: ClassVar[bool] = False
    grows_capacity: ClassVar[bool] = True  # or else it makes each sequence take less of the same capacity

    def given(self, text: str, find_model: Callable[[str], Model]) -> Self:
        """The method with its parameter. Raises ValueError if the text is none."""
        return self

    def at_rate(self, rate: float) -> Self | None:
        """The method tuned to this rate, if it can be tuned to any."""
        return None

    def offered_by(self, backend_kind: str) -> bool:
        return True

    def why_not(
        self, model: Model, layout: Layout | None, backend: BackendConfig, on_gpu: bool
    ) -> str | None:
        return None

    def served_model(self, model: Model) -> Model:
        return model

    def args(self, model: Model, backend_kind: str) -> dict[str, Any]:
        """The engine arguments that turn it on. Methods with equal ones share a launch."""
        return {}

    def layout(self, plain: Layout) -> Layout:
        """What becomes of the served model's layout."""
        return plain

    def kept_tokens(self, input_len: int) -> int:
        return input_len

    def request_fields(self, input_len: int) -> dict[str, Any]:
        return {}
