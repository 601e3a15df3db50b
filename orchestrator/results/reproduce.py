"""A shell script that measures one cell again, without the files that described its sweep."""

import re
import shlex
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from orchestrator.config.schema import BackendConfig, Config
from orchestrator.engines import engine_for
from orchestrator.plan.records import Cell
from orchestrator.redaction import REDACTED, Redactor

_FILE_NAME = re.compile(r"\w[\w.-]{0,200}")


def reproduce_script(cell: Cell, config: Config, context_tokens: int, redactor: Redactor) -> str:
    setup = cell.setup
    backend_name = setup.backend_name.partition("@")[0]
    # The context length came from the longest cell of the launch.
    backend = engine_for(setup.backend.kind).with_context(setup.backend, context_tokens)
    backend = replace(backend, default_version=None)
    stand_ins = {backend_name: setup.stands_in_for} if setup.stands_in_for else {}
    unset = msgspec.to_builtins(BackendConfig(kind=""))
    model = cell.model
    files: dict[str, dict[str, Any]] = {}
    model_settings: dict[str, Any] = {
        "config": model.config_changes or None,
        "tensor_parallel": model.tensor_parallel,
    }
    # Under `models`, a config changes the checkpoint's. In a model's own file, it only describes that.
    if _FILE_NAME.fullmatch(model.name):
        files[f"model/{model.name}.yaml"] = {"path": model.path, "config": model.config}
        model_settings["config"] = model.config_changes
    else:
        model_settings["path"] = model.path
    files["sweep/cell.yaml"] = {
        "name": config.name,
        "grid": {
            "model": [setup.model.name],
            "backend": [backend_name],
            "compression": [cell.axes["compression"]],
        },
        "models": {model.name: model_settings},
        "backends": {backend_name: {k: v for k, v in msgspec.to_builtins(backend).items() if v != unset[k]}},
        "workload": msgspec.to_builtins(cell.workload),
        **{name: getattr(config, name) for name in ("rounds", "launches", "seed", "kv_budget")},
        "stand_ins": stand_ins,
        "dummy_weights": setup.dummy_weights,
        "quality": msgspec.to_builtins(replace(config.quality, probe=cell.probed)),
        "timeouts": msgspec.to_builtins(config.timeouts),
    }
    writes = ""
    for name, content in files.items():
        text = yaml.dump(
            _literal(redactor.data(content)), Dumper=_Dumper, sort_keys=False, default_flow_style=None
        )
        writes += f'printf %s {shlex.quote(text)} >"$dir/{name}"\n'
    return (
        "#!/bin/sh\n"
        + (f"# Put your secrets in place of {REDACTED}.\n" if REDACTED in writes else "")
        + 'set -eu\ndir=$(mktemp -d)\ntrap \'rm -r "$dir"\' EXIT\nmkdir "$dir/sweep" "$dir/model"\n'
        + writes
        + 'python -m orchestrator --config-dir "$dir" +sweep=cell "$@"\n'
    )


class _Dumper(yaml.CSafeDumper):
    """Quotes every string: Hydra reads a bare 1e5 as a number, where plain YAML does not."""


_Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


def _literal(data: Any) -> Any:
    """Keeps Hydra from reading `${...}` in the user's text as an interpolation."""
    if isinstance(data, dict):
        return {key: _literal(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_literal(item) for item in data]
    return data.replace("${", "\\${") if isinstance(data, str) else data
