"""What a config may contain. The defaults of a sweep are in conf/, not here."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from orchestrator.errors import UsageError

ENGINE_AXES = ("model", "backend", "compression", "gpu_type")
SETTING_AXES = ("args", "env", "tensor_parallel", "kv_budget")  # all others are workload fields
MAX_CELLS = 100_000
MAX_REQUESTS = 1_000_000
MAX_INPUT_LEN, MAX_OUTPUT_LEN = 2**20, 2**15
MAX_TURNS = 200

Count = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]
InputLength = Annotated[int, Meta(ge=1, le=MAX_INPUT_LEN)]
OutputLength = Annotated[int, Meta(ge=1, le=MAX_OUTPUT_LEN)]
Ratio = Annotated[float, Meta(ge=0, lt=1)]
Gpus = Annotated[int, Meta(ge=0, le=1024)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Price = Positive | dict[str, Positive] | None  # of a GPU-hour: for any GPU, or by gpu_type
PythonVersion = Annotated[str, Meta(pattern=r"^3\.\d+$")]
CheckName = Literal[
    "driver", "toolkit", "glibc", "python", "engine", "disk", "shared_memory", "weights", "fit"
]
Scalar = str | int | float | bool


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Workload(Section, frozen=True, kw_only=True):
    input_len: InputLength | None
    output_len: OutputLength | None
    requests: Count | None
    concurrency: Count | Literal["search"] | None
    steady_state: bool | Literal["auto"] = "auto"
    rate: Positive | Literal["search"] | None
    burstiness: Annotated[float, Meta(ge=0.01, le=1e6)] | Literal["constant"]
    trace: str | None
    trace_speed: Positive
    prompts: str | None
    max_input_len: InputLength | None
    keep_prefixes: bool
    input_range_ratio: Ratio
    output_range_ratio: Ratio
    prefix_ratio: Ratio
    prefixes: Count
    turns: Annotated[int, Meta(ge=1, le=MAX_TURNS)] = 1
    later_input_len: InputLength | None = None
    think_time_s: Annotated[float, Meta(ge=0, le=3600)] = 0.0
    images: Annotated[int, Meta(ge=0, le=256)] = 0
    image_size: str | int | None = None
    api: Literal["completions", "chat"]
    text_prompts: bool
    extra_body: dict[str, Any]
    max_ttft_ms: Positive | None
    max_tpot_ms: Positive | None
    max_e2el_ms: Positive | None
    min_attainment: Annotated[float, Meta(gt=0, le=1)]

    @property
    def slots(self) -> int | None:
        """The requests in flight, once that is known."""
        return None if self.concurrency == "search" else self.concurrency

    @property
    def is_search(self) -> bool:
        return "search" in (self.rate, self.concurrency)

    @property
    def wave_requests(self) -> int:
        """Sent before a round's measured requests, so that those meet a full load."""
        return self.slots if self.slots and self.steady_state is True else 0

    @property
    def needs_text(self) -> bool:
        """And not token ids. A reply comes as text, and so goes back as text."""
        return self.api == "chat" or self.text_prompts or bool(self.prompts) or self.turns > 1

    @property
    def may_stop_early(self) -> bool:
        return self.extra_body.get("ignore_eos") is False

    @property
    def sent_requests(self) -> int:
        """In each round, with about one wave of filler."""
        return (self.requests or 0) + 2 * self.wave_requests

    @property
    def last_input_len(self) -> int | None:
        """Of a synthetic conversation's last turn, with its history."""
        if not self.input_len:
            return None
        return self.input_len + (self.turns - 1) * (
            (self.output_len or 0) + (self.later_input_len or self.input_len)
        )

    @property
    def image_sides(self) -> tuple[int, int]:
        """Width and height, in pixels."""
        width, _, height = str(self.image_size).partition("x")
        return int(width), int(height)

    @property
    def limits_ms(self) -> dict[str, float]:
        return latency_limits_ms(self.max_ttft_ms, self.max_tpot_ms, self.max_e2el_ms)


class ModelConfig(Section, frozen=True, kw_only=True):
    path: str
    config: dict[str, Any] | None = None
    tensor_parallel: Count = 1
    base: str | None = None


class Revision(Struct, frozen=True):
    """Of an engine's source."""

    commit: str
    uncommitted_changes: str | None = None  # a digest

    def __str__(self) -> str:
        changes = f" with changes {self.uncommitted_changes}" if self.uncommitted_changes else ""
        return f"commit {self.commit[:12]}{changes}"


class BackendConfig(Section, frozen=True, kw_only=True):
    kind: str
    version: str | None = None
    default_version: tuple[str, ...] | str | None = None
    python: str | None = None
    python_versions: tuple[PythonVersion, ...] = ()
    packages_as_of: date | None = None
    packages: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    repository: str | None = None
    build_env: dict[str, str] = {}
    args: dict[str, Any] = {}
    env: dict[str, Scalar] = {}
    tensor_parallel: Count | None = None
    gpus: Gpus | None = None
    command: tuple[str | int | float, ...] | str = ()
    url: str | None = None
    served_model: str | None = None
    api_key_env: str | None = None
    start: Literal["fork", "plain"] | None = None
    borrowed: tuple[str, ...] = ()  # distributions that come from the lender's environment
    lender: "BackendConfig | None" = None  # already resolved
    checkout: str | None = None
    commit: str | None = None  # of a checkout: any ref, until planning has resolved it
    uncommitted_changes: str | None = None  # their digest, which planning fills in
    accept_other_kernels: bool = False
    launcher: tuple[str | int | float, ...] = ()
    container: bool = False  # for a launcher that is none of the runtimes that we know

    @property
    def revision(self) -> Revision | None:
        return Revision(self.commit, self.uncommitted_changes) if self.commit else None

    @property
    def variables(self) -> dict[str, str]:
        """`env`, as the engine gets it."""
        return {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in self.env.items()
        }

    @property
    def is_ours_to_install(self) -> bool:
        return bool(self.packages and self.version and not self.python)

    @property
    def is_standard_build(self) -> bool:
        """The engine's own release, from the package index."""
        return self.packages[:1] == (f"{self.kind}=={{version}}",)


class Quality(Section, frozen=True, kw_only=True):
    probe: bool | Literal["auto"]
    items: Annotated[int, Meta(ge=1, le=2000)] = 36
    budget_s: Positive | None = None
    tasks: tuple[str, ...]
    limit: Count | None
    shots: Annotated[int, Meta(ge=0)] | None
    include_path: str | None
    context_tokens: InputLength


class Compare(Section, frozen=True, kw_only=True):
    base: str | None
    question: Literal["changes", "regressions"]
    compression: bool = False  # as in stored sweeps without it
    models: bool = False
    max_launches: Annotated[int, Meta(ge=3, le=50)]
    budget_s: Positive | None = None
    metrics: tuple[str, ...] | None
    startup: bool
    thresholds_pct: dict[str, Positive]
    noise_pct: dict[str, Positive]
    profile: bool


class Search(Section, frozen=True, kw_only=True):
    budget_s: Positive | None = None


class Timeouts(Section, frozen=True, kw_only=True):
    prepare_s: Positive
    start_s: Positive
    connect_s: Positive
    stall_s: Positive
    cell_s: Positive
    sweep_s: Positive | None
    wait_s: Positive
    mlflow_s: Positive


class Prune(Section, frozen=True, kw_only=True):
    after_days: Annotated[float, Meta(ge=1)] | None
    keep: tuple[str, ...]


class RayConfig(Section, frozen=True, kw_only=True):
    address: str | None
    gpus: Gpus | None
    cores_per_gpu: Count
    autoscaling: bool | Literal["auto"]
    allow_busy_gpus: bool

    @property
    def embedded(self) -> bool:
        return self.address in (None, "", "local")


class Config(Section, frozen=True, kw_only=True):
    name: str
    grid: dict[str, Any]
    workload: Workload
    rounds: Count | Literal["auto"]
    launches: Annotated[int, Meta(ge=1, le=50)] | Literal["auto"]
    start: Literal["auto", "fork", "plain"] = "plain"  # as stored sweeps without it did
    alternate_rounds: bool = False  # likewise
    serving_bound: bool = False  # likewise
    seed: Annotated[int, Meta(ge=0)]
    dummy_weights: bool
    kv_budget: str | int | None
    assume_gpu: str | None
    assume_cuda: Annotated[float, Meta(ge=1, lt=100)] | None
    skip_checks: tuple[CheckName, ...]
    stand_ins: dict[str, str]
    gpu_hour_price: Price
    quality: Quality
    compare: Compare
    search: Search = Search()
    models: dict[str, dict[str, Any]]
    backends: dict[str, dict[str, Any]]
    timeouts: Timeouts
    ray: RayConfig
    prune: Prune
    output_dir: str
    cache_dir: str

    @property
    def cache_path(self) -> Path:
        try:
            return Path(self.cache_dir).expanduser().absolute()
        except RuntimeError:
            raise UsageError(f"cache_dir names a user who has no home folder: {self.cache_dir}") from None


def length_range(length: int, ratio: float) -> tuple[int, int]:
    """Both ends are included, and the mean is `length`."""
    spread = int(length * ratio)
    return length - spread, length + spread


def latency_limits_ms(
    ttft_ms: float | None, tpot_ms: float | None, e2el_ms: float | None
) -> dict[str, float]:
    """Those that are set, by the column of the requests that they limit."""
    limits = {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "e2el_ms": e2el_ms}
    return {latency: limit for latency, limit in limits.items() if limit}
