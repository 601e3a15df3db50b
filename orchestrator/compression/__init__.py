"""The kinds of KV compression. Each is a module here whose METHOD is a subclass of Method."""

import pkgutil
from functools import cache
from importlib import import_module

from orchestrator.errors import unknown
from orchestrator.records.method import Method


@cache
def method_class(kind: str) -> type[Method]:
    kinds = {found.name for found in pkgutil.iter_modules(__path__)}
    if kind not in kinds:
        raise unknown("kind of compression", kind, kinds)
    method: type[Method] = import_module(f"{__name__}.{kind}").METHOD
    return method
