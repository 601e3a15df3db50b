"""Resolves a model's name, hub id or folder to its shape."""

import json
import os
import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import quote

from orchestrator.config.catalog import Catalog
from orchestrator.config.check import checked
from orchestrator.config.shape import vocab_size, with_changes
from orchestrator.config.shape_check import checked_shape
from orchestrator.errors import UsageError, unknown
from orchestrator.records.config import Config, ModelConfig
from orchestrator.records.model import Model
from orchestrator.text import one_line

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
SAME_NAME = 0.85
WITHOUT_SHAPE: dict[str, Any] = {"config": {}}  # under `models`


def resolve_model(name: str, config: Config, catalog: Catalog, needs_shape: bool = True) -> Model:
    """A server that someone else configures can be measured without its model's shape, on text."""
    shipped, given = catalog.load("model", name) or {}, config.models.get(name, {})
    base = given.get("base") or shipped.get("base")
    if base:
        return _derived(name, str(base), {**shipped, **given}, config, catalog)
    entry = {**shipped, **given}
    if "path" in given:  # another checkpoint, whose shape is its own
        entry["config"] = given.get("config")
    elif shipped.get("config") and isinstance(given.get("config"), dict):
        entry["config"] = with_changes(shipped["config"], given["config"])
    is_unknown = not entry and "/" not in name and not Path(name).expanduser().is_dir()
    if not needs_shape and (is_unknown or given == WITHOUT_SHAPE):
        return Model(name, name, {}, 1)
    if is_unknown:
        raise _unknown_model(name, [*catalog.files("model"), *config.models])
    model = checked({"path": name, **entry}, ModelConfig, f"models.{name}.")
    folder = Path(model.path).expanduser()
    if folder.is_dir():
        path, shape = str(folder.absolute()), model.config or _read_shape(folder / "config.json")
    elif HUB_ID.fullmatch(model.path):
        path, shape = model.path, model.config or _hub_shape(model.path, catalog, config.cache_path)
    else:
        raise UsageError(f"model '{model.path}' is neither a folder nor a hub id (owner/name)")
    shape = _usable(name, shape)
    changes = checked_shape(given.get("config") or {}, name)
    return Model(name, path, shape, model.tensor_parallel, changes)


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


def _read_shape(path: Path) -> dict[str, Any]:
    try:
        shape = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid JSON, which has no comments or last commas ({error})"
        ) from None
    except OSError as error:
        raise UsageError(f"cannot read the model's config {path}: {error}") from None
    if not isinstance(shape, dict):
        raise UsageError(f"{path} is not a model's config: expected a JSON object")
    return shape


def _hub_shape(hub_id: str, catalog: Catalog, cache_dir: Path) -> dict[str, Any]:
    for name in catalog.files("model"):
        entry = catalog.load("model", name) or {}
        if str(entry.get("path")).lower() == hub_id.lower() and entry.get("config"):
            return dict(entry["config"])
    # A copy travels with cache_dir, to nodes that have neither the hub nor its cache.
    copy = cache_dir / "shapes" / f"{quote(hub_id, safe='')}.json"
    if copy.is_file():
        return _read_shape(copy)
    shape = _fetch_shape(hub_id)
    with suppress(OSError):
        copy.parent.mkdir(parents=True, exist_ok=True)
        partial = copy.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(shape))
        partial.replace(copy)
    return shape


def _fetch_shape(hub_id: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow, and rarely needed

    cached = try_to_load_from_cache(hub_id, "config.json")
    try:
        return _read_shape(
            Path(cached if isinstance(cached, str) else hf_hub_download(hub_id, "config.json"))
        )
    except UsageError:
        raise
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's
        raise UsageError(
            f"model '{hub_id}' is not a folder, and the hub did not give its config.json; check the id, "
            f"and set HF_TOKEN if it is gated ({one_line(error, 160)})"
        ) from None
