"""Searches among suspects by halving them. Each question to `test` costs launches."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
Test = Callable[[list[T]], bool]


def fewest_that_suffice(suspects: Sequence[T], suffice: Test[T], given: Sequence[T] = ()) -> list[T]:
    """Delta debugging. `suspects` with `given` are known to suffice, and `given` alone not to."""
    if len(suspects) == 1:
        return list(suspects)
    first, second = _halves(suspects)
    for half in (first, second):
        if suffice([*given, *half]):
            return fewest_that_suffice(half, suffice, given)
    # Each half holds a cause.
    from_second = fewest_that_suffice(second, suffice, [*given, *first])
    return fewest_that_suffice(first, suffice, [*given, *from_second]) + from_second


def most_that_start(suspects: Sequence[T], start: Test[T]) -> list[T]:
    """All of them together are known not to start."""
    kept = _added(suspects, start, [])
    # Some start only beside others that came later.
    for suspect in [suspect for suspect in suspects if suspect not in kept]:
        is_worth_a_try = kept and suspects.index(kept[-1]) > suspects.index(suspect)
        if is_worth_a_try and len(kept) + 1 < len(suspects) and start([*kept, suspect]):
            kept.append(suspect)
    return [suspect for suspect in suspects if suspect in kept]


def _added(suspects: Sequence[T], start: Test[T], kept: list[T]) -> list[T]:
    """`kept`, with as many of `suspects` as start beside it."""
    if len(suspects) == 1:
        return kept
    for half in _halves(suspects):
        kept = [*kept, *half] if start([*kept, *half]) else _added(half, start, kept)
    return kept


def _halves(suspects: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    middle = (len(suspects) + 1) // 2
    return suspects[:middle], suspects[middle:]
