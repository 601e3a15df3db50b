"""What a plan is made from, once every file has been read."""

from typing import Any

from msgspec import Struct

from orchestrator.records.config import BackendConfig
from orchestrator.records.method import Method
from orchestrator.records.model import Model
from orchestrator.records.plan import Load


class Compression(Struct, frozen=True, kw_only=True):
    """A value of the compression axis: a bare rate, or else a method."""

    value: float | int | str  # as the grid names it
    rate: float | None = None
    name: str = ""
    method: Method | None = None


class Variant(Struct, frozen=True):
    """A backend at one point on the axes of settings that apply to it."""

    label: str
    settings: dict[str, Any]
    backend: BackendConfig


class Inputs(Struct, frozen=True, kw_only=True):
    models: list[Model]
    backends: dict[str, BackendConfig]  # by their labels in the grid
    variants: list[Variant]
    compressions: list[Compression]
    methods: dict[str, Method]  # all that there are, for a bare rate to choose from
    gpu_types: list[str | None]
    loads: list[tuple[dict[str, Any], Load]]  # each with its point on the workload's axes
