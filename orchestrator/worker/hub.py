"""A model's files on the Hugging Face hub.

Its client reads HOME when it is imported, so each function imports it after a worker has restored that.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from msgspec import Struct

from orchestrator.records.failure import LaunchError
from orchestrator.text import one_line

WEIGHT_PATTERNS = ("*.safetensors", "*.bin")  # the first that a model has
_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py")
_SHARD = re.compile(r"\d+-of-(\d+)")
TIMEOUT_S = 20


class Listing(Struct, frozen=True):
    revision: str
    weights_bytes: dict[str, int]  # by the file's name


def list_weights(hub_id: str) -> Listing:
    """Also shows that they may be read: a gated model lists its files to anyone."""
    from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url

    with _reaching(hub_id):
        info = HfApi().model_info(hub_id, timeout=TIMEOUT_S)
        sizes = {entry.path: getattr(entry, "size", 0) for entry in HfApi().list_repo_tree(hub_id)}
        for pattern in WEIGHT_PATTERNS:
            weights = {name: size for name, size in sizes.items() if fnmatch(name, pattern)}
            if weights:
                get_hf_file_metadata(hf_hub_url(hub_id, min(weights)), timeout=TIMEOUT_S)
                return Listing(str(info.sha), weights)
    raise LaunchError(f"{hub_id} has no .safetensors or .bin weights")


def download(hub_id: str, revision: str | None = None, into: Path | None = None) -> Path:
    """Into the hub's own cache, unless a folder is given. Either continues an interrupted download."""
    from huggingface_hub import snapshot_download

    with _reaching(hub_id):
        for pattern in WEIGHT_PATTERNS:
            files = [pattern, *_SMALL_FILES]
            folder = snapshot_download(
                hub_id, revision=revision, local_dir=into, allow_patterns=files, ignore_patterns="*/*"
            )
            if whole_weights_bytes(Path(folder)):
                return Path(folder)
    raise LaunchError(f"{hub_id} has no .safetensors or .bin weights, or only some of them could be had")


def whole_weights_bytes(folder: Path) -> int:
    """0 if the folder has no weights, or lacks a shard of them."""
    for pattern in WEIGHT_PATTERNS:
        files = [file for file in folder.glob(pattern) if file.is_file()]
        if files:
            shards = [int(total) for file in files for total in _SHARD.findall(file.name)[:1]]
            return sum(file.stat().st_size for file in files) if len(shards) >= max(shards, default=0) else 0
    return 0


def cached_snapshot(hub_id: str) -> Path | None:
    """In the hub's own cache. It may lack files."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(hub_id, "config.json")
    return Path(config).parent if isinstance(config, str) else None


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


@contextmanager
def _reaching(hub_id: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's
        raise LaunchError(f"cannot download {hub_id} ({one_line(error, 240)})") from None
