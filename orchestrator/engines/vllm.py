"""vLLM."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from orchestrator.engines import transmla
from orchestrator.engines.base import EngineFacts, EngineSample, GetJson, Series, Site
from orchestrator.engines.builds import HOPPER, Build, release_of
from orchestrator.engines.cache_rules import CacheRules
from orchestrator.engines.installable import (
    InstallableEngine,
    described,
    dtype_name,
    labelled,
    mean,
    total,
)
from orchestrator.engines.vllm_cache import VllmCache
from orchestrator.records.config import BackendConfig
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Hardware, Launch, Setup

_KERNEL = re.compile(
    r"(?:cuda|rocm|cpu|xpu|selector)\.py:\d+\] Using "
    r"(?:AttentionBackendEnum\.)?([\w -]+?)(?: attention)? backend(?! for| \w+ for)"
)
# Newer releases name their kernels only in a table: kind of layer, count, kernel [details], modules.
_TABLE_ROW = re.compile(r"\] +(attention|linear|moe) +\| +\d+ \| (\S+)[^|\n]*\| (.*)")
_NOT_ATTENTION = re.compile(r"MAMBA|GDN|KDA|LINEAR|SHORT_CONV|INDEXER")
_ENCODER = re.compile(r"visual|vision|audio")
_CAPACITY = re.compile(r"KV cache size: ([\d,]+) tokens")
_V0_BLOCKS = re.compile(r"# (?:GPU|cuda) blocks: (\d+)")
# Each file that announces a choice, other than a path, a length or attention's, counts as one kernel.
_CHOICE = re.compile(
    r"\b(?!cache\.)(\w+)\.py:\d+\] Using (?!max |.*/|\S+ attention backend out of)(.+?)(?: out of .*|\.?)$",
    re.MULTILINE,
)
_RESOLVED = re.compile(r"LLM engine .* with config: (.*)|Chunked prefill is enabled with (\w+=\d+)")
_SETTING = re.compile(r"\b(\w+)(?:=|': )(\[[^]]*]|[^,\s(){}]+)(?=[,)}\s]|$)")
_MODEL_DTYPE = re.compile(r"\bdtype=torch\.(\w+)")
_BY_SOURCE = "vllm:prompt_tokens_by_source_total"
_SPECULATION_ARG = re.compile(
    r"speculative_|spec_(method|model|tokens)$|num_speculative_|ngram_prompt_|sc(\.|$)"
)
_IMPORTS = (
    "vllm.entrypoints.cli.serve",
    "vllm.entrypoints.generate.generative_scoring.api_router",
    "vllm.entrypoints.openai.chat_completion.api_router",
    "vllm.entrypoints.openai.responses.api_router",
    "vllm.entrypoints.serve.profile.api_router",
    "vllm.model_executor.layers.quantization.online.base",
    "vllm.v1.core.sched.scheduler",
    "vllm.v1.engine.async_llm",
    "vllm.v1.engine.core",
    "vllm.v1.executor.multiproc_executor",
)


class Vllm(InstallableEngine):
    context_args = ("max_model_len",)
    tensor_parallel_args = ("tensor_parallel_size", "tp")
    other_parallel_args = (("pipeline_parallel_size", "pp"), ("data_parallel_size", "dp"))
    kv_size_args = ("kv_cache_memory_bytes", "num_gpu_blocks_override")
    max_sequences_args = ("max_num_seqs",)
    memory_share_arg = "gpu_memory_utilization"
    cache_rules: CacheRules = VllmCache()
    budget_overrides_share = needs_room_for_context = True
    module = "vllm"
    compiled_sources = ("csrc", "cmake", "CMakeLists.txt", "rust")
    negates_flags = True
    fatal_pattern = (
        r"ERROR [^\n]*\] (?:(?:EngineCore|WorkerProc) failed to start\.|EngineCore encountered a fatal error"
        r"|EngineCore hit an exception)"
    )
    builds = (
        Build(since=(0, 6), cuda_major=12, glibc=(2, 17), runs_on_blackwell=False),
        Build(since=(0, 8), cuda_major=12, glibc=(2, 28), runs_on_blackwell=False),
        Build(since=(0, 10, 2), cuda_major=12, glibc=(2, 28)),
        Build(since=(0, 12), cuda_major=12, glibc=(2, 31)),
        Build(since=(0, 20), cuda_major=13, glibc=(2, 35)),
        Build(since=(0, 21), cuda_major=13, glibc=(2, 28)),
        Build(since=(0, 22), cuda_major=13, glibc=(2, 31)),  # for the wheel of llguidance
    )
    weight_saving_args = ("quantization", "q", "cpu_offload_gb", "offload_group_size", "hf_overrides")
    cpu_shared_memory_bytes = 2**28  # on a CPU even one worker is a process, fed through a ring buffer
    whole_server_args: ClassVar[dict[str, tuple[str, ...]]] = {
        "nnodes": ("1",),
        "n": ("1",),
        "node_rank": ("0",),
        "headless": (),
        "data_parallel_rank": (),
        "data_parallel_start_rank": ("0",),
        "data_parallel_external_lb": (),
        "data_parallel_hybrid_lb": (),
        "mm_encoder_only": (),
        # Its own Ray would take GPUs that ours has given to others.
        "distributed_executor_backend": ("mp", "uni"),
        "data_parallel_backend": ("mp",),
    }
    metric_names = (
        "vllm:cache_config_info",
        "vllm:kv_cache_usage_perc",
        "vllm:gpu_cache_usage_perc",
        "vllm:num_requests_running",
        "vllm:num_requests_waiting",
        "vllm:num_preemptions_total",
        "vllm:prefix_cache_hits_total",
        "vllm:prompt_tokens_cached_total",
        _BY_SOURCE,
        "vllm:request_queue_time_seconds_sum",
        "vllm:request_queue_time_seconds_count",
        "vllm:spec_decode_num_drafts_total",
        "vllm:spec_decode_num_draft_tokens_total",
        "vllm:spec_decode_num_accepted_tokens_total",
        "vllm:spec_decode_num_accepted_tokens_per_pos_total",
    )

    def partial_server_arg(self, backend: BackendConfig) -> str | None:
        args = backend.args
        for name, value in args.items():
            if name.startswith("kv_transfer_config") and re.search("kv_producer|kv_consumer", str(value)):
                return name
        replicas = args.get("data_parallel_size") or args.get("dp") or 1
        if str(args.get("data_parallel_size_local", replicas)) != str(replicas):
            return "data_parallel_size_local"
        return super().partial_server_arg(backend)

    def why_not_runnable(self, backend: BackendConfig, on_gpu: bool) -> str | None:
        problem = super().why_not_runnable(backend, on_gpu)
        if problem:
            return problem
        if not on_gpu and backend.version and backend.is_standard_build:
            return (
                "needs a GPU with vLLM's standard wheel; use sglang, or name a CPU build in `python` or "
                "`packages`"
            )
        return None

    def why_unsupported(self, setup: Setup) -> str | None:
        return transmla.why_unservable(setup.model.config)

    def needs_toolkit(self, setup: Setup, build: Build, capability: tuple[int, ...] | None) -> bool:
        """FlashAttention takes an fp8 cache only on Hopper. Elsewhere FlashInfer does, which compiles."""
        is_fp8 = str(setup.compression_args.get("kv_cache_dtype")).startswith("fp8")
        chooses_kernel = "attention_backend" not in setup.backend.args
        has_flashinfer = build.since >= (0, 12)
        return bool(is_fp8 and chooses_kernel and has_flashinfer and capability and capability[0] != HOPPER)

    def max_sequences(self, backend: BackendConfig, gpu: Hardware) -> int | None:
        small = (
            backend.env.get("VLLM_USE_V1") in ("0", 0)
            or (gpu.gpu_memory_bytes or math.inf) < 70 * 2**30
            or "a100" in gpu.gpu_name.lower()
        )
        return super().max_sequences(backend, gpu) or (256 if small else 1024)

    def speculation(self, backend: BackendConfig) -> str | None:
        return described(
            {
                name.removeprefix("speculative_config."): value
                for name, value in backend.args.items()
                if _SPECULATION_ARG.match(name)
            }
        )

    def capacity_args(self, tokens: int, size_bytes: int) -> dict[str, Any]:
        return {"kv_cache_memory_bytes": size_bytes}

    def added_files(self, setup: Setup) -> dict[str, str]:
        return transmla.vllm_files() if transmla.is_converted(setup.model.config) else {}

    def imports(self, setup: Setup) -> tuple[str, ...]:
        return (*_IMPORTS, "vllm.v1.worker.gpu_worker" if setup.gpus else "vllm.v1.worker.cpu_worker")

    def import_environment(self, setup: Setup, python: str, env: Mapping[str, str]) -> dict[str, str]:
        variables = super().import_environment(setup, python, env)
        if setup.gpus:
            return variables
        return variables | {"TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "1"} | _cpu_preloads(python, env)

    def profiler_environment(self, trace_dir: str) -> dict[str, str]:
        return {"VLLM_TORCH_PROFILER_DIR": trace_dir}  # before 0.13

    def own_args(self, setup: Setup, site: Site) -> dict[str, Any]:
        release = release_of(site.packages.get("vllm", ""))
        if not (setup.kv_budget_bytes and release and release < (0, 11)):
            return {"kv_cache_memory_bytes": setup.kv_budget_bytes}
        if not (setup.layout and setup.layout.is_linear and setup.kv_capacity_tokens):
            raise LaunchError(
                "before 0.11, vLLM takes kv_budget in blocks, and this model's have no one size"
            )
        # FlashMLA needs blocks of 64. Where it does not run, that size would rule out Triton's kernel too.
        has_flash_mla = setup.layout.is_mla and (not site.capability or site.capability[0] == HOPPER)
        block_tokens = int(setup.backend.args.get("block_size") or (64 if has_flash_mla else 16))
        return {
            "block_size": block_tokens,
            "num_gpu_blocks_override": setup.kv_capacity_tokens // block_tokens,
        }

    def command(self, launch: Launch, site: Site) -> list[str]:
        # `serve` came with 0.8 and needs a package named vllm; the older entry point goes in 0.37.
        release = release_of(site.packages.get("vllm", ""))
        module, before_model = (
            ("cli.main", "serve") if release >= (0, 8) else ("openai.api_server", "--model")
        )
        own = {
            "port": site.port,
            "served_model_name": site.served_model,
            **self.own_args(launch.setup, site),
        }
        if launch.has_conversations and self.builds_environment:
            own["enable_prompt_tokens_details"] = True
        if (0, 8) <= release < (0, 10, 1):  # these log every prompt, in the process that streams the tokens
            own["disable_log_requests"] = True
        if site.trace_dir and (not release or release >= (0, 13)) and self.builds_environment:
            own["profiler_config"] = {
                "profiler": "torch",
                "torch_profiler_dir": site.trace_dir,
                "torch_profiler_with_stack": False,
            }
        return [
            site.python,
            "-m",
            f"vllm.entrypoints.{module}",
            before_model,
            site.model_path,
            *self.flags(launch, own),
        ]

    def sample(self, series: Series) -> EngineSample:
        return EngineSample(
            kv_usage=mean(series, "vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
            running=total(series, "vllm:num_requests_running"),
            waiting=total(series, "vllm:num_requests_waiting"),
            preemptions_total=total(series, "vllm:num_preemptions_total"),
            # The older counter adds a hit again each time that a waiting request is looked up.
            cached_tokens_total=total(
                series, "vllm:prompt_tokens_cached_total", "vllm:prefix_cache_hits_total"
            ),
            offloaded_tokens_total=total(labelled(series, _BY_SOURCE, "source", "external"), _BY_SOURCE),
            queue_s_total=total(series, "vllm:request_queue_time_seconds_sum"),
            queued_total=total(series, "vllm:request_queue_time_seconds_count"),
            drafts_total=total(series, "vllm:spec_decode_num_drafts_total"),
            drafted_tokens_total=total(series, "vllm:spec_decode_num_draft_tokens_total"),
            accepted_tokens_total=total(series, "vllm:spec_decode_num_accepted_tokens_total"),
        )

    def facts(self, setup: Setup, series: Series, get_json: GetJson, log: str) -> EngineFacts:
        caches = [labels for labels, _ in series.get("vllm:cache_config_info", [])]
        dtype = caches[0].get("cache_dtype") if caches else None
        model_dtype = _MODEL_DTYPE.search(log)
        if dtype == "auto" and model_dtype:
            dtype = model_dtype[1]
        window = caches[0].get("sliding_window") if caches else None
        table = _TABLE_ROW.findall(log)
        choices = _CHOICE.findall(log) + [
            (kind, kernel) for kind, kernel, _ in table if kind != "attention" and kernel != "unquantized"
        ]
        by_position = series.get("vllm:spec_decode_num_accepted_tokens_per_pos_total", [])
        positions = len({labels.get("position") for labels, _ in by_position}) or None
        return EngineFacts(
            version=get_json("/version").get("version"),
            attention_backend="+".join(dict.fromkeys(_attention_kernels(table, log))) or None,
            kv_cache_dtype=dtype and dtype_name(dtype),
            kv_capacity_tokens=_capacity_tokens(caches, log),
            kv_window_tokens=_window_tokens(window),
            speculation=described({"num_speculative_tokens": positions}),
            tokens_per_draft=positions,
            kernels={
                file: "; ".join(dict.fromkeys(text for f, text in choices if f == file))
                for file, _ in choices
            },
            started_cold="Compiling a graph for" in log,
            settings=dict(_SETTING.findall(" ".join("".join(parts) for parts in _RESOLVED.findall(log))))
            | (caches[0] if caches else {}),
        )


def _cpu_preloads(python: str, env: Mapping[str, str]) -> dict[str, str]:
    """The allocator and the OpenMP library that its CPU platform preloads, unless the user has."""

    def first_match(pattern: str) -> str | None:
        found = Path(python).parent.parent.glob(f"lib/python3*/site-packages/{pattern}")
        return next(map(str, found), None)

    users = env.get("LD_PRELOAD", "")
    allocator = None if "libtcmalloc" in users else first_match("vllm/libs/libtcmalloc*.so*")
    openmp = None
    if not re.search("lib[gi]?omp", users):
        openmp = first_match("torch.libs/libgomp*.so*") or first_match("torch/lib/libgomp*.so*")
    preloads = ":".join(filter(None, [allocator, users, openmp]))
    return {"LD_PRELOAD": preloads} if preloads else {}


def _capacity_tokens(caches: list[dict[str, str]], log: str) -> int | None:
    """Blocks times their size comes last: it is wrong for hybrid models, which V0 does not serve."""
    sizes = [cache.get("kv_cache_size_tokens", "") for cache in caches]
    reported = sum(int(size) for size in sizes if size.isdigit())
    if reported:
        return reported
    logged = _CAPACITY.search(log)
    if logged:
        return int(logged[1].replace(",", "")) * max(1, len(caches))
    blocks = _V0_BLOCKS.search(log)
    if blocks and caches:
        return int(blocks[1]) * int(caches[0].get("block_size", 0)) or None
    return None


def _window_tokens(label: str | None) -> int | None:
    if label is None:
        return None
    return int(label) if label.isdigit() else 0


def _attention_kernels(table: list[tuple[str, str, str]], log: str) -> list[str]:
    """Of the decoder's attention layers alone, so that releases with and without the table agree."""
    return [
        kernel
        for kind, kernel, modules in table
        if kind == "attention"
        and not _NOT_ATTENTION.search(kernel)
        and not all(map(_ENCODER.search, re.split(r", (?!\d)", modules)))
    ] or [kernel for kernel in _KERNEL.findall(log) if not kernel.endswith("prefill")]


ENGINE = Vllm()
