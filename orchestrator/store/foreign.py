"""Pools the runs in another tool's files into cells."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from orchestrator.analysis.identity import lines_along
from orchestrator.analysis.pairing import with_lengths_snapped
from orchestrator.analysis.statistics import round_errors_pct
from orchestrator.errors import UsageError
from orchestrator.inputs.record_files import JSON_SUFFIXES
from orchestrator.records.failure import Cause
from orchestrator.records.result import RULES, CellResult
from orchestrator.store.foreign_format import FIGURES, read_runs

SUFFIXES = (*JSON_SUFFIXES, ".txt", ".log", ".out")
# Copies of the results beside them, and a sweep's unmeasured first run.
_NOT_RESULTS = re.compile(r"^(summary|warmup)\.json$|\.pytorch\.json$")
# A folder named otherwise may hold another version or other settings.
_REPEAT_FOLDER = re.compile(r"(run|launch|rep|repeat|trial|try|attempt|seed)[-_= ]?\d+", re.IGNORECASE)
MOST_TOKENS_IN_AN_EVENT = 20  # on average; more than speculative decoding gives


def read_results(path: Path, backend: str | None = None) -> tuple[list[CellResult], list[str]]:
    """The cells of a file or a folder, and why any file was passed over. One file is one launch."""
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES)
    backend = backend or (path.name if path.is_dir() else path.stem)
    runs: list[CellResult] = []
    their_files: list[Path] = []
    passed_over = []
    for file in files:
        found = [] if file != path and _NOT_RESULTS.search(file.name) else read_runs(file, backend)
        if not found:
            passed_over.append(f"{file} has no benchmark result of its own")
        runs += found
        their_files += [file for _ in found]
    if not runs:
        raise UsageError(
            f"{path} has no result of `vllm bench serve`, `vllm bench throughput` or bench_serving"
        )

    runs = with_lengths_snapped(runs)
    file_of = {id(run): file for run, file in zip(runs, their_files, strict=True)}
    cells = []
    for alike in lines_along(runs):
        by_file = defaultdict(list)
        for run in alike:
            by_file[file_of[id(run)]].append(run)
        _refuse_to_average_variants([file.parent for file in by_file])
        cells.append(_cell(list(by_file.values())))
    return cells, passed_over


def _refuse_to_average_variants(folders: list[Path]) -> None:
    variants = {tuple(part for part in f.parts if not _REPEAT_FOLDER.fullmatch(part)): f for f in folders}
    if len(variants) > 1:
        first, second, *_ = variants.values()
        raise UsageError(
            f"{first} and {second} ran the same load, and would be averaged; name each of them "
            "instead, or if they are repeats, call them run1 and run2"
        )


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
    )
    figures = [[_figures(run) for run in rounds] for rounds in launches]
    of_every_run = [one for rounds in figures for one in rounds]
    if cell.failed or not all(of_every_run):
        reason = f"the imported runs have {cell.failed} failed requests, or no figures"
        return replace(cell, status="invalid", cause=Cause.IMPORTED, reason=reason)

    names = [name for name in of_every_run[0] if all(name in one for one in of_every_run)]
    if first.mean_tpot_ms and (first.mean_itl_ms or 0) > MOST_TOKENS_IN_AN_EVENT * first.mean_tpot_ms:
        names = [name for name in names if "_itl_" not in name]
        note = f"its ITL is left out: at over {MOST_TOKENS_IN_AN_EVENT} times its TPOT, it cannot be right"
        cell = replace(cell, note=note)
    per_launch = {name: [fmean(one[name] for one in rounds) for rounds in figures] for name in names}
    means: dict[str, Any] = {name: fmean(values) for name, values in per_launch.items()}
    return replace(
        cell,
        **means,
        status="ok",
        per_launch={name: values for name, values in per_launch.items() if name in RULES},
        round_error_pct=round_errors_pct(figures[0]) if len(launches) == 1 else {},
    )


def _figures(run: CellResult) -> dict[str, float]:
    return {name: field.of(run) for name, field in FIGURES.items() if field.of(run)}
