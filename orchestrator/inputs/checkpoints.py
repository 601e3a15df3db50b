"""Reads what a checkpoint says about itself, from its folder or the hub, without its weights."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from orchestrator.errors import UsageError
from orchestrator.records.model import MODELOPT_CONFIG, Shape
from orchestrator.text import one_line

_MODELOPT_FILE = f"{MODELOPT_CONFIG}.json"
_INDEX_FILE = "model.safetensors.index.json"
_SHARD = re.compile(r"\d+-of-(\d+)")


class Checkpoint(Struct, frozen=True):
    config: Shape
    size_bytes: int | None = None


def read_folder(folder: Path) -> Checkpoint:
    config = _read_object(folder / "config.json")
    if (folder / _MODELOPT_FILE).is_file() and _leaves_to_modelopt(config.get("quantization_config")):
        config[MODELOPT_CONFIG] = _read_object(folder / _MODELOPT_FILE)
    return Checkpoint(config, folder_bytes(folder))


def _leaves_to_modelopt(declared: object) -> bool:
    """Also where the config of mixed precisions says nothing of the cache: SGLang then reads the file."""
    if not (declared and isinstance(declared, dict)):
        return True
    is_mixed = declared.get("quant_algo") == "MIXED_PRECISION"
    return is_mixed and not declared.keys() & {"kv_cache_scheme", "kv_cache_quant_algo"}


def folder_bytes(folder: Path) -> int | None:
    """The files outrank the index, which a quantized checkpoint may have copied from its source."""
    sizes = {file.name: file.stat().st_size for file in folder.glob("*.safetensors") if file.is_file()}
    return _whole_bytes(sizes) or _indexed_bytes(folder / _INDEX_FILE)


def read_hub(hub_id: str, cache_dir: Path) -> Checkpoint:
    # A copy travels with cache_dir, to nodes that have neither the hub nor its cache.
    config_copy, index_copy = (
        cache_dir / "shapes" / f"{quote(hub_id, safe='')}{ending}" for ending in (".json", "+index.json")
    )
    if config_copy.is_file():
        return Checkpoint(_read_object(config_copy), _indexed_bytes(index_copy))
    checkpoint = _fetch(hub_id)
    with suppress(OSError):
        _write(index_copy, {"metadata": {"total_size": checkpoint.size_bytes}})
        _write(config_copy, checkpoint.config)
    return checkpoint


def _fetch(hub_id: str) -> Checkpoint:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow, and rarely needed

    cached = try_to_load_from_cache(hub_id, "config.json")
    try:
        folder = Path(cached if isinstance(cached, str) else hf_hub_download(hub_id, "config.json")).parent
        sizes = {} if folder_bytes(folder) and cached else _listed_sizes(hub_id)
        if _MODELOPT_FILE in sizes:
            hf_hub_download(hub_id, _MODELOPT_FILE, revision=folder.name)
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's
        raise UsageError(
            f"model '{hub_id}' is not a folder, and the hub did not give its config.json; check the id, "
            f"and set HF_TOKEN if it is gated ({one_line(error, 160)})"
        ) from None
    checkpoint = read_folder(folder)
    return Checkpoint(checkpoint.config, _whole_bytes(sizes) or checkpoint.size_bytes)


def _listed_sizes(hub_id: str) -> dict[str, int]:
    """Empty where the hub cannot be reached, or is a mirror that lists no files."""
    from huggingface_hub import HfApi

    with suppress(Exception):
        return {entry.path: getattr(entry, "size", 0) for entry in HfApi().list_repo_tree(hub_id)}
    return {}


def _whole_bytes(sizes: dict[str, int]) -> int:
    """0 if a shard is missing. Mistral's checkpoints hold their weights twice, once as `consolidated`."""
    names = [name for name in sizes if name.endswith(".safetensors")]
    names = [name for name in names if not name.startswith("consolidated")] or names
    shards = [int(total) for name in names for total in _SHARD.findall(name)]
    return sum(sizes[name] for name in names) if len(names) >= max(shards, default=0) else 0


def _indexed_bytes(index: Path) -> int | None:
    with suppress(
        UsageError, LookupError, TypeError, ValueError, OverflowError
    ):  # arithmetic does without it
        return max(0, int(_read_object(index)["metadata"]["total_size"])) or None
    return None


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid JSON, which has no comments or last commas ({error})"
        ) from None
    except OSError as error:
        raise UsageError(f"cannot read the model's config {path}: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} is not a model's config: expected a JSON object")
    return content


def _write(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps(content))
    partial.replace(path)
