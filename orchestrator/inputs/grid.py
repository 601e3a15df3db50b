"""Reads all that a grid names. After this, planning needs no file, process or network."""

import math
from functools import cache
from typing import Any

from orchestrator.config.axes import flat_axes, setting_name
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import distinct
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError, unknown
from orchestrator.inputs.backends import backend_settings, resolve_backend
from orchestrator.inputs.compressions import parse_compression, read_methods, with_ranges_expanded
from orchestrator.inputs.loads import expand_loads
from orchestrator.inputs.models import resolve_model
from orchestrator.inputs.variants import variants_of
from orchestrator.records.config import ENGINE_AXES, MAX_CELLS, SETTING_AXES, Config, Workload
from orchestrator.records.inputs import Inputs
from orchestrator.records.model import Model
from orchestrator.records.plan import Hardware

_WORKLOAD_AXES = Workload.__struct_fields__


def read_inputs(config: Config, catalog: Catalog, hardware: Hardware) -> Inputs:
    axes = _axes(config)
    loads = expand_loads(config, {axis: values for axis, values in axes.items() if axis in _WORKLOAD_AXES})
    labels = map(str, axes["backend"])
    backends = {label: resolve_backend(label, config, catalog, hardware.cuda) for label in labels}
    settings = {axis: values for axis, values in axes.items() if axis not in (*ENGINE_AXES, *_WORKLOAD_AXES)}
    needs_shape = any(engine_for(backend.kind).installable for backend in backends.values())
    find_model = cache(lambda name: resolve_model(name, config, catalog, needs_shape))
    models = [find_model(str(name)) for name in axes["model"]]
    _check_unused_entries(config, catalog, models)
    methods = read_methods(catalog)
    gpu_types = [str(name).lower() if name else None for name in axes.get("gpu_type", [None])]
    return Inputs(
        models=models,
        backends=backends,
        variants=variants_of(backends, settings),
        compressions=[parse_compression(value, methods, find_model) for value in axes["compression"]],
        methods=methods,
        gpu_types=distinct(gpu_types),
        loads=loads,
    )


def _axes(config: Config) -> dict[str, list[Any]]:
    valid = (*ENGINE_AXES, *SETTING_AXES, *_WORKLOAD_AXES)
    axes = {}
    for axis, values in flat_axes(config.grid).items():
        if axis.partition(".")[0] not in valid:
            raise unknown("key", f"grid.{axis}", [f"grid.{name}" for name in valid])
        if values is not None:
            axes[setting_name(axis)] = distinct(values if isinstance(values, list) else [values])
    for axis in ("model", "backend", "compression", *axes):
        if not axes.get(axis):
            raise UsageError(f"grid.{axis} is empty; give it values, or name a sweep: +sweep=long_context")
    axes["compression"] = distinct(with_ranges_expanded(axes["compression"]))
    count = math.prod(map(len, axes.values()))
    if count > MAX_CELLS:
        raise UsageError(f"the grid has {count:,} cells, past the limit of {MAX_CELLS:,}; split the sweep")
    return axes


def _check_unused_entries(config: Config, catalog: Catalog, models: list[Model]) -> None:
    """An entry that the grid does not use may be a misspelling of one that it does."""
    for name in config.backends:
        backend_settings(name, config, catalog)
    for name in config.models.keys() - {model.name for model in models}:
        if not config.models[name].keys() & {"path", "base"} and name not in catalog.files("model"):
            raise unknown("model under `models`:", name, catalog.files("model"))
