"""The kinds of backend. Each of ours is a module here whose ENGINE fulfils the contract in base.py."""

import pkgutil
from functools import cache
from importlib import import_module

from orchestrator.config.kinds import is_import_path, outside_kinds, subclass_at
from orchestrator.engines.base import Engine
from orchestrator.errors import unknown


@cache
def engines() -> dict[str, Engine]:
    modules = {
        found.name: import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    }
    return {kind: module.ENGINE for kind, module in modules.items() if hasattr(module, "ENGINE")}


@cache
def engine_for(kind: str) -> Engine:
    if kind in engines():
        return engines()[kind]
    others = {kind: kind} if is_import_path(kind) else outside_kinds("orchestrator.engines")
    if kind not in others:
        raise unknown("backend kind", kind, [*engines(), *others])
    engine: Engine = subclass_at(others[kind], Engine)()
    return engine
