"""Gives an engine a local folder for its model, so that the engine itself needs no network.

An entry of `cache_dir/models` records a whole download, and keeps later sweeps on its revision. It holds one
folder, named after the revision: a link into the hub's cache or, after `prepare`, the files themselves.
"""

import json
from collections.abc import Callable
from pathlib import Path

from filelock import BaseFileLock, FileLock

from orchestrator.config import shape
from orchestrator.records.failure import LaunchError
from orchestrator.records.model import Model
from orchestrator.records.plan import Setup
from orchestrator.worker import hub
from orchestrator.worker.cache import MARKER, built_once, find_built, folder_for
from orchestrator.worker.dummy_model import dummy_files

MODELS = "models"


def ensure_model(setup: Setup, cache_dir: Path) -> str:
    model, folder = setup.model, Path(setup.model.path)
    if folder.is_absolute() and not folder.is_dir():
        raise LaunchError(f"the model's folder is not on this node: {model.path}")
    if setup.dummy_weights and not (folder.is_absolute() and any(folder.glob("tokenizer*"))):
        return str(_dummy_folder(model, cache_dir))
    if not folder.is_absolute():
        folder = cached_weights(model.path, cache_dir) or _link_to_hub_cache(model.path, cache_dir)
    return str(_with_config_changes(folder, model, cache_dir))


def needs_download(setup: Setup) -> bool:
    return not setup.dummy_weights and not Path(setup.model.path).is_absolute()


def cached_weights(hub_id: str, cache_dir: Path) -> Path | None:
    """None also if files have gone since, as when the hub's cache is cleared."""
    entry = find_built(cache_dir / MODELS, hub_id, hub_id)
    found = [path.resolve() for path in entry.iterdir() if hub.whole_weights_bytes(path)] if entry else []
    return found[0] if found else None


def is_in_cache(hub_id: str, cache_dir: Path) -> bool:
    """Its files, and not just a link to them."""
    folder = cached_weights(hub_id, cache_dir)
    return folder is not None and folder.parent.parent == (cache_dir / MODELS).resolve()


def copy_into_cache(hub_id: str, cache_dir: Path) -> None:
    """Afterwards `cache_dir` needs neither the hub nor its cache."""
    partial = Path(f"{folder_for(cache_dir / MODELS, hub_id, hub_id)}.partial")
    with _fetching(hub_id, cache_dir):
        if is_in_cache(hub_id, cache_dir):
            return
        known = cached_weights(hub_id, cache_dir)
        revision = known.name if known else hub.list_weights(hub_id).revision
        hub.download(hub_id, revision, into=partial)
        _replace_entry(hub_id, cache_dir, lambda entry: partial.rename(entry / revision))


def _link_to_hub_cache(hub_id: str, cache_dir: Path) -> Path:
    with _fetching(hub_id, cache_dir):
        fetched_meanwhile = cached_weights(hub_id, cache_dir)
        if fetched_meanwhile:
            return fetched_meanwhile
        snapshot = hub.download(hub_id)
        _replace_entry(hub_id, cache_dir, lambda entry: (entry / snapshot.name).symlink_to(snapshot))
        return snapshot.resolve()


def _fetching(hub_id: str, cache_dir: Path) -> BaseFileLock:
    (cache_dir / MODELS).mkdir(parents=True, exist_ok=True)
    return FileLock(f"{folder_for(cache_dir / MODELS, hub_id, hub_id)}.fetch.lock")


def _replace_entry(hub_id: str, cache_dir: Path, fill: Callable[[Path], object]) -> None:
    (folder_for(cache_dir / MODELS, hub_id, hub_id) / MARKER).unlink(missing_ok=True)
    built_once(cache_dir / MODELS, hub_id, hub_id, fill)


def _dummy_folder(model: Model, cache_dir: Path) -> Path:
    files = dummy_files(model.config, shape.vocab_size(model.config) or 0)

    def write(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))

    return built_once(cache_dir / "dummy", model.name, files, write)


def _with_config_changes(source: Path, model: Model, cache_dir: Path) -> Path:
    """The engine must serve the config that was planned for: links to the files, beside a config of ours."""
    if not model.config_changes:
        return source
    original = json.loads((source / "config.json").read_bytes()) if (source / "config.json").exists() else {}
    config = shape.with_changes(original, model.config_changes)
    if config == original:
        return source
    linked = sorted(path.name for path in source.iterdir() if path.name != "config.json")

    def build(entry: Path) -> None:
        folder = entry / source.name  # the name is recorded as that of the weights
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(config))
        for name in linked:
            (folder / name).symlink_to(source / name)

    return built_once(cache_dir / "changed", model.name, [str(source), linked, config], build) / source.name
