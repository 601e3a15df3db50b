"""Tells which runs are of one setup, and names each setup by what sets it apart.

A word in a file's name, or a setting inside it, marks a setup if two runs of the same load differ in it.
So `vllm` and `sgl` do, in vllm-short, vllm-long and sgl-short, while `short` and `long` only name loads.
"""

import hashlib
import re
from collections.abc import Hashable, Sequence
from pathlib import Path

from msgspec import Struct

from orchestrator.analysis.identity import AXES, position_on
from orchestrator.analysis.pairing import are_nearly_equal, with_lengths_snapped
from orchestrator.records.result import CellResult
from orchestrator.store.foreign_format import Run
from orchestrator.store.foreign_names import words_of_names

UNMARKED = "default"
_ENGINE_WORDS = {
    "vllm",
    "sglang",
    "sgl",
    "trt",
    "trtllm",
    "tensorrt",
    "tgi",
    "lmdeploy",
    "ollama",
    "llamacpp",
}
_ENGINE_KEYS = ("framework", "engine", "backend", "tool")  # their values are names by themselves
# Two values of these are two setups, whatever their loads. They are also the best names for them.
_DECISIVE_KEYS = (
    *_ENGINE_KEYS,
    *("version", "server_info.version", "hw", "hardware", "gpu", "precision", "quantization"),
    *("tp", "tensor_parallel_size", "server_info.tp_size"),
)
_FIT_FOR_A_NAME = re.compile(r"[\w.+-]{1,40}")  # unlike a URL or a command, which may hold a secret

Marks = Sequence[str | None]  # one for each run


class Setups(Struct, frozen=True):
    names: list[str]  # of each run's setup
    named_settings: set[str]  # the keys that those names show


class _Loads:
    """Which runs would be averaged, or set side by side, if nothing told them apart."""

    def __init__(self, results: Sequence[CellResult]) -> None:
        position_of = position_on(AXES)
        self._results = results
        self._exact = _numbered(list(map(position_of, results)))
        # Two engines may count the same prompt a token apart.
        snapped = with_lengths_snapped(results, sources=range(len(results)))
        self._rough = _numbered(list(map(position_of, snapped)))

    def differ_in(self, marks: Marks, setups: Sequence[Hashable]) -> bool:
        """Whether two runs of one load, which are so far of one setup, have different marks."""
        if len(set(marks)) == 1:
            return False
        but_lengths = [
            None if mark and _names_a_length(mark, result) else mark
            for mark, result in zip(marks, self._results, strict=True)
        ]
        return _splits(self._exact, setups, marks) or _splits(self._rough, setups, but_lengths)


def tell_setups_apart(runs: Sequence[Run], root: Path) -> Setups:
    loads = _Loads([run.result for run in runs])
    words_by_run = words_of_names([_name(run, root) for run in runs])
    setups = _telling_words(words_by_run, loads)
    if any(setups):
        setups = _with_unmarked_named(setups, words_by_run, runs)

    named_settings = set()
    for key in _keys(runs):
        values = [run.settings.get(key) for run in runs]
        is_decisive = key in _DECISIVE_KEYS and _has_two_values(values, setups)
        if is_decisive or loads.differ_in(values, setups):
            setups = _extended(setups, _in_words(key, values))
            named_settings.add(key)

    # The same words in another order, as in a-on-b-off and a-off-b-on.
    whole_names = ["-".join(words) for words in words_by_run]
    if loads.differ_in(whole_names, setups):
        setups = _extended(setups, whole_names)
    return Setups(_distinct_names(setups), named_settings)


def _name(run: Run, root: Path) -> str:
    file_name = "" if run.file == root else run.file.relative_to(root).with_suffix("").as_posix()
    return f"{file_name}/{run.label}"


def _telling_words(words_by_run: Sequence[list[str]], loads: _Loads) -> list[tuple[str, ...]]:
    one_setup = [() for _ in words_by_run]
    all_words = {word for words in words_by_run for word in words}
    engines = all_words & _ENGINE_WORDS
    telling = engines if len(engines) > 1 else set()
    for word in all_words:
        if loads.differ_in([word if word in words else None for words in words_by_run], one_setup):
            telling.add(word)
    return [tuple(dict.fromkeys(word for word in words if word in telling)) for words in words_by_run]


def _with_unmarked_named(
    setups: Sequence[tuple[str, ...]], words_by_run: Sequence[list[str]], runs: Sequence[Run]
) -> list[tuple[str, ...]]:
    """Beside a-1k and b-1k, c-2k is a third setup, although no other run has its load."""
    of_marked_runs = {
        word for setup, words in zip(setups, words_by_run, strict=True) if setup for word in words
    }
    named = []
    for setup, words, run in zip(setups, words_by_run, runs, strict=True):
        new_words = (word for word in words if word not in of_marked_runs)
        named.append(setup or tuple(word for word in new_words if not _names_the_load(word, run.result)))
    return named


def _keys(runs: Sequence[Run]) -> list[str]:
    keys = {key for run in runs for key in run.settings}
    return [*(key for key in _DECISIVE_KEYS if key in keys), *sorted(keys - set(_DECISIVE_KEYS))]


def _in_words(key: str, values: Marks) -> Marks:
    short_key = re.sub(r".*\.(?=\D)", "", key)
    worded: list[str | None] = []
    for value in values:
        if value is None:
            worded.append(None)
        elif not _FIT_FOR_A_NAME.fullmatch(value):
            digest = hashlib.sha256(value.encode(errors="replace")).hexdigest()
            worded.append(f"{short_key}={digest[:6]}")
        else:
            worded.append(value if key in _ENGINE_KEYS else f"{short_key}={value}")
    return worded


def _extended(setups: Sequence[tuple[str, ...]], marks: Marks) -> list[tuple[str, ...]]:
    return [(*setup, mark or "") for setup, mark in zip(setups, marks, strict=True)]


def _distinct_names(setups: Sequence[tuple[str, ...]]) -> list[str]:
    name_of: dict[tuple[str, ...], str] = {}
    for setup in dict.fromkeys(setups):
        name = "-".join(filter(None, setup)) or UNMARKED
        while name in name_of.values():
            name += "+"
        name_of[setup] = name
    return [name_of[setup] for setup in setups]


def _names_a_length(mark: str, result: CellResult) -> bool:
    lengths = filter(None, (result.input_len, result.output_len))
    numbers = [int(digits) for digits in re.findall(r"[0-9]{2,9}", mark)]
    for thousands in re.findall(r"([0-9]{1,4})k", mark):
        numbers += [1000 * int(thousands), 1024 * int(thousands)]
    return any(are_nearly_equal(number, length) for length in lengths for number in numbers)


def _names_the_load(word: str, result: CellResult) -> bool:
    numbers = [float(digits) for digits in re.findall(r"[0-9]+(?:\.[0-9]+)?", word)]
    of_the_load = (result.concurrency, result.rate, result.requests)
    return _names_a_length(word, result) or any(number in of_the_load for number in numbers)


def _has_two_values(values: Marks, setups: Sequence[Hashable]) -> bool:
    """Within one setup. A file that does not say is no other value."""
    known = {(setup, value) for setup, value in zip(setups, values, strict=True) if value}
    return len(known) > len({setup for setup, _ in known})


def _splits(loads: Sequence[int], setups: Sequence[Hashable], marks: Marks) -> bool:
    return len(set(zip(loads, setups, marks, strict=True))) > len(set(zip(loads, setups, strict=True)))


def _numbered(values: Sequence[Hashable]) -> list[int]:
    """Equal values get the same number."""
    number_of = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return [number_of[value] for value in values]
