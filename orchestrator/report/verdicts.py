"""A comparison as records, and as Markdown for a pull request."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from orchestrator.analysis.causes import explain
from orchestrator.analysis.comparison import Compared
from orchestrator.analysis.naming import AXES, further_axes, label
from orchestrator.results.fields import TITLES, Row
from orchestrator.results.setups import Described
from orchestrator.text import as_text, escaped

SHORT_TABLE_ROWS = 60  # a longer one leaves out what is unchanged
MARKDOWN_ROWS, MARKDOWN_CAUSES = 100, 10  # a comment on a pull request has a size limit
_ORDER = ("regressed", "improved", "inconclusive", "incomparable", "unchanged")
HEADINGS = ("cell", "metric", "base", "new", "change", "interval", "launches", "verdict")


def metric_title(metric: str) -> str:
    return f"{metric} ({TITLES[metric][1]})" if metric.endswith(("throughput", "rate")) else metric


def count_verdicts(records: list[Row]) -> str:
    counts = Counter(record["verdict"] for record in records)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER if counts[verdict])


def digest(records: list[Row]) -> tuple[str, list[Row], dict[str, list[str]]]:
    """The verdicts counted, the records worth showing, and what there is to say of each cell."""
    shown = [r for r in records if r["verdict"] != "unchanged" or len(records) <= SHORT_TABLE_ROWS]
    notes = {
        record["cell"]: [record["reason"], *record["why"]] if record["reason"] else record["why"]
        for record in worst_first(records)
        if record["reason"] or record["why"]
    }
    return count_verdicts(records), shown, notes


def worst_first(records: list[Row]) -> list[Row]:
    return sorted(records, key=lambda record: _ORDER.index(record["verdict"]))


def records_of(compared: Sequence[Compared], setups: Mapping[str, Described]) -> list[Row]:
    rows = [pair.new or pair.base or {} for pair in compared]
    further = further_axes(rows)
    records = []
    for pair, row in zip(compared, rows, strict=True):
        base, new = pair.base or {}, pair.new or {}
        axes = {key: row.get(key) for key in ("model", "backend", "input_len", "compression", *further)}
        backends = " -> ".join(dict.fromkeys(side["backend"] for side in (base, new) if side))
        cell = label(row | {"backend": backends}, [*AXES[:4], *further])
        sides = {
            "base_backend": base.get("backend"),
            "base_launches": base.get("launches"),
            "new_launches": new.get("launches"),
        }
        why = explain(base, new, setups) if pair.regressed else []
        records += [
            {
                **axes,
                **msgspec.structs.asdict(found),
                **sides,
                "why": why if found.verdict == "regressed" else [],
                "cell": cell,
            }
            for found in pair.judgements
        ]
    return records


def displayed(record: Row) -> Row:
    known = record["change_pct"] is not None
    return record | {
        "metric": metric_title(record["metric"]),
        "change": f"{record['change_pct']:+.1f}%" if known else None,
        "interval": f"{record['low_pct']:+.1f}% to {record['high_pct']:+.1f}%" if known else None,
        "launches": f"{record['base_launches'] or 0}, {record['new_launches'] or 0}",
    }


def as_markdown(compared: Sequence[Compared], setups: Mapping[str, Described], title: str) -> str:
    summary, records, notes = digest(records_of(compared, setups))
    lines = [f"### {escaped(title)}: {summary}\n"]
    if records:
        lines.append(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    for record in map(displayed, worst_first(records)[:MARKDOWN_ROWS]):
        lines.append(f"| {' | '.join(escaped(as_text(record[name])) for name in HEADINGS)} |")
    for cell, causes in list(notes.items())[:MARKDOWN_CAUSES]:
        lines += [f"\n**{escaped(as_text(cell))}**\n", *(f"- {escaped(as_text(line))}" for line in causes)]
    if len(records) > MARKDOWN_ROWS or len(notes) > MARKDOWN_CAUSES:
        lines.append("\nThis is the first part; `compare --format json` has it all.")
    return "\n".join(lines)
