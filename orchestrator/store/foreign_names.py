"""Takes the names of result files apart into words, and leaves out those that only count repeats."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

_DATE = r"20\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?[0-3]\d"
_TIME_OF_DAY = r"[-_t ]?[0-2]\d[-_.:]?[0-5]\d(?:[-_.:]?[0-5]\d(?:\.\d+)?)?(?:z|[+-]\d\d:\d\d)?"
TIMESTAMP = re.compile(rf"(?<![a-z\d]){_DATE}(?:{_TIME_OF_DAY})?(?!\d)")
REPEAT_WORD = re.compile(
    r"(?<![a-z\d])(run|launch|rep|repeat|repetition|trial|try|attempt|seed|round|iter|iteration|job|slurm)"
    r"([-_ ]?(id|no|number))?[-_=# ]?\d+(?![a-z\d]|\.\d)",
    re.IGNORECASE,
)
_OTHER_SIGNS_OF_A_REPEAT = re.compile(
    r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"  # a UUID
    r"|\(\d+\)|\b(copy|rerun|retry)\b"
    r"|(?<=sglang)_[01]\d[0-3]\d(?=_)"  # bench_serving's month and day
)
_PIECE = re.compile(r"(=?)((?:[^\W_]|(?<=\d)\.(?=\d))+)")
_WORD_AND_NUMBER = re.compile(r"([a-z]*)([0-9]{1,20})")
# A number after one of these is a value, even if the files have 1, 2 and 3.
_SETTING_WORD = re.compile(
    r"[tpdecs]p|v|ver|version|pr|build|commit|gpus?|nodes?|replicas?|workers?|threads?|size|bs|batch|seqs"
    r"|c|conc|concurrency|users?|qps|rps|rate|k|spec|draft|mtp|steps?|tokens|len|rank|level|o|bits?|fa|eagle"
)
_EMPTY_WORD = re.compile(r"|results?|res|bench|benchmarks?|out|output|log|test|r")
LEAST_ID = 100_000  # a job's number or a Unix time, unless it is round


class _Piece(Struct, frozen=True):
    word: str  # empty for a number that stands alone
    digits: str = ""
    slot: tuple[str, int] = ("", 0)  # the last word so far, and how many numbers have followed it


def words_of_names(names: Sequence[str]) -> list[list[str]]:
    """Names are paths without a suffix. Whether a number counts repeats shows only beside the others."""
    pieces_of_names = [list(_pieces(name)) for name in names]
    digits_at = defaultdict(set)
    for pieces in pieces_of_names:
        for piece in pieces:
            if piece.digits:
                digits_at[piece.slot].add(piece.digits)
    counters = {slot for slot, digits in digits_at.items() if _are_counters(digits, slot)}

    words_by_name = []
    for pieces in pieces_of_names:
        words = (piece.word + ("" if piece.slot in counters else piece.digits) for piece in pieces)
        words_by_name.append([word for word in words if not _EMPTY_WORD.fullmatch(word)])
    return words_by_name


def _pieces(name: str) -> Iterator[_Piece]:
    for part in name.lower().split("/"):
        for sign in (TIMESTAMP, REPEAT_WORD, _OTHER_SIGNS_OF_A_REPEAT):
            part = sign.sub(" ", part)
        yield from _pieces_of_part(part)


def _pieces_of_part(part: str) -> list[_Piece]:
    pieces: list[_Piece] = []
    last_word, numbers_since = "", 0
    for equals, text in _PIECE.findall(part):
        follows_a_word = bool(last_word) and not numbers_since
        is_a_value = equals or (text[0].isdigit() and _SETTING_WORD.fullmatch(last_word))
        numbered = _WORD_AND_NUMBER.fullmatch(text)
        if follows_a_word and is_a_value:
            pieces[-1] = _Piece(f"{last_word}{equals}{text}")
            numbers_since = 1
        elif numbered:
            word, digits = numbered.groups()
            if word:
                last_word, numbers_since = word, 0
            pieces.append(_Piece(word, digits, (last_word, numbers_since)))
            numbers_since += 1
        else:
            pieces.append(_Piece(text))
            last_word, numbers_since = text, 0
    return pieces


def _are_counters(written: set[str], slot: tuple[str, int]) -> bool:
    word, numbers_before = slot
    if _SETTING_WORD.fullmatch(word) and not numbers_before:
        return False
    numbers = sorted(map(int, written))
    if any(len(digits) > 1 and digits.startswith("0") for digits in written):
        return True
    if all(number >= LEAST_ID and number % 64 and number % 1000 for number in numbers):
        return True
    # fp8, llama3 and cuda12 do not count from the beginning.
    if numbers[0] > 1 and not _EMPTY_WORD.fullmatch(word):
        return False
    span = numbers[-1] - numbers[0] + 1
    if span == len(numbers):
        return numbers[0] <= 2 or len(numbers) > 1
    # A few repeats may be missing, but 1, 2, 4 and 8 are values.
    are_doublings = all(number.bit_count() == 1 for number in numbers)
    return span < 2 * len(numbers) and not are_doublings
