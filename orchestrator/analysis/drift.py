"""How far a method moves the model's token probabilities from those of the uncompressed cell."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from msgspec.structs import replace

from orchestrator.analysis.pairing import compression_pairs
from orchestrator.records.measurement import Answer
from orchestrator.records.result import CellResult


def with_drifts(results: list[CellResult], answers: Mapping[int, Sequence[Answer]]) -> list[CellResult]:
    """`answers` are by the index of their cell."""
    if not any(answers.values()):
        return results
    answers_of = {id(result): answers.get(index, ()) for index, result in enumerate(results)}
    drifts = {
        id(new): probability_drift(answers_of[id(plain)], answers_of[id(new)])
        for plain, new in compression_pairs(results)
        if plain.status == new.status == "ok"
    }
    return [replace(result, probability_drift=drifts.get(id(result))) for result in results]


def probability_drift(base: Sequence[Answer], new: Sequence[Answer]) -> float | None:
    """The mean over items of the total variation distance at their tokens. None without probabilities."""
    base_of = {answer.item: answer for answer in base if answer.mode == "known"}
    by_item = [
        list(_distances(base_of[answer.item], answer))
        for answer in new
        if answer.mode == "known" and answer.item in base_of
    ]
    means = [fmean(distances) for distances in by_item if distances]
    return fmean(means) if means else None


def _distances(base: Answer, new: Answer) -> Iterator[float]:
    """Up to the first token at which they part, after which they continue different texts."""
    for before, after in zip(base.likeliest, new.likeliest, strict=False):
        was, now = dict(before), dict(after)
        in_the_lists = sum(abs(was.get(token, 0) - now.get(token, 0)) for token in was | now)
        in_the_rest = abs(sum(was.values()) - sum(now.values()))
        yield (in_the_lists + in_the_rest) / 2
        if before[0][0] != after[0][0]:
            return
