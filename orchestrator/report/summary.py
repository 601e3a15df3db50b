"""A sweep's answer in a few lines."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.analysis.naming import full_names
from orchestrator.records.field import Field
from orchestrator.records.result import CellResult, fields_of
from orchestrator.records.verdict import Judgement
from orchestrator.report.contents import Contents
from orchestrator.report.verdicts import count_verdicts, metric_title, verdict_lines


def headline(contents: Contents) -> list[str]:
    sentences = [_cells_measured(contents)]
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
    counts = Counter[str](result.status for result in contents.results)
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


def troubles(results: Sequence[CellResult]) -> list[str]:
    """One line for each reason or note, failures first."""
    cells = defaultdict(list)
    for name, result in zip(full_names(results), results, strict=True):
        said = result.reason or result.note
        if said:
            cells[result.status, said].append(name)
    lines = []
    for (status, said), (first, *others) in sorted(cells.items(), key=lambda item: item[0][0]):
        names = f"{first} and {len(others):,} more" if others else first
        lines.append(f"{status}: {names}: {said}")
    return lines


def speed_fields(result: CellResult) -> tuple[Field, ...]:
    """A search measures each cell at a load of its own, so only that load can be set beside another's."""
    if result.searched_for:
        return (result.searched_for,)
    return fields_of(CellResult.output_throughput, CellResult.mean_ttft_ms, CellResult.mean_tpot_ms)
