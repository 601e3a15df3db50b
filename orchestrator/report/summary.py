"""A sweep's answer in a few lines."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.analysis.naming import full_names
from orchestrator.records.field import Field
from orchestrator.records.result import CellResult, fields_of
from orchestrator.records.sweep import SweepResults
from orchestrator.records.verdict import Judgement
from orchestrator.report.contents import Contents
from orchestrator.report.verdicts import count_verdicts, metric_title, verdict_lines
from orchestrator.text import counted

MOST_NAMES = 6
_UNFINISHED = {
    "killed": "The sweep was stopped early, so cells may lack launches; `resume` finishes it.",
    "running": "The sweep has not ended.",
}


class Answer(NamedTuple):
    text: str
    command: str


def headline(contents: Contents) -> list[str]:
    sentences = [_cells_measured(contents)]
    if contents.sweep.status in _UNFINISHED:
        sentences[0] += f" {_UNFINISHED[contents.sweep.status]}"
    lines = verdict_lines(contents.compared, {})
    if lines:
        sentences.append(f"{contents.compared_with}: {count_verdicts(lines)}.")
    regressed = [line for line in lines if line.judgement.verdict == "regressed"]
    if regressed:
        worst = max(regressed, key=lambda line: _gravity(line.judgement))
        loss = worst.judgement.reason
        if worst.change:
            loss = f"{metric_title(worst.judgement.metric)} {worst.change} ({worst.interval})"
        sentences.append(f"Worst: {worst.cell_name}, {loss}.")
    return sentences


def _cells_measured(contents: Contents) -> str:
    counts = Counter[str](result.status for result in contents.tried)
    counts += Counter({"not tried by the search": len(contents.results) - len(contents.tried)})
    if not contents.is_a_selection:  # a sweep that is running, or was killed, has only some of its results
        counts += Counter(planned=contents.sweep.cells - counts.total())
    others = [
        f"{count:,} {status.replace('planned', 'not run')}"
        for status, count in counts.items()
        if status != "ok"
    ]
    cells = "selected cells" if contents.is_a_selection else "cells"
    sentence = f"{counts['ok']:,} of {counts.total():,} {cells} were measured"
    return f"{sentence} ({', '.join(others)})." if others else f"{sentence}."


def _gravity(judgement: Judgement) -> float:
    """A failure leads. Then the largest factor, so that half the speed weighs as much as twice the time."""
    if not (judgement.base and judgement.new and judgement.change_pct):
        return math.inf
    return abs(math.log(judgement.new / judgement.base))


def limits(results: Sequence[CellResult]) -> list[str]:
    """One sentence for each set of limits."""
    by_limits = defaultdict(list)
    for result in results:
        if result.limits_ms:
            each = [f"{name.removesuffix('_ms').upper()} {ms:,g} ms" for name, ms in result.limits_ms.items()]
            share = f"{100 * (result.min_attainment or 1):g}% of requests"
            by_limits[f"{' and '.join(each)}, for {share}"].append(result)
    sentences = []
    for text, cells in by_limits.items():
        meeting = sum(result.meets_limits for result in cells)
        sentences.append(f"Limits: {text}. Met by {meeting:,} of {counted(len(cells), 'measured cell')}.")
    return sentences


def answers(stored: SweepResults) -> list[Answer]:
    """The conclusions, each apart from the command that it may end in."""
    commands = {result.serve_command for result in stored.cells if result.best and result.serve_command}
    found = []
    for text in stored.conclusions:
        command = max(filter(text.endswith, commands), key=len, default="")
        found.append(Answer(text.removesuffix(command).rstrip(), command))
    return found


def cells_by_reason(results: Sequence[CellResult], names: Sequence[str]) -> dict[tuple[str, str], list[str]]:
    """Their names, by status and reason or note. Failures come first."""
    cells = defaultdict(list)
    for name, result in zip(names, results, strict=True):
        said = result.reason or result.note
        if said:
            cells[result.status, said].append(name)
    return dict(sorted(cells.items(), key=lambda item: item[0][0]))


def troubles(results: Sequence[CellResult]) -> list[str]:
    """One line for each reason or note."""
    lines = []
    for (status, said), names in cells_by_reason(results, full_names(results)).items():
        if len(names) > MOST_NAMES:
            names[MOST_NAMES:] = [f"and {len(names) - MOST_NAMES:,} more"]
        lines.append(f"{status}: {', '.join(names)}: {said}")
    return lines


def speed_fields(result: CellResult) -> tuple[Field, ...]:
    """A search measures each cell at a load of its own, so only that load can be set beside another's."""
    if result.searched_for:
        return (result.searched_for,)
    return fields_of(CellResult.output_throughput, CellResult.mean_ttft_ms, CellResult.mean_tpot_ms)
