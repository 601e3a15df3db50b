"""The frozen records that planning produces and workers consume."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from orchestrator.compression.base import Method
from orchestrator.config.schema import BackendConfig, Config, Workload
from orchestrator.plan.kv_layout import Layout
from orchestrator.plan.shape import Model

PROFILE_REPEAT = -1  # marks a launch that profiles, and measures nothing


class Hardware(Struct, frozen=True):
    """What planning knows of the place where the sweep will run."""

    has_gpu: bool
    gpu_memory_bytes: int | None = None
    gpu_name: str = ""
    cuda: tuple[int, ...] | None = None  # the newest version that the driver supports


class Setup(Struct, frozen=True, kw_only=True):
    """Everything about an engine process that cells must agree on to share it."""

    model: Model  # as served, which a compression may have changed
    backend_name: str
    backend: BackendConfig
    kv_name: str  # the compression that the engine is started with
    compression_args: dict[str, Any]
    dummy_weights: bool
    tensor_parallel: int
    gpus: int
    layout: Layout | None
    kv_budget_bytes: int | None  # per GPU
    kv_capacity_tokens: int | None  # by arithmetic, for the budget or else the GPU
    max_sequences: int | None
    gpu_type: str | None  # as the grid asks for it
    stands_in_for: str | None = None  # at a sweep's CPU size, the engine that the full size has


class KvFit(Struct, frozen=True, kw_only=True):
    """A cell's arithmetic, under the names that users see. `plain` means without compression."""

    compression_rate: float | None = None
    kv_bytes_per_token: float | None = None
    kv_plain_gpu_bytes_per_token: float | None = None
    kv_elements_per_layer: int | None = None
    kv_plain_elements_per_layer: int | None = None
    batch: int | None = None
    kv_kept_tokens: int | None = None
    kv_demand_tokens: int | None = None
    kv_plain_demand_tokens: int | None = None
    kv_capacity_planned_tokens: int | None = None
    kv_plain_capacity_planned_tokens: int | None = None
    max_fitting_input_len: int | None = None


class Item(Struct, frozen=True, kw_only=True, gc=False):
    """One request of a round, before it has its content."""

    output_len: int
    input_len: int | None = None  # for a synthetic prompt
    messages: tuple[tuple[str, str], ...] = ()  # or the user's own: (role, text)
    blocks: tuple[str, ...] = ()  # equal ids stand for equal stretches of prompt
    due_s: float | None = None

    @property
    def input_size(self) -> int:
        """Tokens, or for the user's text, bytes."""
        return self.input_len or sum(len(text.encode()) for _, text in self.messages)


class Load(Struct, frozen=True, kw_only=True):
    """A workload with its blanks filled in and its file read, so that workers need no access to the file."""

    workload: Workload
    items: tuple[Item, ...] = ()  # from the file
    file_digest: str | None = None
    least_tokens: int  # bounds on the longest request, input and output together
    most_tokens: int


class Cell(Struct, frozen=True, kw_only=True):
    index: int
    axes: dict[str, Any]  # as the grid names them
    model: Model
    setup: Setup
    load: Load
    method_name: str
    method: Method
    kv: KvFit
    looks: int = 1
    probed: bool  # for quality
    skip_reason: str | None

    @property
    def workload(self) -> Workload:
        return self.load.workload

    @property
    def name(self) -> str:
        model, backend, input_len, _, *further = self.axes.items()
        source = (
            f"in={input_len[1]}"
            if input_len[1]
            else Path(self.workload.trace or self.workload.prompts or "").name
        )
        parts = [model[1], backend[1], source, f"kv={self.method_name}"]
        return " ".join([*parts, *(f"{axis}={value}" for axis, value in further)])


class Launch(Struct, frozen=True):
    """One life of an engine process, and the cells that it measures."""

    group: int  # launches of a group differ only in their repeat
    family: int  # the groups of a family are compared, so they take turns on one worker
    repeat: int
    setup: Setup
    context_tokens: int
    cells: tuple[Cell, ...]
    has_rival: bool  # its family has another group
    is_trial: bool = False  # it ends once the engine has answered a request

    @property
    def name(self) -> str:
        setup = self.setup
        on = f" on {setup.gpu_type}" if setup.gpu_type else ""
        return f"{setup.model.name} {setup.backend_name} kv={setup.kv_name}{on}"


class Plan(Struct, frozen=True):
    config: Config
    hardware: Hardware
    cells: tuple[Cell, ...]
    groups: tuple[Launch, ...]  # the first launch of each
    repeats: int  # at least
    pairs: tuple[tuple[int, int], ...]  # the cells to compare: base, new
    unlike_pairs: tuple[tuple[int, int], ...]  # reported, but worth no further launch
    looks: int  # above 1, pairs get more launches until they are decided

    @property
    def least_launches(self) -> int:
        return len(self.groups) * self.repeats

    def turn(self, launch: Launch) -> tuple[int, int] | None:
        """Launches with the same turn run one after another, on one worker. None: it can run anywhere."""
        if not launch.has_rival:
            return None
        return launch.family, launch.repeat if self.looks == 1 else 0
