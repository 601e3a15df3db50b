"""A shell script that measures one cell again, without the files that described its sweep."""

import re
import shlex
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.inputs.models import WITHOUT_SHAPE
from orchestrator.records.config import BackendConfig, Config
from orchestrator.records.measurement import Recipe
from orchestrator.records.plan import Cell
from orchestrator.text import REDACTED

_FILE_NAME = re.compile(r"\w[\w.-]{0,200}")


def recipe_for(cell: Cell, config: Config, context_tokens: int) -> Recipe:
    setup, model = cell.setup, cell.model
    backend_name = setup.backend_name.partition("@")[0]
    # The context length came from the longest cell of the launch.
    backend = engine_for(setup.backend.kind).with_context(setup.backend, context_tokens)
    backend_settings = msgspec.to_builtins(replace(backend, default_version=None))
    unset = msgspec.to_builtins(BackendConfig(kind=""))

    # Under `models`, a config changes the checkpoint's. In a model's own file, it only describes that.
    model_file = None
    model_settings: dict[str, Any] = {"tensor_parallel": model.tensor_parallel}
    if not model.config:
        model_settings = WITHOUT_SHAPE
    elif _FILE_NAME.fullmatch(model.name):
        model_file = {"path": model.path, "config": model.config}
        model_settings["config"] = model.config_changes
    else:
        model_settings |= {"path": model.path, "config": model.config_changes or None}

    grid = {"model": [model.name], "backend": [backend_name], "compression": [cell.compression]}
    if setup.gpu_type:
        grid["gpu_type"] = [setup.gpu_type]
    settings = {
        "name": config.name,
        "grid": grid,
        "workload": cell.workload,
        "rounds": config.rounds,
        "launches": config.launches,
        "start": config.start,
        "serving_bound": config.serving_bound,
        "seed": config.seed,
        "kv_budget": setup.settings.get("kv_budget") or config.kv_budget,
        "dummy_weights": setup.dummy_weights,
        "quality": replace(config.quality, probe=cell.probed),
        "timeouts": config.timeouts,
    }
    return Recipe(
        settings=settings,
        models={model.name: model_settings},
        backends={
            backend_name: {key: value for key, value in backend_settings.items() if value != unset[key]}
        },
        stand_ins={backend_name: setup.stands_in_for} if setup.stands_in_for else {},
        model_file=model_file,
    )


def reproduce_script(recipe: Recipe) -> str:
    named = {"models": recipe.models, "backends": recipe.backends, "stand_ins": recipe.stand_ins}
    files = {"sweep/cell.yaml": recipe.settings | named}
    if recipe.model_file:
        (model_name,) = recipe.models
        files[f"model/{model_name}.yaml"] = recipe.model_file
    writes = []
    for name, content in files.items():
        text = yaml.dump(
            _literal(msgspec.to_builtins(content)), Dumper=_Dumper, sort_keys=False, default_flow_style=None
        )
        path = shlex.quote(name)
        writes.append(f'printf %s {shlex.quote(text)} >"$dir"/{path}')

    lines = ["#!/bin/sh"]
    if any(REDACTED in write for write in writes):
        lines.append(f"# Put your secrets in place of {REDACTED}.")
    lines += [
        "set -eu",
        "dir=$(mktemp -d)",
        "trap 'rm -r \"$dir\"' EXIT",
        'mkdir "$dir/sweep" "$dir/model"',
        *writes,
    ]
    lines.append('python -m orchestrator --config-dir "$dir" +sweep=cell "$@"')
    return "\n".join(lines) + "\n"


class _Dumper(yaml.CSafeDumper):
    """Quotes every string: Hydra reads a bare 1e5 as a number, where plain YAML does not."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


def _literal(data: Any) -> Any:
    """Keeps Hydra from reading `${...}` in the user's text as an interpolation."""
    if isinstance(data, dict):
        return {key: _literal(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_literal(item) for item in data]
    return data.replace("${", "\\${") if isinstance(data, str) else data
