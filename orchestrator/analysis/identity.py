"""When two results are of the same cell: they have one position in a grid, and ran under equal conditions."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from operator import attrgetter

import msgspec

from orchestrator.analysis.realism import why_speculation_differs
from orchestrator.records.config import Workload
from orchestrator.records.field import Field
from orchestrator.records.result import (
    BACKEND,
    COMPRESSION_METHOD,
    FIELDS,
    INPUT_LEN,
    MEAN_INPUT,
    MODEL,
    SETTINGS,
    CellResult,
    fields_of,
    setting_field,
)

# A file is identified by its digest, wherever it lies. The last two are only in the results of other tools.
_WORKLOAD = (
    *(FIELDS[name] for name in Workload.__struct_fields__ if name not in ("trace", "prompts")),
    *fields_of(CellResult.file_digest, CellResult.request_len, CellResult.client),
)
_GPU_TYPE, _EXTRA_BODY = fields_of(CellResult.gpu_type, CellResult.extra_body)
BASIC_AXES = (MODEL, BACKEND, INPUT_LEN, COMPRESSION_METHOD)  # every grid has them
FURTHER_AXES = (*(field for field in _WORKLOAD if field is not INPUT_LEN), _GPU_TYPE, SETTINGS)
AXES = (*BASIC_AXES, *FURTHER_AXES)

_HARDWARE = fields_of(CellResult.hardware, CellResult.gpus, CellResult.gpu_type)
_DUMMY_WEIGHTS, _WEIGHTS = fields_of(CellResult.dummy_weights, CellResult.weights)
_KV_BUDGET, _REQUEST_LEN = fields_of(CellResult.kv_budget_bytes, CellResult.request_len)
(_BURSTINESS,) = fields_of(CellResult.burstiness)
_NULL_IF_UNLIMITED = fields_of(CellResult.rate, CellResult.concurrency)  # in other tools' results too
INPUT_TOLERANCE = 0.05
RATE_ROUNDING = 0.005  # other tools print requests/s to two decimals


def position_on(axes: Sequence[Field]) -> Callable[[CellResult], Hashable]:
    """Makes a function that gives a result's values on these axes."""
    mappings = [axis for axis in axes if axis in (_EXTRA_BODY, SETTINGS) or axis.key]  # they cannot be hashed
    plain = [axis.attribute for axis in axes if axis not in mappings]
    values_of = attrgetter(*plain) if plain else lambda _: ()
    if mappings:
        return lambda result: (values_of(result), *[_as_key(axis.of(result)) for axis in mappings])
    return values_of


def _as_key(value: object) -> bytes | None:
    return None if value in (None, {}) else msgspec.json.encode(value, order="sorted")


@cache
def _position_apart_from(*along: Field) -> Callable[[CellResult], Hashable]:
    return position_on([axis for axis in AXES if axis not in along])


def position_across_versions(result: CellResult) -> Hashable:
    return result.backend_family, _position_apart_from(BACKEND)(result)


def position_across_sweeps(result: CellResult) -> Hashable:
    """One card may be asked for in several ways. `why_different` tells the cards apart."""
    return result.backend_family, _position_apart_from(BACKEND, _GPU_TYPE)(result)


def lines_along(results: Iterable[CellResult], *along: Field) -> list[list[CellResult]]:
    """Groups of results whose positions differ on these axes only."""
    position_of = _position_apart_from(*along)
    lines = defaultdict(list)
    for result in results:
        lines[position_of(result)].append(result)
    return list(lines.values())


def varying(results: Sequence[CellResult], fields: Iterable[Field] = AXES) -> list[Field]:
    found = []
    for field in fields:
        values = list(map(field.of if field.key else attrgetter(field.attribute), results))
        if values and values.count(values[0]) < len(values):
            found.append(field)
    return found


def setting_axes(results: Iterable[CellResult]) -> list[Field]:
    """One for each name that any of them has."""
    return list(
        map(setting_field, dict.fromkeys(name for result in results for name in result.settings or ()))
    )


def why_different(base: CellResult, new: CellResult, along: Field) -> str | None:
    """None if they are the same cell but for `along`, which is the backend or the compression."""
    weights = [_DUMMY_WEIGHTS]
    if along is not COMPRESSION_METHOD:  # a method may serve a converted model
        weights.append(_WEIGHTS)
    if base.is_imported == new.is_imported:  # another tool names its model in its own way
        weights.append(MODEL)
    differences = {
        "hardware": known_to_differ(base, new, _HARDWARE)[:1],  # the others say the same again
        "weights": known_to_differ(base, new, weights),
        "workload": _workload_differences(base, new, along),
        "input": [MEAN_INPUT] if _inputs_came_out_unlike(base, new) else [],
        "KV budget": [_KV_BUDGET] if _budgets_differ(base, new) else [],
    }
    reasons = []
    if base.is_reference != new.is_reference:
        reasons.append(f"{(base if base.is_reference else new).backend} is no serving engine")
    for what, fields in differences.items():
        if fields:
            values = (f"{field.name} {field.of(base)} against {field.of(new)}" for field in fields)
            reasons.append(f"other {what}: {', '.join(values)}")
    return "; ".join(filter(None, [*reasons, why_speculation_differs(base, new)])) or None


def known_to_differ(base: CellResult, new: CellResult, fields: Iterable[Field]) -> list[Field]:
    """A cell that failed, or was imported, may not know them all."""
    found = []
    for field in fields:
        before, after = field.of(base), field.of(new)
        if before != after and before is not None and after is not None:
            found.append(field)
    return found


def _workload_differences(base: CellResult, new: CellResult, along: Field) -> list[Field]:
    position_of = _position_apart_from(along)
    if position_of(base) == position_of(new):
        return []
    fields = [COMPRESSION_METHOD, SETTINGS, *_WORKLOAD]
    differing = [field for field in fields if field is not along and field.of(base) != field.of(new)]
    if not (base.is_imported or new.is_imported):
        return differing
    known = [*known_to_differ(base, new, differing), *_NULL_IF_UNLIMITED]
    if (base.burstiness or 1) != (new.burstiness or 1):  # other tools' results leave Poisson unsaid
        known.append(_BURSTINESS)
    if _lengths_differ_by_rounding(base, new):
        known = [field for field in known if field is not _REQUEST_LEN]
    return [field for field in differing if field in known]


def _lengths_differ_by_rounding(base: CellResult, new: CellResult) -> bool:
    """An offline run's request length is worked out from its requests/s."""
    if not (base.request_len and new.request_len):
        return False
    rates = [base.request_throughput, new.request_throughput]
    slack = sum(RATE_ROUNDING / rate for rate in rates if rate and rate == round(rate, 2))
    return abs(math.log(base.request_len / new.request_len)) <= slack


def _inputs_came_out_unlike(base: CellResult, new: CellResult) -> bool:
    """Replies and images take as many tokens as each engine makes of them."""
    if not ((new.turns > 1 or new.images) and base.mean_input_tokens and new.mean_input_tokens):
        return False
    return abs(math.log(new.mean_input_tokens / base.mean_input_tokens)) > INPUT_TOLERANCE


def _budgets_differ(base: CellResult, new: CellResult) -> bool:
    if base.kv_budget_bytes == new.kv_budget_bytes or base.is_imported or new.is_imported:
        return False
    # A server that someone else configures has neither a budget nor arithmetic: its cache is unknown.
    are_known = all(side.kv_budget_bytes or side.kv_bytes_per_token for side in (base, new))
    return are_known or base.backend_family == new.backend_family
