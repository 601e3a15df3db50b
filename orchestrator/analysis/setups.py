"""The part of a launch's provenance that can explain a change in speed."""

import hashlib
import re
from collections.abc import Mapping

import msgspec
from msgspec.structs import asdict

from orchestrator.records.measurement import GpuDescription, Provenance
from orchestrator.records.sweep import SetupDescription
from orchestrator.text import REDACTED

KERNELS, ENGINE_SETTINGS, SOURCE = "kernel", "engine setting", "source"
# These differ from one launch or one environment to the next, and mean nothing.
_INCIDENTAL = re.compile(
    r"(^|_)(port|seed|path|dir|cache_root|workspace_base|host|pid|status)($|_)|^(model|tokenizer|served_model_name|version|engine)$"
    r"|^(python)?path$|cuda_visible_devices|init_method|kv_cache_size_tokens|max_concurrency|num_gpu_blocks$"
    r"|max_total_num_tokens|startup",
    re.IGNORECASE,
)


def describe_setup(provenance: Provenance) -> tuple[str, SetupDescription]:
    """Its id, and its sections in the order in which they tend to be the cause."""
    gpu = provenance.gpus[0] if provenance.gpus else GpuDescription()
    machine = {
        "driver": gpu.driver,
        "cuda_driver": gpu.cuda_driver,
        "power_limit_w": gpu.power_limit_w,
        "os": provenance.os,
        "cpu": provenance.cpu,
        "cores": provenance.cores,
        "start": "fork" if provenance.is_forked else None,
    }
    described = {
        KERNELS: _without_incidentals(provenance.kernels),
        SOURCE: _known(asdict(provenance.revision)) if provenance.revision else {},
        "argument": _known(provenance.arguments),
        ENGINE_SETTINGS: _without_incidentals(provenance.engine_settings),
        "package": _known(provenance.packages),
        "environment": _without_incidentals(provenance.environment),
        "machine": _known(machine),
    }
    # A release keeps the id under which earlier sweeps know its noise.
    hashed = {name: section for name, section in described.items() if section or name != SOURCE}
    return hashlib.sha256(msgspec.json.encode(hashed, order="sorted")).hexdigest()[:12], described


def _known(values: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items() if value not in (None, REDACTED)}


def _without_incidentals(values: Mapping[str, object]) -> dict[str, str]:
    return {name: value for name, value in _known(values).items() if not _INCIDENTAL.search(name)}
