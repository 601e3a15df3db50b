"""Expands the grid into cells, and groups the cells into as few launches as possible."""

import math
from collections import defaultdict
from collections.abc import Container
from functools import cache
from itertools import product
from typing import Any

from msgspec.structs import replace

from orchestrator.analysis.policy import policy_for
from orchestrator.compression.base import Method
from orchestrator.config.catalog import Catalog
from orchestrator.config.schema import ENGINE_AXES, MAX_CELLS, Config, Workload
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError, unknown
from orchestrator.plan.backends import backend_settings, resolve_backend
from orchestrator.plan.compression import UNCOMPRESSED, Choice, Methods
from orchestrator.plan.kv_fit import kv_fit
from orchestrator.plan.limits import context_tokens_for, why_impossible
from orchestrator.plan.loads import expand_loads
from orchestrator.plan.models import resolve_model
from orchestrator.plan.quality import is_probed
from orchestrator.plan.records import Cell, Hardware, Launch, Load, Plan, Setup
from orchestrator.plan.rivals import bases_of, cell_pairs
from orchestrator.plan.setups import build_setup, gpus_for, plain_layout
from orchestrator.plan.shape import Model


def make_plan(config: Config, catalog: Catalog, hardware: Hardware) -> Plan:
    axes = _axes(config)
    loads = expand_loads(config, {axis: values for axis, values in axes.items() if axis not in ENGINE_AXES})
    find_model = cache(lambda name: resolve_model(name, config, catalog))
    methods = Methods(catalog, find_model)
    labels = map(str, axes["backend"])
    backends = {label: resolve_backend(label, config, catalog, hardware.cuda) for label in labels}
    models = [find_model(str(name)) for name in axes["model"]]
    # An entry that the grid does not use may be a misspelling of one that it does.
    for name in config.backends:
        backend_settings(name, config, catalog)
    for name in config.models.keys() - {model.name for model in models}:
        if not config.models[name].keys() & {"path", "base"} and name not in catalog.files("model"):
            raise unknown("model under `models`:", name, catalog.files("model"))

    bases = bases_of(backends, config.compare.base)
    policy_for(config.compare)
    gpu_types = list(dict.fromkeys(name and str(name).lower() for name in axes.get("gpu_type", [None])))
    cells: list[Cell] = []
    for model in models:
        choices = {}
        for label, backend in backends.items():
            on_gpu = bool(gpus_for(model, label, backend, hardware)[1])
            context = model, plain_layout(model, backend), backend, on_gpu
            choices[label] = [
                methods.choose(value, *context) for value in (UNCOMPRESSED, *axes["compression"])
            ]
        # Whatever a twin is compared with must have dummy weights too.
        dummy = any(c.method and c.method.needs_dummy_weights for found in choices.values() for c in found)
        for (label, backend), gpu_type in product(backends.items(), gpu_types):
            setups = [
                build_setup(config, hardware, model, label, backend, choice, dummy, gpu_type)
                for choice in choices[label]
            ]
            variants = list(zip(axes["compression"], choices[label][1:], setups[1:], strict=True))
            cells += _cells(config, len(cells), model, setups[0], variants, loads)
    pairs, unlike = (cell_pairs(cells, bases, comparable) for comparable in (True, False))
    looks = config.compare.max_launches - 1 if pairs and config.launches == "auto" else 1
    for index in {index for pair in pairs for index in pair}:
        probed = is_probed(
            config.quality, cells[index].setup, engine_for(cells[index].setup.backend.kind).installable
        )
        cells[index] = replace(cells[index], looks=looks, probed=probed)
    repeats = 1 if config.launches == "auto" else config.launches
    return Plan(config, hardware, tuple(cells), _groups(config, cells, bases), repeats, pairs, unlike, looks)


def only_cells(plan: Plan, kept: Container[int], why_not_others: str) -> Plan:
    """The plan with all other cells skipped."""
    cells = tuple(
        cell if cell.index in kept else replace(cell, skip_reason=cell.skip_reason or why_not_others)
        for cell in plan.cells
    )
    groups = [
        replace(group, cells=tuple(cell for cell in group.cells if cell.index in kept))
        for group in plan.groups
    ]
    return replace(
        plan,
        cells=cells,
        groups=tuple(group for group in groups if group.cells),
        pairs=tuple(pair for pair in plan.pairs if all(index in kept for index in pair)),
    )


def _cells(
    config: Config,
    first_index: int,
    model: Model,
    plain: Setup,
    variants: list[tuple[Any, Choice, Setup]],
    loads: list[tuple[dict[str, Any], Load]],
) -> list[Cell]:
    """Those of one model on one backend. A variant is a value of the compression axis, and what it means."""
    compares = any(choice.method and choice.name != UNCOMPRESSED for _, choice, _ in variants)
    on_gpu = {} if config.grid.get("gpu_type") is None else {"gpu_type": plain.gpu_type}
    first_value: dict[str, Any] = {}
    cells: list[Cell] = []
    for value, choice, setup in variants:
        reason = choice.why_not
        if not reason and first_value.setdefault(choice.name, value) != value:
            reason = f"the same method as compression {first_value[choice.name]}"
        for point, load in loads:
            axes = {"model": model.name, "backend": setup.backend_name, "input_len": load.workload.input_len}
            cell = Cell(
                index=first_index + len(cells),
                axes=axes | {"compression": UNCOMPRESSED if value is None else value, **on_gpu, **point},
                model=model,
                setup=setup,
                load=load,
                method_name=choice.name,
                method=choice.method or Method(kind="none"),
                kv=kv_fit(setup, plain, choice.method, load),
                probed=is_probed(config.quality, setup, compares),
                skip_reason=reason or why_impossible(setup, choice, load),
            )
            cells.append(cell)
    return cells


def _groups(config: Config, cells: list[Cell], bases: dict[str, str]) -> tuple[Launch, ...]:
    def family_of(cell: Cell) -> tuple[object, ...]:
        setup = cell.setup
        base = bases.get(setup.backend_name, setup.backend_name)
        return cell.model.name, base, setup.kv_name, setup.gpus, setup.gpu_type

    families: dict[object, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if not cell.skip_reason:
            families[family_of(cell)][cell.setup.backend_name].append(cell)
    groups: list[Launch] = []
    for family, members in enumerate(families.values()):
        for group in members.values():
            context_tokens = max(context_tokens_for(cell, config.quality) for cell in group)
            groups.append(
                Launch(len(groups), family, 0, group[0].setup, context_tokens, tuple(group), len(members) > 1)
            )
    return tuple(groups)


def _axes(config: Config) -> dict[str, list[Any]]:
    valid = (*ENGINE_AXES, *Workload.__struct_fields__)
    axes = {}
    for axis, values in config.grid.items():
        if axis not in valid:
            raise unknown("key", f"grid.{axis}", [f"grid.{name}" for name in valid])
        if values is not None:
            axes[axis] = list(
                {repr(v): v for v in (values if isinstance(values, list) else [values])}.values()
            )
    for axis in ("model", "backend", "compression", *axes):
        if not axes.get(axis):
            raise UsageError(f"grid.{axis} is empty; give it values, or name a sweep: +sweep=long_context")
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise UsageError(f"the grid has {count:,} cells, past the limit of {MAX_CELLS:,}; split the sweep")
    return axes
