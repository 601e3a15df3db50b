"""Pools the runs in another tool's files into cells. Only repeats pool."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from orchestrator.analysis.identity import lines_along
from orchestrator.analysis.noise import round_errors_pct
from orchestrator.analysis.pairing import with_mean_lengths_snapped
from orchestrator.analysis.summary import with_note
from orchestrator.errors import UsageError
from orchestrator.inputs.record_files import JSON_SUFFIXES
from orchestrator.records.failure import Cause
from orchestrator.records.result import RULES, CellResult
from orchestrator.store.foreign_format import FIGURES, Run, read_runs
from orchestrator.store.foreign_setups import tell_setups_apart

SUFFIXES = (*JSON_SUFFIXES, ".txt", ".log", ".out")
# Copies of the results beside them, and a sweep's unmeasured first run.
_NOT_RESULTS = re.compile(r"^(summary|warmup)\.json$|\.pytorch\.json$")
MOST_TOKENS_IN_AN_EVENT = 20  # on average; more than speculative decoding gives
MOST_LISTED = 20


def read_results(path: Path, backend: str | None = None) -> tuple[list[CellResult], list[str]]:
    """The cells of a file or a folder, and remarks on all that they leave out. One file is one launch.

    Where there are several setups, each is a backend, whose name begins with `backend` if that is given.
    """
    runs, remarks = _runs_in(path)
    results = with_mean_lengths_snapped([run.result for run in runs])
    runs = [replace(run, result=result) for run, result in zip(runs, results, strict=True)]

    setups = tell_setups_apart(runs, path)
    if len(set(setups.names)) == 1:
        backends = [backend or name_of(path) for _ in runs]
    else:
        backends = [_backend_name(backend, setup) for setup in setups.names]
        distinct = dict.fromkeys(backends)
        remarks.append(f"{path} has {len(distinct)} setups, and each is a backend: {_listed(distinct)}")
    unread = {name for run in runs for name in run.unread} - setups.named_settings
    if unread:
        remarks.append(f"{path}: these fields are not kept: {_listed(sorted(unread))}")

    results = [replace(result, backend=name) for result, name in zip(results, backends, strict=True)]
    cells = [_cell(launches) for launches in _repeats(results, [run.file for run in runs])]
    remarks += dict.fromkeys(f"{cell.backend}: {cell.note}" for cell in cells if cell.note)
    return cells, remarks


def name_of(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def _runs_in(path: Path) -> tuple[list[Run], list[str]]:
    files = [file for file in path.rglob("*") if not file.is_dir()] if path.is_dir() else [path]
    files.sort(key=_in_natural_order)
    runs: list[Run] = []
    remarks = []
    passed_over = []
    for file in files:
        may_be_result = file.suffix.lower() in SUFFIXES and not _NOT_RESULTS.search(file.name)
        found, other_lines = read_runs(file) if may_be_result or file == path else ([], [])
        runs += found
        if not found:
            passed_over.append(str(file.relative_to(path)))
        elif other_lines:
            remarks.append(f"{file}: no benchmark result at line {_listed(map(str, other_lines))}")
    if not runs:
        raise UsageError(
            f"{path} has no result of `vllm bench serve`, `vllm bench throughput`, bench_serving, "
            "aiperf or guidellm"
        )
    if passed_over:
        remarks.append(f"{path}: these files have no benchmark result of their own: {_listed(passed_over)}")
    return runs, remarks


def _in_natural_order(file: Path) -> list[list[str | int]]:
    """So that c2.json comes before c16.json."""
    return [
        [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", part)]
        for part in file.parts
    ]


def _backend_name(given: str | None, setup: str) -> str:
    if not given:
        return setup
    family, at, version = given.partition("@")
    return f"{family}-{setup}{at}{version}"


def _listed(names: Iterable[str]) -> str:
    shown = list(names)
    if len(shown) > MOST_LISTED:
        shown[MOST_LISTED:] = [f"and {len(shown) - MOST_LISTED} more"]
    return ", ".join(shown)


def _repeats(runs: Sequence[CellResult], files: Sequence[Path]) -> Iterator[list[list[CellResult]]]:
    """For each cell, the runs of each file."""
    file_of = {id(run): file for run, file in zip(runs, files, strict=True)}
    for alike in lines_along(runs):
        by_file = defaultdict(list)
        for run in alike:
            by_file[file_of[id(run)]].append(run)
        yield list(by_file.values())


def _cell(launches: list[list[CellResult]]) -> CellResult:
    """Each launch is given as its rounds."""
    runs = [run for rounds in launches for run in rounds]
    first = runs[0]
    no_figures: dict[str, Any] = dict.fromkeys(FIGURES)
    cell = replace(
        first,
        **no_figures,
        backend_version=first.backend_version or first.backend.partition("@")[2] or None,
        rounds=len(runs),
        launches=len(launches),
        completed=sum(run.completed or 0 for run in runs) or None,
        failed=sum(run.failed or 0 for run in runs),
        note="; ".join(dict.fromkeys(run.note for run in runs if run.note)) or None,
    )
    if cell.failed or not all(run.request_throughput or run.output_throughput for run in runs):
        reason = f"the imported runs have {cell.failed} failed requests, or no figures"
        return replace(cell, status="invalid", cause=Cause.IMPORTED, reason=reason)

    names = [name for name, field in FIGURES.items() if all(map(field.of, runs))]
    of_some_runs = [name for name, field in FIGURES.items() if name not in names and any(map(field.of, runs))]
    if of_some_runs:
        cell = with_note(cell, f"left out, as only some of its runs have them: {', '.join(of_some_runs)}")
    if first.mean_tpot_ms and (first.mean_itl_ms or 0) > MOST_TOKENS_IN_AN_EVENT * first.mean_tpot_ms:
        names = [name for name in names if "_itl_" not in name]
        note = f"its ITL is left out: at over {MOST_TOKENS_IN_AN_EVENT} times its TPOT, it cannot be right"
        cell = with_note(cell, note)
    figures = [[{name: FIGURES[name].of(run) for name in names} for run in rounds] for rounds in launches]
    per_launch = {name: [fmean(one[name] for one in rounds) for rounds in figures] for name in names}
    means: dict[str, Any] = {name: fmean(values) for name, values in per_launch.items()}
    return replace(
        cell,
        **means,
        status="ok",
        per_launch={name: values for name, values in per_launch.items() if name in RULES},
        round_error_pct=round_errors_pct(figures[0]) if len(launches) == 1 else {},
    )
