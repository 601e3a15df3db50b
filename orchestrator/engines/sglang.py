"""SGLang. Without a GPU its standard wheel runs on plain PyTorch."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from msgspec.structs import replace

from orchestrator.config import shape
from orchestrator.engines import transmla
from orchestrator.engines.base import EngineFacts, EngineSample, GetJson, Series, Site
from orchestrator.engines.builds import Build, release_of
from orchestrator.engines.installable import (
    InstallableEngine,
    described,
    dtype_name,
    labelled,
    mean,
    plugin_files,
    total,
)
from orchestrator.engines.sglang_cache import SglangCache
from orchestrator.records.config import BackendConfig
from orchestrator.records.plan import Launch, Setup

_CUDA_ONLY_PACKAGES = (
    "flash-attn-4",
    "flashinfer-cubin",
    "flashinfer-python",
    "humming-kernels",
    "nvidia-cutlass-dsl",
    "nvidia-mathdx",
    "quack-kernels",
    "sgl-deep-gemm",
    "sglang-kernel",
    "tilelang",
    "tokenspeed-mla",
)
_CPU_ARGS = {"device": "cpu", "attention_backend": "torch_native", "disable_overlap_schedule": True}
_ALLOCATED_DTYPE = re.compile(
    r"(?:KV Cache (?:is allocated|VA upper bound)\.|Using KV cache) dtype: torch\.(\w+)"
)
_LARGEST_PREFILL_CHUNK_TOKENS = 16_384  # by default, on any GPU
_LARGEST_PAGE_TOKENS = 256
_NOT_SETTINGS = ("internal_states", "launch_command")  # the command holds each launch's port and name
_CACHED = "sglang:cached_tokens_total"
_MAIN_SPECULATION_SETTINGS = (
    "speculative_algorithm",
    "speculative_draft_model_path",
    "speculative_num_steps",
    "speculative_eagle_topk",
    "speculative_num_draft_tokens",
    "speculative_adaptive",
)
_IMPORTS = (
    "sglang.srt.entrypoints.http_server",
    "sglang.srt.managers.scheduler",
    "sglang.srt.managers.detokenizer_manager",
    "sglang.srt.models.registry",
)


@cache
def _for_cpu(name: str) -> str:
    return (Path(__file__).with_name("sglang_cpu") / name).read_text()


class Sglang(InstallableEngine):
    context_args = ("context_length",)
    tensor_parallel_args = ("tp_size", "tp", "tensor_parallel_size")
    other_parallel_args = (
        ("pp_size", "pp", "pipeline_parallel_size"),
        ("dp_size", "dp", "data_parallel_size"),
    )
    kv_size_args = ("max_total_tokens",)
    max_sequences_args = ("max_running_requests",)
    memory_share_arg = "mem_fraction_static"
    cache_rules = SglangCache()
    negates_flags = False
    module = "sglang"
    compiled_sources = ("sgl-kernel", "python/sglang/kernels/aot", "rust")
    is_equal_when_forked = True
    fork_safe_plugins = ("torch_native_mla",)
    context_reserve_tokens = 2  # closer to the context length, it silently shortens the output
    stop_grace_s = 0.0  # on SIGTERM it waits 5 s and then kills its own processes
    fatal_pattern = r"\] \w+ hit an exception: Traceback"
    builds = (
        Build(since=(0, 4), cuda_major=12, glibc=(2, 28), needs_toolkit=True),
        Build(since=(0, 5, 10), cuda_major=12, glibc=(2, 28), needs_toolkit=True, needs_cpp20=True),
        Build(since=(0, 5, 11), cuda_major=13, glibc=(2, 34), needs_toolkit=True, needs_cpp20=True),
        Build(since=(1, 0), cuda_major=13, glibc=(2, 34), needs_cpp20=True),  # nvcc is among its packages
    )
    system_libraries = (("libnuma.so.1", "libnuma1"),)
    weight_saving_args = (
        "quantization",
        "torchao_config",
        "cpu_offload_gb",
        "offload_group_size",
        "kt_weight_path",
        "json_model_override_args",
    )
    whole_server_args: ClassVar[dict[str, tuple[str, ...]]] = {
        "nnodes": ("1",),
        "node_rank": ("0",),
        "disaggregation_mode": ("null",),
        "encoder_only": (),
        "encoder_urls": (),
        "use_ray": (),  # its own Ray would take GPUs that ours has given to others
    }
    metric_names = (
        "sglang:max_total_num_tokens",
        "sglang:token_usage",
        "sglang:full_token_usage",
        "sglang:num_running_reqs",
        "sglang:num_queue_reqs",
        "sglang:num_retracted_requests_total",
        _CACHED,
        "sglang:queue_time_seconds_sum",
        "sglang:queue_time_seconds_count",
        "sglang:spec_verify_calls_total",
        "sglang:generation_tokens_total",
        "sglang:num_requests_total",
    )

    def gpus_needed(self, backend: BackendConfig, tensor_parallel: int) -> int:
        if backend.args.get("enable_dp_attention"):  # the replicas then divide the tensor-parallel GPUs
            return tensor_parallel * int(backend.args.get("pp_size", 1))
        return super().gpus_needed(backend, tensor_parallel)

    def why_unsupported(self, setup: Setup) -> str | None:
        if setup.kv_budget_bytes and not (
            setup.kv_capacity_tokens is not None and setup.layout and not setup.layout.has_state
        ):
            return "SGLang takes kv_budget in tokens, and this model's have no one size; set kv_budget=null"
        return transmla.why_unservable(setup.model.config)

    def why_budget_is_unmet(self, setup: Setup, facts: EngineFacts) -> str | None:
        asked, made = setup.kv_capacity_tokens, facts.kv_capacity_tokens
        if not (setup.kv_budget_bytes and asked and made) or made > asked - _LARGEST_PAGE_TOKENS:
            return None
        return (
            f"the engine had room for {made:,} of the {asked:,} tokens of kv_budget; "
            "lower that, or raise args.mem_fraction_static"
        )

    def speculation(self, backend: BackendConfig) -> str | None:
        return _speculation(backend.args, [name for name in backend.args if name.startswith("speculative_")])

    def capacity_args(self, tokens: int, size_bytes: int) -> dict[str, Any]:
        return {"max_total_tokens": tokens}

    def packages(self, backend: BackendConfig) -> list[str]:
        packages = super().packages(backend)
        if () < release_of(backend.version or "") < (0, 5, 3):  # until then, the server was an extra
            return [package.replace("sglang==", "sglang[srt]==") for package in packages]
        return packages

    def excludes(self, setup: Setup) -> tuple[str, ...]:
        return setup.backend.excludes + (() if setup.gpus else _CUDA_ONLY_PACKAGES)

    def environment(self, setup: Setup) -> dict[str, str]:
        # After a crash it would hold the GPUs for over a minute, to collect dumps that nobody has set up.
        dumps = ("SGLANG_PYSPY_DUMP_BEFORE_CRASH", "SGLANG_CUDA_COREDUMP_BEFORE_CRASH")
        env = {name: "0" for name in dumps if name not in setup.backend.env}
        if transmla.is_converted(setup.model.config):
            env |= transmla.SGLANG_ENVIRONMENT
        return env if setup.gpus else env | {"SGLANG_USE_CPU_ENGINE": "1"}

    def launch_environment(self, setup: Setup, scratch_dir: str) -> dict[str, str]:
        if setup.gpus > 1:
            return {}
        # PyTorch's TCP rendezvous listens on every interface, and asks DNS who connected.
        return {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{scratch_dir}/rendezvous"}

    def added_files(self, setup: Setup) -> dict[str, str]:
        files = transmla.sglang_files() if transmla.is_converted(setup.model.config) else {}
        if setup.gpus:
            return files
        files["sgl_kernel.py"] = _for_cpu("sgl_kernel.py")
        if setup.layout and setup.layout.is_mla:
            files |= plugin_files("sglang.srt.plugins", "torch_native_mla", _for_cpu("torch_native_mla.py"))
        return files

    def imports(self, setup: Setup) -> tuple[str, ...]:
        return () if setup.gpus else _IMPORTS  # on a GPU, importing its models starts CUDA

    def profiler_environment(self, trace_dir: str) -> dict[str, str]:
        return {"SGLANG_TORCH_PROFILER_DIR": trace_dir}

    def command(self, launch: Launch, site: Site) -> list[str]:
        own: dict[str, Any] = {
            "model_path": site.model_path,
            "port": site.port,
            "served_model_name": site.served_model,
            "enable_metrics": True,
            "enable_cache_report": launch.has_conversations,
            # Its own first request would race with ours, and a crash in it would be blamed on a cell.
            "skip_server_warmup": True,
            "max_total_tokens": launch.setup.kv_capacity_tokens if launch.setup.kv_budget_bytes else None,
            **({} if launch.setup.gpus else _CPU_ARGS),
        }
        if transmla.is_converted(launch.setup.model.config):
            own["json_model_override_args"] = transmla.SGLANG_OVERRIDES
        if launch.setup.gpus and (0, 5, 10) <= release_of(site.packages.get("sglang", "")) < (0, 5, 16):
            # These capture CUDA graphs of a whole prefill chunk, and crash if the context is shorter.
            chunk_tokens = min(
                _LARGEST_PREFILL_CHUNK_TOKENS, shape.context_tokens(launch.setup.model.config) or 0
            )
            launch = replace(launch, context_tokens=max(launch.context_tokens, chunk_tokens))
        return [site.python, "-m", "sglang.launch_server", *self.flags(launch, own)]

    def sample(self, series: Series) -> EngineSample:
        if not series:
            return EngineSample()
        drafts = total(series, "sglang:spec_verify_calls_total") or 0
        offloaded = labelled(series, _CACHED, "cache_source", "host", "storage")
        return EngineSample(
            # The first covers every pool, but is rounded, and so reads 0 under a light load.
            kv_usage=mean(series, "sglang:token_usage")
            or mean(series, "sglang:full_token_usage", "sglang:token_usage"),
            running=total(series, "sglang:num_running_reqs"),
            waiting=total(series, "sglang:num_queue_reqs"),
            # Its counters are absent until their first event.
            preemptions_total=total(series, "sglang:num_retracted_requests_total") or 0,
            cached_tokens_total=total(series, _CACHED) or 0,
            offloaded_tokens_total=total(offloaded, _CACHED) or 0,
            queue_s_total=total(series, "sglang:queue_time_seconds_sum"),
            queued_total=total(series, "sglang:queue_time_seconds_count"),
            drafts_total=drafts,
            accepted_tokens_total=_decoded_tokens(series) - drafts,  # each step adds one of the model's own
        )

    def facts(self, setup: Setup, series: Series, get_json: GetJson, log: str) -> EngineFacts:
        info = get_json("/server_info") or get_json("/get_server_info")
        phases = [info.get(f"{phase}_attention_backend") for phase in ("prefill", "decode")]
        kernels = dict.fromkeys(kernel or info.get("attention_backend") for kernel in phases)
        allocated = _ALLOCATED_DTYPE.search(log)
        dtype = allocated[1] if allocated else info.get("kv_cache_dtype")
        other_kernels = [name for name in info if name.endswith("_backend") and "attention" not in name]
        per_replica = info.get("max_total_num_tokens") or mean(series, "sglang:max_total_num_tokens")
        # Newer releases count attention's replicas apart, and then report a dp_size of 1.
        replicas = info.get("dp_size", 1) * info.get("attn_dp_size", 1)
        return EngineFacts(
            version=info.get("version"),
            attention_backend="+".join(filter(None, kernels)) or None,
            kv_cache_dtype=dtype and dtype_name(dtype),
            kv_capacity_tokens=int(per_replica) * replicas if per_replica else None,
            speculation=_speculation(info, _MAIN_SPECULATION_SETTINGS),
            tokens_per_draft=_tokens_per_draft(info),
            kernels={name: str(value) for name, value in info.items() if name in other_kernels and value},
            settings={k: v for k, v in info.items() if k not in (*_NOT_SETTINGS, *other_kernels)},
        )


def _speculation(settings: Mapping[str, Any], names: Sequence[str]) -> str | None:
    if not settings.get("speculative_algorithm"):
        return None
    return described({name.removeprefix("speculative_"): settings.get(name) for name in names})


def _tokens_per_draft(info: Mapping[str, Any]) -> int | None:
    """Its own count includes the token that a draft follows."""
    has_one_size = info.get("speculative_algorithm") and not info.get("speculative_adaptive")
    verified_tokens = info.get("speculative_num_draft_tokens")
    return verified_tokens - 1 if has_one_size and verified_tokens else None


def _decoded_tokens(series: Series) -> float:
    """Of finished requests. The first token of each comes from its prefill."""
    generated_tokens = total(series, "sglang:generation_tokens_total") or 0
    return generated_tokens - (total(series, "sglang:num_requests_total") or 0)


ENGINE = Sglang()
