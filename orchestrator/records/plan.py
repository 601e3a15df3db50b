"""What planning produces, and workers consume."""

import math
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from orchestrator.records.config import BackendConfig, Config, Workload
from orchestrator.records.failure import Failure
from orchestrator.records.layout import Layout
from orchestrator.records.method import Method
from orchestrator.records.model import Model
from orchestrator.records.result import KvFit

PROFILE_REPEAT = -1  # marks a launch that profiles, and measures nothing
FILLER_WAVES_FOR_UNKNOWN_LENGTHS = 40
DEFAULT_REQUESTS, WAVES_IN_A_TRIAL = 32, 4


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
    added_packages: tuple[str, ...] = ()  # by the compression
    dummy_weights: bool
    tensor_parallel: int
    gpus: int
    layout: Layout | None
    kv_budget_bytes: int | None  # per GPU
    kv_capacity_tokens: int | None  # by arithmetic, for the budget or else the GPU
    max_sequences: int | None
    gpu_type: str | None  # as the grid asks for it
    settings: dict[str, Any] = {}  # its values on the grid's axes of settings
    stands_in_for: str | None = None  # at a sweep's CPU size, the engine that the full size has

    @property
    def name(self) -> str:
        settings = "".join(f" {axis}={value}" for axis, value in self.settings.items())
        return f"{self.model.name} {self.backend_name} kv={self.kv_name}{settings}"


class Item(Struct, frozen=True, kw_only=True, gc=False):
    """One request of a round, before it has its content."""

    output_len: int
    input_len: int | None = None  # for a synthetic prompt
    messages: tuple[tuple[str, str], ...] = ()  # or the user's own: (role, text)
    blocks: tuple[str, ...] = ()  # equal ids stand for equal stretches of prompt
    block_tokens: int | UnsetType = UNSET  # unset is Mooncake's size, and no part of a file's digest
    due_s: float | None = None
    images: tuple[bytes, ...] | UnsetType = UNSET  # the user's own files, for its last message
    later_turns: "tuple[Item, ...] | UnsetType" = UNSET  # what each adds to the conversation

    @property
    def input_size(self) -> int:
        """Tokens, or for the user's text, bytes."""
        return self.input_len or sum(len(text.encode()) for _, text in self.messages)

    @property
    def turns(self) -> "tuple[Item, ...]":
        return self, *(self.later_turns or ())


class Load(Struct, frozen=True, kw_only=True):
    """A workload with its blanks filled in and its file read, so that workers need no access to the file."""

    workload: Workload
    items: tuple[Item, ...] = ()  # from the file
    file_digest: str | None = None
    least_tokens: int  # bounds on the longest request, input and output together
    most_tokens: int

    @property
    def has_images(self) -> bool:
        return bool(self.workload.images) or any(turn.images for item in self.items for turn in item.turns)

    def at_concurrency(self, slots: int) -> "Load":
        """One trial of a `concurrency: search`."""
        workload = self.workload
        requests = workload.requests or max(slots, min(DEFAULT_REQUESTS, WAVES_IN_A_TRIAL * slots))
        is_steady = workload.steady_state and slots > 1
        return replace(
            self, workload=replace(workload, concurrency=slots, requests=requests, steady_state=is_steady)
        )

    @property
    def prepared_requests(self) -> int:
        """For each round, with all the filler that it may need."""
        return self.workload.wave_requests + (self.workload.requests or 0) + self.filler_requests

    @property
    def filler_requests(self) -> int:
        """Enough to keep every slot busy for as long as the longest measured reply can last."""
        if not self.workload.wave_requests:
            return 0
        if self.workload.may_stop_early:
            return self.workload.wave_requests * FILLER_WAVES_FOR_UNKNOWN_LENGTHS
        lengths = [sum(turn.output_len for turn in item.turns) for item in self.items]
        if lengths:
            longest_over_mean = max(lengths) * len(lengths) / sum(lengths)
        else:
            longest_over_mean = 1 + self.workload.output_range_ratio
        return self.workload.wave_requests * (math.ceil(longest_over_mean) + 1)


class Cell(Struct, frozen=True, kw_only=True):
    index: int
    model: Model
    setup: Setup
    load: Load
    compression: float | int | str  # as the grid names it
    further_axes: dict[str, Any]  # beyond the four that every grid has
    method_name: str
    method: Method
    kv: KvFit
    interim_checks: int = 1  # the points at which its comparison may stop
    probed: bool  # for quality
    is_spot_checked: bool = False  # it is probed only because its backend is compared
    is_timed: bool = True
    skip: Failure | None

    @property
    def workload(self) -> Workload:
        return self.load.workload

    @property
    def name(self) -> str:
        workload = self.workload
        file = workload.trace or workload.prompts
        source = Path(file).name if file else f"in={workload.input_len}"
        parts = [self.model.name, self.setup.backend_name, source, f"kv={self.method_name}"]
        parts += [f"{axis}={value}" for axis, value in self.further_axes.items()]
        return " ".join(parts)


class Launch(Struct, frozen=True):
    """One life of an engine process, and the cells that it measures."""

    group: int  # launches of a group differ only in their repeat
    family: int  # the groups of a family are compared, so they alternate on one worker
    repeat: int
    setup: Setup
    context_tokens: int
    cells: tuple[Cell, ...]
    is_compared: bool  # its family has another group
    is_trial: bool = False  # it ends once the engine has answered a request
    forks: bool = False  # from a process that has imported the engine
    # Launches that are up together and take their rounds in turn. It then has the cells of them all.
    sides: tuple["Launch", ...] = ()

    @property
    def has_conversations(self) -> bool:
        """The engine must then tell each reply's cache hits."""
        return any(cell.workload.turns > 1 for cell in self.cells)

    @property
    def groups(self) -> list[int]:
        return [side.group for side in self.sides or [self]]

    @property
    def name(self) -> str:
        setup = self.setup
        if self.sides:
            return " and ".join(side.name for side in self.sides)
        on = f" on {setup.gpu_type}" if setup.gpu_type else ""
        return setup.name + on


class Plan(Struct, frozen=True):
    config: Config
    hardware: Hardware
    cells: tuple[Cell, ...]
    groups: tuple[Launch, ...]  # the first launch of each
    repeats: int  # at least
    pairs: tuple[tuple[int, int], ...]  # the cells to compare: base, new
    unlike_pairs: tuple[tuple[int, int], ...]  # reported, but worth no further launch
    interim_checks: int  # the points at which a comparison may stop
    compression_pairs: tuple[tuple[int, int], ...] = ()  # uncompressed, compressed: launched until settled
    choices: tuple[tuple[int, ...], ...] = ()  # each is the cells of which the answer recommends one

    @property
    def is_sequential(self) -> bool:
        """Pairs get more launches until they are decided."""
        return self.interim_checks > 1

    @property
    def least_launches(self) -> int:
        return len(self.groups) * self.repeats

    def worker_key(self, launch: Launch) -> tuple[int, int] | None:
        """Launches with the same key run one after another, on one worker. None: it can run anywhere."""
        if not launch.is_compared:
            return None
        if self.is_sequential:
            return launch.family, 0
        return launch.family, launch.repeat


def device_request(gpus: int | None, gpu_type: str | None) -> str:
    """Cells that request the same get the same kind of device."""
    if not gpus:
        return "cpu"
    return gpu_type or "any gpu"
