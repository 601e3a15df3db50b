"""The contract between the orchestrator and a kind of backend. The defaults suit an unknown server."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from orchestrator.engines.builds import Build
from orchestrator.engines.cache_rules import CacheRules
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.layout import Layout
from orchestrator.records.model import Model
from orchestrator.records.plan import Hardware, Launch, Setup

Series = dict[str, list[tuple[dict[str, str], float]]]  # metric name -> (labels, value)
GetJson = Callable[[str], dict[str, Any]]  # a path on the server -> its reply, empty on any failure


class Site(Struct, frozen=True, kw_only=True):
    """What a launch learns only on its node."""

    python: str
    packages: dict[str, str]
    model_path: str
    port: int
    served_model: str
    version: str = ""
    trace_dir: str | None = None  # set in a launch that profiles
    capability: tuple[int, ...] | None = None  # of its GPUs


class EngineSample(Struct, frozen=True, kw_only=True):
    kv_usage: float | None = None  # 0 to 1
    running: float | None = None
    waiting: float | None = None
    preemptions_total: float | None = None
    cached_tokens_total: float | None = None
    offloaded_tokens_total: float | None = None  # the part of those that came from outside the GPU
    queue_s_total: float | None = None
    queued_total: float | None = None
    drafts_total: float | None = None  # that were verified; each is of one request in one step
    drafted_tokens_total: float | None = None
    accepted_tokens_total: float | None = None  # without the model's own token that follows them


class EngineFacts(Struct, frozen=True, kw_only=True):
    """What a running engine really chose."""

    version: str | None = None
    attention_backend: str | None = None
    kv_cache_dtype: str | None = None
    kv_capacity_tokens: int | None = None
    kv_window_tokens: int | None = None  # 0: it has none
    speculation: str | None = None  # how it speculates, if it does
    tokens_per_draft: int | None = None  # at most. Without a drafted_tokens_total, exactly
    kernels: dict[str, str] = {}
    started_cold: bool = False  # it compiled what later launches will load
    settings: dict[str, Any] = {}


class Engine:
    installable = False  # we write its command line
    builds_environment = True  # and, given a version, install it
    is_reference = False  # it shows what a method does, and is no serving engine
    cache_rules = CacheRules()
    fields: tuple[str, ...] = ()  # the backend's keys that apply, beside kind and version
    metric_names: tuple[str, ...] = ()
    kv_size_args: tuple[str, ...] = ()
    context_reserve_tokens = 0
    stop_grace_s = 15.0
    fatal_pattern = ""  # what it logs when it can serve no more, though it may not exit
    builds: tuple[Build, ...] = ()
    weight_saving_args: tuple[str, ...] = ()  # with one of these, the GPUs hold less than the checkpoint
    cpu_shared_memory_bytes = 0
    system_libraries: tuple[tuple[str, str], ...] = ()  # on a GPU, each with its Debian package
    module: str | None = None  # that an environment must have
    compiled_sources: tuple[str, ...] = ()  # the paths in its repository that a build turns into binaries
    is_equal_when_forked = False  # on a CPU, as benchmarks/start_equality.py has shown
    fork_safe_plugins: tuple[str, ...] = ()  # ours, which may load after all its `imports`
    needs_room_for_context = False  # it starts only if its whole context fits the cache
    budget_overrides_share = False  # or else its share of the memory limits a kv_budget too

    def check(self, backend: BackendConfig, where: str) -> None:
        """Refuses settings that would be ignored, or that would make a result's labels untrue."""
        unset = BackendConfig(kind=backend.kind, version=backend.version)
        for name in backend.__struct_fields__:
            if name not in self.fields and getattr(backend, name) != getattr(unset, name):
                raise UsageError(f"{where}.{name} does not apply to a {backend.kind} backend; remove it")

    def why_unsupported(self, setup: Setup) -> str | None:
        return None

    def why_not_runnable(self, backend: BackendConfig, on_gpu: bool) -> str | None:
        """What stops a sweep but not a plan."""
        return None

    def needs_toolkit(self, setup: Setup, build: Build, capability: tuple[int, ...] | None) -> bool:
        """Whether it compiles kernels with the machine's nvcc, on a GPU of this compute capability."""
        return build.needs_toolkit

    def why_budget_is_unmet(self, setup: Setup, facts: EngineFacts) -> str | None:
        """For an engine that starts with a smaller cache than it was asked for."""
        return None

    def max_sequences(self, backend: BackendConfig, gpu: Hardware) -> int | None:
        """The most that run at once."""
        return None

    def memory_share(self, backend: BackendConfig) -> float | None:
        """Of each GPU, for weights and cache, if the backend's settings give one."""
        return None

    def speculation(self, backend: BackendConfig) -> str | None:
        """The settings that make it speculate. Backends that speculate alike have the same text."""
        return None

    def bytes_per_token(self, model: Model, layout: Layout, tensor_parallel: int) -> float:
        """What a token of capacity costs on each GPU."""
        return layout.capacity_token_bytes(tensor_parallel)

    def tensor_parallel(self, backend: BackendConfig) -> int | None:
        return backend.tensor_parallel

    def gpus_needed(self, backend: BackendConfig, tensor_parallel: int) -> int:
        return tensor_parallel

    def pipeline_stages(self, backend: BackendConfig) -> int:
        return 1

    def context_tokens(self, backend: BackendConfig) -> int | None:
        """The context length, if the backend's settings give one."""
        return None

    def with_context(self, backend: BackendConfig, context_tokens: int) -> BackendConfig:
        """The settings with that context length, unless they give one."""
        return backend

    def capacity_args(self, tokens: int, size_bytes: int) -> dict[str, Any]:
        """That give it a KV cache of so many tokens, which take so many bytes of each GPU."""
        return {}

    @property
    def known_arguments(self) -> frozenset[str]:
        """Those of its default version."""
        return frozenset()

    def can_be_told(self, name: str, value: object) -> bool:
        """Whether an argument could give one of its settings this value."""
        return False

    def packages(self, backend: BackendConfig) -> list[str]:
        return [package.replace("{version}", backend.version or "") for package in backend.packages]

    def excludes(self, setup: Setup) -> tuple[str, ...]:
        return setup.backend.excludes

    def command(self, launch: Launch, site: Site) -> list[str]:
        """Empty if there is nothing to start."""
        return []

    def environment(self, setup: Setup) -> dict[str, str]:
        return {}

    def launch_environment(self, setup: Setup, scratch_dir: str) -> dict[str, str]:
        """Variables that differ from one launch to the next."""
        return {}

    def added_files(self, setup: Setup) -> dict[str, str]:
        """Modules and plugins to put first on its Python's path: the text of each, by relative path."""
        return {}

    def imports(self, setup: Setup) -> tuple[str, ...]:
        """The slow imports of its processes, for a fork server. With none, it always starts plainly."""
        return ()

    def import_environment(self, setup: Setup, python: str, env: Mapping[str, str]) -> dict[str, str]:
        """Variables that it gives its own processes and that act at import, for a fork server."""
        return {}

    def profiler_environment(self, trace_dir: str) -> dict[str, str]:
        return {}

    def recall_fields(self, expected: str, question: str | None) -> dict[str, Any] | None:
        """For a request of the recall suite. None if it cannot compress without its closing `question`."""
        return None if question else {}

    def sample(self, series: Series) -> EngineSample:
        return EngineSample()

    def facts(self, setup: Setup, series: Series, get_json: GetJson, log: str) -> EngineFacts:
        return EngineFacts()
