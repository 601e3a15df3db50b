"""Expands the axes of settings into each backend's variants."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import msgspec

from orchestrator.config.check import checked
from orchestrator.engines import engine_for
from orchestrator.engines.command import why_unfilled
from orchestrator.errors import UsageError
from orchestrator.known_secrets import is_secret_name
from orchestrator.records.config import BackendConfig
from orchestrator.records.inputs import Variant

_NAME = re.compile(r"[\w.-]{1,200}")


def variants_of(backends: Mapping[str, BackendConfig], axes: Mapping[str, list[Any]]) -> list[Variant]:
    """A backend has the axes that apply to it, and one variant if none does."""
    for axis in axes:
        _check_axis(axis, backends)
    variants: list[Variant] = []
    for label, backend in backends.items():
        own = {axis: values for axis, values in axes.items() if _applies(axis, backend, backends)}
        variants += _expanded(label, backend, own)
    for variant in variants:
        problem = why_unfilled(variant.backend)
        if problem:
            raise UsageError(f"backend '{variant.label}': {problem}; give it one under `args`")
    return variants


def _check_axis(axis: str, backends: Mapping[str, BackendConfig]) -> None:
    name = axis.partition(".")[2]
    if not _NAME.fullmatch(axis):
        raise UsageError(f"grid.{axis}: a name has only letters, digits and _ . -")
    if is_secret_name(name):
        raise UsageError(f"grid.{axis} would put a secret into the names of cells; set it under `backends`")
    if axis == "env.CUDA_VISIBLE_DEVICES":
        raise UsageError(f"grid.{axis}: Ray assigns it; for kinds of GPU, use grid.gpu_type")
    if not any(_applies(axis, backend, backends) for backend in backends.values()):
        hint = "; a command takes it as {tensor_parallel}" if axis == "tensor_parallel" else ""
        raise UsageError(f"grid.{axis} applies to none of the backends; remove it{hint}")


def _applies(axis: str, backend: BackendConfig, backends: Mapping[str, BackendConfig]) -> bool:
    engine = engine_for(backend.kind)
    section, _, name = axis.partition(".")
    if section == "kv_budget":
        return engine.installable and not engine.is_reference
    if section == "tensor_parallel":
        return engine.installable or "{tensor_parallel}" in repr(backend.command)
    if section == "args" and engine.known_arguments:
        # One that no engine is known to have may be from a later release, and goes to all.
        flag = name.partition(".")[0]
        is_anothers = any(flag in engine_for(other.kind).known_arguments for other in backends.values())
        return flag in engine.known_arguments or not is_anothers
    return section in engine.fields


def _expanded(label: str, backend: BackendConfig, axes: Mapping[str, list[Any]]) -> Iterator[Variant]:
    if not axes:
        yield Variant(label, {}, backend)
        return
    for values in product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        changed = _with_settings(backend, settings)
        engine_for(backend.kind).check(_as_written(changed), "grid")
        yield Variant(label, settings, changed)


def _with_settings(backend: BackendConfig, settings: Mapping[str, Any]) -> BackendConfig:
    """Null stands for the backend's own value."""
    fields = msgspec.to_builtins(backend)
    for axis, value in settings.items():
        section, _, name = axis.partition(".")
        if value is not None and name:
            fields[section][name] = value
        elif value is not None and section == "tensor_parallel":
            fields[section] = value
    return checked(fields, BackendConfig, "grid.")


def _as_written(backend: BackendConfig) -> BackendConfig:
    """Without what resolving has filled in, which a user could not have given."""
    kept = ("command", "args", "env", "tensor_parallel")
    return BackendConfig(kind=backend.kind, **{name: getattr(backend, name) for name in kept})
