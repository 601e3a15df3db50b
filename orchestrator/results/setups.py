"""The part of a launch's provenance that can explain a change in speed."""

import hashlib
import re
from typing import Any

import msgspec

from orchestrator.redaction import REDACTED

Described = dict[str, dict[str, str]]  # section -> name -> value

# These differ from one launch or one environment to the next, and mean nothing.
_INCIDENTAL = re.compile(
    r"(^|_)(port|seed|path|dir|cache_root|workspace_base|host|pid|status)($|_)|^(model|tokenizer|served_model_name|version|engine)$"
    r"|^(python)?path$|cuda_visible_devices|init_method|kv_cache_size_tokens|max_concurrency|num_gpu_blocks$"
    r"|max_total_num_tokens|startup",
    re.IGNORECASE,
)


def describe_setup(provenance: dict[str, Any]) -> tuple[str, Described]:
    """Its id, and its sections in the order in which they tend to be the cause."""
    gpu = (provenance.get("gpus") or [{}])[0]
    sections = {
        "kernel": provenance.get("kernels", {}),
        "argument": provenance.get("arguments", {}),
        "engine setting": provenance.get("engine_settings", {}),
        "package": provenance.get("packages", {}),
        "environment": provenance.get("environment", {}),
        "machine": {key: gpu.get(key) for key in ("driver", "cuda_driver", "power_limit_w")}
        | {key: provenance.get(key) for key in ("os", "cpu", "cores")},
    }
    described = {
        section: {
            name: str(value)
            for name, value in values.items()
            if value not in (None, REDACTED)
            and (section in ("package", "argument") or not _INCIDENTAL.search(name))
        }
        for section, values in sections.items()
    }
    return hashlib.sha256(msgspec.json.encode(described, order="sorted")).hexdigest()[:12], described
