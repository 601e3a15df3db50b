"""Resolves a model's name, hub id or folder to its shape."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from orchestrator.config.catalog import Catalog
from orchestrator.config.check import checked
from orchestrator.config.shape import text_shape, vocab_size, with_changes
from orchestrator.config.shape_check import checked_shape
from orchestrator.config.shape_weights import weight_bytes
from orchestrator.errors import UsageError, unknown
from orchestrator.inputs.checkpoints import Checkpoint, folder_bytes, read_folder, read_hub
from orchestrator.records.config import Config, ModelConfig
from orchestrator.records.model import Model, Shape

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_WHOLE_CONFIG = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
SAME_NAME = 0.85
WITHOUT_SHAPE: dict[str, Any] = {"config": {}}  # under `models`


def resolve_model(name: str, config: Config, catalog: Catalog, needs_shape: bool = True) -> Model:
    """A server that someone else configures can be measured without its model's shape, on text."""
    shipped, given = catalog.load("model", name) or {}, config.models.get(name, {})
    base = given.get("base") or shipped.get("base")
    if base:
        return _derived(name, str(base), {**shipped, **given}, config, catalog)
    entry = {**shipped, **given}
    is_unknown = not entry and "/" not in name and not Path(name).expanduser().is_dir()
    if not needs_shape and (is_unknown or given == WITHOUT_SHAPE):
        return Model(name, name, {}, 1)
    if is_unknown:
        raise _unknown_model(name, [*catalog.files("model"), *config.models])
    model = checked({"path": name, **entry}, ModelConfig, f"models.{name}.")
    changes = checked_shape(given.get("config") or {}, name)
    described = None if "path" in given else shipped.get("config")  # another checkpoint's shape is its own
    folder = Path(model.path).expanduser()
    if folder.is_dir():
        path, checkpoint = str(folder.absolute()), _in_folder(folder, described, changes)
    elif HUB_ID.fullmatch(model.path):
        path = model.path
        checkpoint = (
            Checkpoint(described) if described else _on_hub(path, changes, catalog, config.cache_path)
        )
    else:
        raise UsageError(f"model '{model.path}' is neither a folder nor a hub id (owner/name)")
    shape = _usable(name, with_changes(checkpoint.config, changes))
    size_bytes = checkpoint.size_bytes if _has_same_weights(checkpoint.config, shape) else None
    return Model(name, path, shape, model.tensor_parallel, changes, checkpoint_bytes=size_bytes)


def _in_folder(folder: Path, described: Shape | None, changes: Shape) -> Checkpoint:
    if described:
        return Checkpoint(described, folder_bytes(folder))
    return Checkpoint({}) if changes and not (folder / "config.json").exists() else read_folder(folder)


def _on_hub(hub_id: str, changes: Shape, catalog: Catalog, cache_dir: Path) -> Checkpoint:
    for name in catalog.files("model"):
        entry = catalog.load("model", name) or {}
        if str(entry.get("path")).lower() == hub_id.lower() and entry.get("config"):
            return Checkpoint(entry["config"])
    if all(text_shape(changes).get(key) for key in _WHOLE_CONFIG):  # which needs no network
        return Checkpoint({})
    try:
        return read_hub(hub_id, cache_dir)
    except UsageError:
        if not vocab_size(changes):
            raise
        return Checkpoint({})  # enough for prompts, though not for arithmetic


def _has_same_weights(original: Shape, changed: Shape) -> bool:
    if original == changed:
        return True
    counted_bytes = weight_bytes(changed)
    return counted_bytes is not None and counted_bytes == weight_bytes(original)


def _unknown_model(name: str, names: list[str]) -> UsageError:
    """A name that is only somewhat like ours is another model, which ours would mislabel."""
    if get_close_matches(name.lower(), names, n=1, cutoff=SAME_NAME):
        return unknown("model", name, names)
    return UsageError(
        f"unknown model '{name}'; give a hub id (owner/name), a folder with its config.json, "
        f"or one of {', '.join(sorted(names))}"
    )


def _derived(name: str, base: str, entry: dict[str, Any], config: Config, catalog: Catalog) -> Model:
    if "path" in entry:
        raise UsageError(f"models.{name} has both a path and a base; give one of them")
    if "base" in config.models.get(base, {}) or "base" in (catalog.load("model", base) or {}):
        raise UsageError(f"models.{name}.base must name a model that has no base of its own")
    source = resolve_model(base, config, catalog)
    model = checked({**entry, "path": source.path}, ModelConfig, f"models.{name}.")
    shape = _usable(name, with_changes(source.config, model.config or {}))
    return Model(name, f"derived/{name}", shape, model.tensor_parallel, shape, is_derived=True)


def _usable(name: str, config: dict[str, Any]) -> dict[str, Any]:
    shape = checked_shape(config, name)
    if not vocab_size(shape):
        raise UsageError(f"the config of model '{name}' has no vocab_size, which prompts need")
    return shape
