"""The kinds of KV compression. Each of ours is a module here whose METHOD is a subclass of Method."""

import pkgutil
from functools import cache
from importlib import import_module

from orchestrator.config.kinds import is_import_path, outside_kinds, subclass_at
from orchestrator.errors import unknown
from orchestrator.records.method import Method

_NOT_KINDS = {"formula"}


@cache
def method_class(kind: str) -> type[Method]:
    ours = {found.name for found in pkgutil.iter_modules(__path__)} - _NOT_KINDS
    if kind in ours:
        method: type[Method] = import_module(f"{__name__}.{kind}").METHOD
        return method
    if is_import_path(kind):
        return subclass_at(kind, Method)
    others = outside_kinds("orchestrator.methods")
    if kind.lower() not in others:
        raise unknown("kind of compression", kind, [*ours, *others])
    return subclass_at(others[kind.lower()], Method)
