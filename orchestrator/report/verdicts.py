"""A comparison as lines of a table, and as Markdown for a pull request."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.differences import moved_kernels, what_differed
from orchestrator.analysis.identity import BASIC_AXES
from orchestrator.analysis.naming import further_axes, label
from orchestrator.records.result import FIELDS, RULES
from orchestrator.records.sweep import SetupDescription
from orchestrator.records.verdict import Compared, Judgement
from orchestrator.text import as_text, escaped, markdown_table

SHORT_TABLE_ROWS = 60  # a longer one leaves out what is unchanged
MARKDOWN_ROWS, MARKDOWN_NOTES = 100, 10  # a comment on a pull request has a size limit
WORST_FIRST = ("regressed", "improved", "inconclusive", "incomparable", "unchanged")
HEADINGS = ("cell", "metric", "base", "new", "change", "interval", "launches", "verdict")


class VerdictLine(Struct, frozen=True):
    cell_name: str
    pair: Compared
    judgement: Judgement
    why: list[str]  # what differed

    @property
    def change(self) -> str | None:
        change_pct = self.judgement.change_pct
        return None if change_pct is None else f"{change_pct:+.1f}%"

    @property
    def interval(self) -> str | None:
        judgement = self.judgement
        return (
            None
            if judgement.change_pct is None
            else f"{judgement.low_pct:+.1f}% to {judgement.high_pct:+.1f}%"
        )

    def columns(self) -> tuple[object, ...]:
        """Under HEADINGS."""
        judgement = self.judgement
        launches = ", ".join(str((side and side.launches) or 0) for side in (self.pair.base, self.pair.new))
        metric = metric_title(judgement.metric)
        return (
            self.cell_name,
            metric,
            judgement.base,
            judgement.new,
            self.change,
            self.interval,
            launches,
            judgement.verdict,
        )


def verdict_lines(compared: Sequence[Compared], setups: Mapping[str, SetupDescription]) -> list[VerdictLine]:
    axes = [*BASIC_AXES, *further_axes([pair.cell for pair in compared])]
    lines = []
    for pair in compared:
        backends = dict.fromkeys(side.backend for side in (pair.base, pair.new) if side)
        name = label(replace(pair.cell, backend=" -> ".join(backends)), axes)
        whys = _whys(pair, setups)
        lines += [
            VerdictLine(name, pair, judgement, why)
            for judgement, why in zip(pair.judgements, whys, strict=True)
        ]
    return lines


def _whys(pair: Compared, setups: Mapping[str, SetupDescription]) -> list[list[str]]:
    """For each judgement. A loss gets all that differed, and a profile that was paid for is always shown."""
    if not (pair.base and pair.new):
        return [[] for _ in pair.judgements]
    are_losses = [
        judgement.verdict == "regressed" or judgement.is_unsettled_loss for judgement in pair.judgements
    ]
    if any(are_losses):
        why = what_differed(pair.base, pair.new, setups)
        return [why if is_loss else [] for is_loss in are_losses]
    kernels = list(moved_kernels(pair.base.kernel_shares, pair.new.kernel_shares))
    return [kernels, *([] for _ in pair.judgements[1:])]


def metric_title(metric: str) -> str:
    """With its unit, unless the name has it."""
    unit = FIELDS[metric].about.unit if metric in RULES else ""
    return metric if metric.endswith(unit) else f"{metric} ({unit})"


def count_verdicts(lines: Sequence[VerdictLine]) -> str:
    counts = Counter[str](line.judgement.verdict for line in lines)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in WORST_FIRST if counts[verdict])


def worst_first(lines: Sequence[VerdictLine]) -> list[VerdictLine]:
    return sorted(lines, key=lambda line: WORST_FIRST.index(line.judgement.verdict))


def worth_showing(lines: list[VerdictLine]) -> list[VerdictLine]:
    if len(lines) <= SHORT_TABLE_ROWS:
        return lines
    return [line for line in lines if line.judgement.verdict != "unchanged"]


def notes_by_cell(lines: Sequence[VerdictLine]) -> dict[str, list[str]]:
    notes = {}
    for line in worst_first([line for line in lines if line.judgement.reason or line.why]):
        reason = line.judgement.reason
        notes[line.cell_name] = [reason, *line.why] if reason else line.why
    return notes


def as_markdown(compared: Sequence[Compared], setups: Mapping[str, SetupDescription], title: str) -> str:
    lines = verdict_lines(compared, setups)
    shown, notes = worst_first(worth_showing(lines)), notes_by_cell(lines)
    text = [f"### {escaped(title)}: {count_verdicts(lines)}\n"]
    if shown:
        text += markdown_table(HEADINGS, [line.columns() for line in shown[:MARKDOWN_ROWS]])
    for cell_name, said in list(notes.items())[:MARKDOWN_NOTES]:
        text.append(f"\n**{escaped(as_text(cell_name))}**\n")
        text += [f"- {escaped(as_text(note))}" for note in said]
    if len(shown) > MARKDOWN_ROWS or len(notes) > MARKDOWN_NOTES:
        text.append("\nThis is the first part; `compare --format json` has it all.")
    return "\n".join(text)
