"""Expands the grid into cells, and groups the cells into as few launches as possible."""

from collections import defaultdict
from collections.abc import Container, Iterator
from functools import partial
from itertools import chain, product
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.choice import choices
from orchestrator.analysis.identity import why_different
from orchestrator.analysis.pairing import backend_pairs, bases_of, compression_pairs
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.policy import Policy, policy_for
from orchestrator.analysis.stopping import interim_checks
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError
from orchestrator.plan.compression import Choice, MethodsOnOffer
from orchestrator.plan.kv_fit import kv_fit
from orchestrator.plan.limits import context_tokens_for, why_impossible
from orchestrator.plan.quality import is_probed
from orchestrator.plan.setups import build_setup, gpus_for, plain_layout
from orchestrator.plan.starts import with_starts
from orchestrator.records.config import Config
from orchestrator.records.failure import Cause, Failure
from orchestrator.records.inputs import Compression, Inputs
from orchestrator.records.method import BOUND, UNCOMPRESSED, Method, RateMethod
from orchestrator.records.model import Model
from orchestrator.records.plan import Cell, Hardware, Launch, Load, Plan, Setup
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, CellResult

Pairs = tuple[tuple[int, int], ...]


class _Compressed(Struct, frozen=True):
    """A value of the compression axis, and what it means for one model on one backend."""

    compression: Compression
    choice: Choice
    setup: Setup


def make_plan(config: Config, inputs: Inputs, hardware: Hardware) -> Plan:
    bases = bases_of({label: backend.kind for label, backend in inputs.backends.items()}, config.compare.base)
    _refuse_unshared_axes(inputs, bases)
    policy = policy_for(config.compare)  # refuses bad settings before anything runs
    cells: list[Cell] = []
    for model in inputs.models:
        for plain, methods in _setups(config, inputs, hardware, model):
            cells += _cells(config, len(cells), model, plain, methods, inputs.loads)

    cells = _without_needless_timing(cells)
    planned = [planned_result(cell) for cell in cells]
    pairs, unlike_pairs = _pairs(planned, bases)
    is_auto = config.launches == "auto"
    alternatives = _choices(planned, policy)
    if config.search.budget_s and not (alternatives and is_auto):
        raise UsageError(
            "search.budget_s needs launches=auto, and settings to choose from, such as grid.args.NAME"
        )
    if config.search.budget_s:  # it leaves cells out, and so has no pairs to settle
        pairs = unlike_pairs = ()
    # Where the question is which is best, further launches go to the contenders, and to open recall.
    settles_methods = is_auto and config.compare.compression and not config.search.budget_s
    method_pairs = _compression_pairs(planned) if settles_methods else ()
    if alternatives:
        method_pairs = tuple(pair for pair in method_pairs if cells[pair[1]].probed)
    compared = {index for cells_of_one in (*pairs, *method_pairs, *alternatives) for index in cells_of_one}
    checks = interim_checks(config.compare.max_launches) if is_auto and compared else 1
    for index in {index for pair in pairs for index in pair}:
        setup, method = cells[index].setup, cells[index].method
        probed = is_probed(config.quality, setup, method, engine_for(setup.backend.kind).installable)
        cells[index] = replace(cells[index], probed=probed, is_spot_checked=not cells[index].probed)
    for index in compared:
        cells[index] = replace(cells[index], interim_checks=checks)
    repeats = 1 if config.launches == "auto" else config.launches
    is_choosing = bool(alternatives) and not config.search.budget_s
    compares_speeds = bool(method_pairs) and not alternatives
    groups = with_starts(_groups(config, cells, bases, compares_speeds, is_choosing), config)
    return Plan(
        config=config,
        hardware=hardware,
        cells=tuple(cells),
        groups=groups,
        repeats=repeats,
        pairs=pairs,
        unlike_pairs=unlike_pairs,
        interim_checks=checks,
        compression_pairs=method_pairs,
        choices=alternatives,
    )


def _without_needless_timing(cells: list[Cell]) -> list[Cell]:
    """Beside a serving engine, a reference backend is there for its quality and its cache's size alone."""
    if all(_is_reference(cell) for cell in cells if not cell.skip):
        return cells
    return [replace(cell, is_timed=False) if _is_reference(cell) else cell for cell in cells]


def _is_reference(cell: Cell) -> bool:
    return engine_for(cell.setup.backend.kind).is_reference


def only_cells(plan: Plan, kept: Container[int], why_not_others: str) -> Plan:
    """The plan with all other cells skipped."""
    skip = Failure(Cause.UNSUPPORTED, why_not_others)
    cells = tuple(
        cell if cell.index in kept else replace(cell, skip=cell.skip or skip) for cell in plan.cells
    )
    groups = [
        replace(group, cells=tuple(cell for cell in group.cells if cell.index in kept))
        for group in plan.groups
    ]
    return replace(
        plan,
        cells=cells,
        groups=tuple(group for group in groups if group.cells),
        choices=tuple(filter(None, (tuple(i for i in choice if i in kept) for choice in plan.choices))),
        pairs=tuple(pair for pair in plan.pairs if all(index in kept for index in pair)),
        compression_pairs=tuple(
            pair for pair in plan.compression_pairs if all(index in kept for index in pair)
        ),
    )


def _setups(
    config: Config, inputs: Inputs, hardware: Hardware, model: Model
) -> Iterator[tuple[Setup, list[_Compressed]]]:
    """For each variant of a backend and GPU type: the setup without compression, and those with."""
    by_variant = []
    for variant in inputs.variants:
        backend = variant.backend
        _, gpus = gpus_for(model, variant.label, backend, hardware)
        layout = plain_layout(model, backend)
        on_offer = MethodsOnOffer(inputs.methods, model, backend, layout, bool(gpus), config.serving_bound)
        by_variant.append([on_offer.choose(compression) for compression in inputs.compressions])
    # Whatever a twin is compared with must have dummy weights too.
    dummy = any(choice.method and choice.method.needs_dummy_weights for choice in chain(*by_variant))

    uncompressed = Choice(UNCOMPRESSED, inputs.methods[UNCOMPRESSED])
    for (variant, its_choices), gpu_type in product(
        zip(inputs.variants, by_variant, strict=True), inputs.gpu_types
    ):
        setup_for = partial(build_setup, config, hardware, model, variant, dummy=dummy, gpu_type=gpu_type)
        methods = [
            _Compressed(compression, choice, setup_for(choice))
            for compression, choice in zip(inputs.compressions, its_choices, strict=True)
            if not _is_for_other_backends(compression.method, variant.backend.kind, inputs)
        ]
        yield setup_for(uncompressed), methods


def _is_for_other_backends(method: Method | None, kind: str, inputs: Inputs) -> bool:
    """Presses and their serving bound share a grid, each on its own backend."""
    if not isinstance(method, RateMethod) or method.offered_by(kind):
        return False
    return any(method.offered_by(backend.kind) for backend in inputs.backends.values())


def _cells(
    config: Config,
    first_index: int,
    model: Model,
    plain: Setup,
    methods: list[_Compressed],
    loads: list[tuple[dict[str, Any], Load]],
) -> list[Cell]:
    """Those of one model on one backend."""
    kinds = {method.choice.method.kind for method in methods if method.choice.method}
    has_compression = bool(kinds - {UNCOMPRESSED, BOUND})
    gpu_axis = {} if config.grid.get("gpu_type") is None else {"gpu_type": plain.gpu_type}
    first_with_method: dict[str, _Compressed] = {}
    cells: list[Cell] = []
    for method in methods:
        choice, setup = method.choice, method.setup
        skip = _skip_of(method, first_with_method.setdefault(choice.name, method))
        for point, load in loads:
            impossible = None if skip else why_impossible(setup, choice, load)
            cell = Cell(
                index=first_index + len(cells),
                model=model,
                setup=setup,
                load=load,
                compression=method.compression.value,
                further_axes=setup.settings | gpu_axis | point,
                method_name=choice.name,
                method=choice.method or Method(kind=UNCOMPRESSED),
                kv=kv_fit(setup, plain, choice.method, load),
                probed=is_probed(config.quality, setup, choice.method, has_compression),
                skip=Failure(Cause.UNSUPPORTED, impossible) if impossible else skip,
            )
            cells.append(cell)
    return cells


def _skip_of(method: _Compressed, first_with_method: _Compressed) -> Failure | None:
    if method.choice.why_not:
        return Failure(Cause.UNSUPPORTED, method.choice.why_not)
    if method is not first_with_method:
        return Failure(
            Cause.DUPLICATE, f"the same method as compression {first_with_method.compression.value}"
        )
    return None


def _refuse_unshared_axes(inputs: Inputs, bases: dict[str, str]) -> None:
    """No cell would have a partner, and a gate would pass without comparing."""
    axes_of = {variant.label: set(variant.settings) for variant in inputs.variants}
    for backend, base in bases.items():
        unshared = axes_of[backend] ^ axes_of[base]
        if unshared:
            raise UsageError(
                f"{backend} cannot be compared with {base}, since grid.{min(unshared)} applies to only one "
                "of them; give it one value under `backends`, or set compare.base=null"
            )


def _pairs(planned: list[CellResult], bases: dict[str, str]) -> tuple[Pairs, Pairs]:
    """Those that launches can settle, and the others."""
    if not bases:
        return (), ()
    alike, unlike = [], []
    for base, new in backend_pairs(planned, bases):
        is_skipped = "skipped" in (planned[base].status, planned[new].status)
        if is_skipped or why_different(planned[base], planned[new], BACKEND):
            unlike.append((base, new))
        else:
            alike.append((base, new))
    return tuple(alike), tuple(unlike)


def _choices(planned: list[CellResult], policy: Policy) -> tuple[tuple[int, ...], ...]:
    index_of = {id(result): index for index, result in enumerate(planned)}
    found = [candidates for candidates in choices(_runnable(planned), policy) if len(candidates) > 1]
    return tuple(tuple(index_of[id(result)] for result in candidates) for candidates in found)


def _compression_pairs(planned: list[CellResult]) -> Pairs:
    index_of = {id(result): index for index, result in enumerate(planned)}
    return tuple(
        (index_of[id(plain)], index_of[id(other)])
        for plain, other in compression_pairs(_runnable(planned))
        if not why_different(plain, other, COMPRESSION_METHOD)
    )


def _runnable(planned: list[CellResult]) -> list[CellResult]:
    return [result for result in planned if result.status != "skipped"]


def _groups(
    config: Config, cells: list[Cell], bases: dict[str, str], compares_methods: bool, is_choosing: bool
) -> tuple[Launch, ...]:
    def family_of(cell: Cell) -> tuple[object, ...]:
        setup = cell.setup
        base = bases.get(setup.backend_name, setup.backend_name)
        if is_choosing and not setup.gpus:  # they share the CPU anyway, and can then alternate their rounds
            return (cell.model.name,)
        method = compares_methods or setup.kv_name
        return cell.model.name, base, method, repr(setup.settings), setup.gpus, setup.gpu_type

    families: dict[object, dict[object, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if not cell.skip:
            families[family_of(cell)][cell.setup.name].append(cell)
    groups: list[Launch] = []
    for family, members in enumerate(families.values()):
        for group in members.values():
            context_tokens = max(context_tokens_for(cell, config.quality) for cell in group)
            groups.append(
                Launch(len(groups), family, 0, group[0].setup, context_tokens, tuple(group), len(members) > 1)
            )
    return tuple(groups)
