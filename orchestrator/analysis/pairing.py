"""Finds the results to set against each other: within one sweep, or between two sets."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from orchestrator.analysis.identity import AXES, position_on, varying
from orchestrator.errors import unknown
from orchestrator.records.failure import Cause
from orchestrator.records.result import BACKEND, CellResult, fields_of
from orchestrator.records.verdict import Pair

SAME_LENGTH = 1.02  # other tools' prompts come out a few tokens off
_LENGTHS = fields_of(CellResult.input_len, CellResult.output_len, CellResult.request_len)
_AXES_BUT_BACKEND = [axis for axis in AXES if axis is not BACKEND]


def bases_of(kinds: Mapping[str, str], base: str | None) -> dict[str, str]:
    """Each compared backend -> its base, a base included. `kinds` are by backend, in the grid's order."""
    if base is None:
        return {}
    if base == "auto":
        first_of_kind = {kind: backend for backend, kind in reversed(list(kinds.items()))}
        bases = {backend: first_of_kind[kind] for backend, kind in kinds.items()}
    elif base in kinds:
        bases = dict.fromkeys(kinds, base)
    else:
        raise unknown("compare.base", base, kinds)
    uses = Counter(bases.values())
    return {backend: its_base for backend, its_base in bases.items() if uses[its_base] > 1}


def backend_pairs(results: Sequence[CellResult], bases: Mapping[str, str]) -> list[tuple[int, int]]:
    """(base, new) by index, within one sweep. Not those where both are skipped."""
    position_of = position_on(_AXES_BUT_BACKEND)
    # Two values of an axis may come to the same load, so a position may have several cells.
    indices_at = defaultdict(list)
    for index, result in enumerate(results):
        if result.cause != Cause.DUPLICATE:
            indices_at[result.backend, position_of(result)].append(index)
    pairs: list[tuple[int, int]] = []
    for (backend, position), indices in indices_at.items():
        base = bases.get(backend, backend)
        if base != backend:
            pairs += zip(indices_at.get((base, position), ()), indices, strict=False)
    pairs.sort(key=lambda pair: pair[1])
    return [pair for pair in pairs if any(results[index].status != "skipped" for index in pair)]


def imported_pairs(results: Sequence[CellResult]) -> list[tuple[int, int]]:
    """Each further backend against the first."""
    return backend_pairs(results, {result.backend: results[0].backend for result in results})


def pair_up(base: Sequence[CellResult], new: Sequence[CellResult]) -> list[Pair]:
    """By the axes on which either side varies. Whatever else differs makes a pair incomparable."""
    base = [result for result in base if result.cause != Cause.DUPLICATE]
    new = [result for result in new if result.cause != Cause.DUPLICATE]
    if any(result.is_imported for result in [*base, *new]):
        both = with_lengths_snapped([*base, *new])
        base, new = both[: len(base)], both[len(base) :]

    position_of = position_on([*varying(base, _AXES_BUT_BACKEND), *varying(new, _AXES_BUT_BACKEND)])
    base_backend_of = _match_backends(base, new)
    base_at = {(result.backend, position_of(result)): result for result in base}
    unmatched = dict(base_at)
    pairs: list[Pair] = []
    for result in new:
        place = base_backend_of[result.backend], position_of(result)
        unmatched.pop(place, None)
        pairs.append((base_at.get(place), result))
    pairs += [(result, None) for result in unmatched.values()]
    return [pair for pair in pairs if any(side and side.status != "skipped" for side in pair)]


def with_lengths_snapped(results: Sequence[CellResult]) -> list[CellResult]:
    """Copies, in which nearly equal lengths are equal."""
    standards = {field: _standard_lengths(filter(None, map(field.of, results))) for field in _LENGTHS}
    snapped = []
    for result in results:
        lengths = {field.attribute: standard.get(field.of(result)) for field, standard in standards.items()}
        snapped.append(replace(result, **lengths))
    return snapped


def _standard_lengths(lengths: Iterable[int]) -> dict[int, int]:
    """Each length -> the shortest that counts as equal to it."""
    standard = {}
    shortest = 0
    for length in sorted(set(lengths)):
        if length > shortest * SAME_LENGTH:
            shortest = length
        standard[length] = shortest
    return standard


def _match_backends(base: Sequence[CellResult], new: Sequence[CellResult]) -> dict[str, str]:
    """New backend -> base backend: the same, or else the last version of that backend, or the only one."""
    base_backends = {result.backend for result in base}
    new_families = {result.backend: result.backend_family for result in new}
    if len(base_backends) == len(new_families) == 1:
        return dict(zip(new_families, base_backends, strict=True))
    last_of_family = {result.backend_family: result.backend for result in base}
    return {
        backend: backend if backend in base_backends else last_of_family.get(family, "")
        for backend, family in new_families.items()
    }
