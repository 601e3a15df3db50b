"""Finds the results to set against each other: within one sweep, or between two sets."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from orchestrator.analysis.identity import AXES, RATE_ROUNDING, lines_along, position_on, varying
from orchestrator.errors import unknown
from orchestrator.records.failure import Cause
from orchestrator.records.field import Field
from orchestrator.records.method import UNCOMPRESSED
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, CellResult, fields_of
from orchestrator.records.verdict import Pair

# Other tools' prompts come out a few tokens off: by the larger of the first two, and at most by the third.
SLACK_TOKENS, SLACK_SHARE, MOST_SLACK_SHARE = 8, 0.005, 0.02
_LENGTHS = fields_of(CellResult.input_len, CellResult.output_len, CellResult.request_len)
_INPUT_LEN, _OUTPUT_LEN, _REQUEST_LEN = _LENGTHS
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


def compression_pairs(results: Sequence[CellResult]) -> list[tuple[CellResult, CellResult]]:
    """(uncompressed, compressed), within one sweep."""
    pairs = []
    for methods in lines_along(results, COMPRESSION_METHOD):
        plain = uncompressed_among(methods)
        if plain:
            pairs += [(plain, other) for other in methods if other.compression_method != UNCOMPRESSED]
    return pairs


def uncompressed_among(methods: list[CellResult]) -> CellResult | None:
    return next((result for result in methods if result.compression_method == UNCOMPRESSED), None)


def imported_pairs(results: Sequence[CellResult]) -> list[tuple[int, int]]:
    """Each further backend against the first."""
    return backend_pairs(results, {result.backend: results[0].backend for result in results})


def pair_up(base: Sequence[CellResult], new: Sequence[CellResult]) -> list[Pair]:
    """By the axes on which either side varies. Whatever else differs makes a pair incomparable."""
    base = [result for result in base if result.cause != Cause.DUPLICATE]
    new = [result for result in new if result.cause != Cause.DUPLICATE]
    if any(result.is_imported for result in [*base, *new]):
        sources = [("base", result.backend) for result in base] + [("new", result.backend) for result in new]
        both = with_lengths_snapped([*base, *new], sources)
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


def with_lengths_snapped(results: Sequence[CellResult], sources: Sequence[Hashable]) -> list[CellResult]:
    """Copies, in which nearly equal lengths are equal, unless one source (a backend, say) has both."""
    return _snapped(results, dict.fromkeys(_LENGTHS, sources))


def with_mean_lengths_snapped(runs: Sequence[CellResult]) -> list[CellResult]:
    """The same for runs that may be repeats. A whole mean is the very length that was asked for."""
    sources_by_field = {}
    for field in _LENGTHS:
        are_whole = [_mean_length(run, field) == field.of(run) for run in runs]
        sources_by_field[field] = ["asked for" if is_whole else None for is_whole in are_whole]
    return _snapped(runs, sources_by_field)


def are_nearly_equal(one: int, other: int, further_share: float = 0.0) -> bool:
    shorter, longer = sorted((one, other))
    slack_tokens = max(SLACK_TOKENS, (SLACK_SHARE + further_share) * shorter)
    return longer - shorter <= min(slack_tokens, MOST_SLACK_SHARE * shorter)


def _mean_length(run: CellResult, field: Field) -> float | None:
    if field is _INPUT_LEN:
        return run.mean_input_tokens
    if field is _OUTPUT_LEN:
        return run.mean_output_tokens
    if not (run.total_token_throughput and run.request_throughput):
        return None
    return round(run.total_token_throughput / run.request_throughput, 6)


def _further_share(result: CellResult, field: Field) -> float:
    if field is _REQUEST_LEN and result.request_throughput:
        # It is worked out from requests/s, which may have been rounded.
        return 2 * RATE_ROUNDING / result.request_throughput
    stopped_by_itself = field is _OUTPUT_LEN and (result.mean_output_tokens or 0) % 1
    return MOST_SLACK_SHARE if stopped_by_itself else 0.0


def _snapped(results: Sequence[CellResult], sources: Mapping[Field, Sequence[Hashable]]) -> list[CellResult]:
    standards = {field: _standard_lengths(results, field, sources[field]) for field in _LENGTHS}
    snapped = []
    for result in results:
        lengths = {field.attribute: standard.get(field.of(result)) for field, standard in standards.items()}
        snapped.append(replace(result, **lengths))
    return snapped


def _standard_lengths(
    results: Sequence[CellResult], field: Field, sources: Sequence[Hashable]
) -> dict[int, int]:
    """Each length -> the one that stands for all that count as equal to it. The nearest are joined first."""
    sources_of: dict[int, set[Hashable]] = defaultdict(set)
    further_share_of: dict[int, float] = defaultdict(float)
    for result, source in zip(results, sources, strict=True):
        length = field.of(result)
        if length:
            sources_of[length] |= {source} - {None}
            further_share_of[length] = max(further_share_of[length], _further_share(result, field))

    equals_of = {length: [length] for length in sources_of}
    neighbours = sorted(pairwise(sorted(sources_of)), key=lambda pair: pair[1] - pair[0])
    for shorter, longer in neighbours:
        joined = equals_of[shorter] + equals_of[longer]
        their_sources = [source for length in joined for source in sources_of[length]]
        further_share = max(further_share_of[length] for length in joined)
        share_a_source = len(set(their_sources)) < len(their_sources)
        if not share_a_source and are_nearly_equal(joined[0], joined[-1], further_share):
            equals_of |= dict.fromkeys(joined, joined)
    return {
        length: next((equal for equal in equals if sources_of[equal]), equals[0])
        for length, equals in equals_of.items()
    }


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
