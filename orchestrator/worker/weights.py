"""Gives an engine a local folder for its model, so that the engine itself needs no network."""

import json
from pathlib import Path

from orchestrator.errors import LaunchError, one_line
from orchestrator.plan import shape
from orchestrator.plan.records import Setup
from orchestrator.plan.shape import Model
from orchestrator.worker.cache import MARKER, built_once
from orchestrator.worker.dummy_model import dummy_files

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py"]


def ensure_model(setup: Setup, cache_dir: Path) -> str:
    model = setup.model
    if Path(model.path).is_absolute() and not Path(model.path).is_dir():
        raise LaunchError(f"the model's folder is not on this node: {model.path}")
    if setup.dummy_weights and not (
        Path(model.path).is_absolute() and any(Path(model.path).glob("tokenizer*"))
    ):
        files = dummy_files(model.config, shape.vocab_size(model.config) or 0)

        def write(folder: Path) -> None:
            for name, content in files.items():
                (folder / name).write_text(json.dumps(content))

        return str(built_once(cache_dir / "dummy", model.name, files, write))
    if Path(model.path).is_absolute():
        return model.path

    # The link records a whole download, and keeps later sweeps on the same revision.
    def link(folder: Path) -> None:
        (folder / "snapshot").symlink_to(_download(model))

    snapshot = built_once(cache_dir / "models", model.path, model.path, link) / "snapshot"
    if not snapshot.exists():  # the hub's cache was cleared
        (snapshot.parent / MARKER).unlink(missing_ok=True)
        built_once(cache_dir / "models", model.path, model.path, link)
    return str(snapshot.resolve())


def _download(model: Model) -> Path:
    # It reads HOME when imported, so only after the worker has restored that.
    from huggingface_hub import snapshot_download

    try:
        for weights in ("*.safetensors", "*.bin"):
            patterns = [weights, *_SMALL_FILES]
            folder = Path(snapshot_download(model.path, allow_patterns=patterns, ignore_patterns="*/*"))
            if any(folder.glob(weights)):
                return folder
    except Exception as error:  # the hub client raises its own, its HTTP library's and the system's
        raise LaunchError(
            f"cannot download {model.path} (set HF_TOKEN if it is gated, or dummy_weights=true): "
            f"{one_line(error)}"
        ) from None
    raise LaunchError(f"{model.path} has no .safetensors or .bin weights")
