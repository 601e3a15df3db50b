"""Where and how a launch ran."""

import hashlib
import os
import platform
import re
from collections import Counter
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import psutil

from orchestrator.records.config import BackendConfig
from orchestrator.records.measurement import Provenance
from orchestrator.records.plan import Setup
from orchestrator.text import REDACTED
from orchestrator.worker.gpus import Gpus
from orchestrator.worker.hub import WEIGHT_PATTERNS

# Any variable may hold a secret, so values are kept only for those that bear on speed.
_RELEVANT_VARIABLE = re.compile(
    r"(VLLM|SGLANG|SGL|CUDA|NCCL|TORCH|PYTORCH|TORCHINDUCTOR|TRITON|FLASHINFER|OMP|MKL|GLOO|NVIDIA|TOKENIZERS)_"
    r"|(PATH|PYTHONPATH|LD_PRELOAD|LD_LIBRARY_PATH|DO_NOT_TRACK)$"
)
_PROFILING = re.compile(
    r"\b((VLLM|SGLANG)_TORCH_PROFILER_DIR|VLLM_TRACE_FUNCTION|CUDA_LAUNCH_BLOCKING)(?==)|--profiler-config"
    r"|(?<![\w.-])(nsys|ncu|py-spy|cProfile|viztracer)(?= )"
)
_PROFILING_IN_LOG = re.compile(r"Profiler started|Profiling starts")


def describe_machine(gpus: Gpus) -> Provenance:
    return Provenance(
        host=platform.node(),
        os=platform.platform(),
        cpu=_cpu(),
        cores=len(os.sched_getaffinity(0)),
        memory_bytes=psutil.virtual_memory().total,
        niceness=os.nice(0),
        gpus=gpus.describe(),
        client_packages=_client_packages(),
    )


@cache
def _client_packages() -> dict[str, str]:
    return {found.name: found.version for found in metadata.distributions() if found.name}


def _cpu() -> str:
    cpu = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return cpu[1] if cpu else platform.machine()


def cpu_name() -> str:
    return f"CPU: {_cpu()}, {len(os.sched_getaffinity(0))} cores"


def hardware_name(setup: Setup, machine: Provenance) -> str:
    if setup.backend.url:
        return "unknown (endpoint)"
    cards = Counter(gpu.name for gpu in machine.gpus)
    if cards:
        return ", ".join(f"{count} x {name}" for name, count in cards.items())
    return cpu_name()


def describe_arguments(backend: BackendConfig) -> dict[str, Any]:
    arguments = dict(backend.args)
    if backend.command or not arguments:
        arguments = {"command": backend.command or None} | arguments
    if backend.launcher:
        arguments["launcher"] = backend.launcher
    return arguments


def describe_environment(env: dict[str, str], setup: Setup) -> dict[str, str]:
    return {
        name: value if name in setup.backend.env or _RELEVANT_VARIABLE.match(name) else REDACTED
        for name, value in sorted(env.items())
    }


def sign_of_profiler(command: list[str], env: dict[str, str], log: str) -> str | None:
    settings = [f"{name}={value}" for name, value in env.items() if value not in ("", "0", "false", REDACTED)]
    found = _PROFILING.search(" ".join([*settings, *command])) or _PROFILING_IN_LOG.search(log)
    return found[0] if found else None


def describe_weights(setup: Setup, model_path: str) -> str | None:
    """With a digest of the changes to their config, which make another model of them."""
    weights, changes = _weights_name(setup, model_path), setup.model.config_changes
    if not (weights and changes):
        return weights
    return f"{weights}, config {hashlib.sha256(msgspec.json.encode(changes, order='sorted')).hexdigest()[:8]}"


def _weights_name(setup: Setup, model_path: str) -> str | None:
    """A hub's revision, or else the names and sizes of a folder's weights."""
    folder = Path(model_path)
    if setup.dummy_weights or not folder.is_absolute():
        return "dummy" if setup.dummy_weights else None
    if not Path(setup.model.path).is_absolute():
        return f"{setup.model.path} {folder.name[:12]}"
    files = sorted(
        (file.name, file.stat().st_size)
        for pattern in WEIGHT_PATTERNS
        for file in folder.glob(pattern)
        if file.is_file()
    )
    return f"{folder.name} {hashlib.sha256(repr(files).encode()).hexdigest()[:12]}"
