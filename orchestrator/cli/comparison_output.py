"""A comparison as a table, JSON, CSV, or Markdown for a pull request."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from orchestrator.analysis.causes import explain
from orchestrator.analysis.comparison import Compared
from orchestrator.analysis.grouping import WORKLOAD_KEYS
from orchestrator.cli.output import as_text, print_csv, print_json, print_table
from orchestrator.markdown import escaped
from orchestrator.results.fields import Row
from orchestrator.results.setups import Described

EXIT_REGRESSION = 3
FORMATS = ("table", "json", "markdown", "csv")
SHORT_TABLE_ROWS = 60  # a longer one leaves out what is unchanged
MARKDOWN_ROWS, MARKDOWN_CAUSES = 100, 10  # a comment on a pull request has a size limit
_ORDER = ("regressed", "improved", "inconclusive", "incomparable", "unchanged")
_UNITS = {
    "output_throughput": " (tokens/s)",
    "request_throughput": " (requests/s)",
    "max_rate": " (requests/s)",
}
_HEADINGS = {
    name: name for name in ("cell", "metric", "base", "new", "change", "interval", "launches", "verdict")
}


def print_comparison(compared: Sequence[Compared], setups: Mapping[str, Described], form: str) -> None:
    if form == "markdown":
        print(as_markdown(compared, setups, "Benchmark comparison"))
        return
    records = _records(compared, setups)
    if form in ("json", "csv"):
        (print_json if form == "json" else print_csv)(
            [{k: v for k, v in r.items() if k != "cell"} for r in records]
        )
        return
    summary, shown, notes = _digest(records)
    print_table(_HEADINGS, [_display(record) for record in shown])
    for cell, lines in notes.items():
        print(f"\n{as_text(cell)}:", *map(as_text, lines), sep="\n  ")
    print(f"\n{summary}")


def _digest(records: list[Row]) -> tuple[str, list[Row], dict[str, list[str]]]:
    """The verdicts counted, the records worth showing, and what there is to say of each cell."""
    counts = Counter(record["verdict"] for record in records)
    summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _ORDER if counts[verdict])
    shown = [r for r in records if r["verdict"] != "unchanged" or len(records) <= SHORT_TABLE_ROWS]
    notes = {
        record["cell"]: [record["reason"], *record["why"]] if record["reason"] else record["why"]
        for record in _worst_first(records)
        if record["reason"] or record["why"]
    }
    return summary, shown, notes


def _worst_first(records: list[Row]) -> list[Row]:
    return sorted(records, key=lambda record: _ORDER.index(record["verdict"]))


def _records(compared: Sequence[Compared], setups: Mapping[str, Described]) -> list[Row]:
    rows = [pair.new or pair.base or {} for pair in compared]
    further = [
        key
        for key in (*WORKLOAD_KEYS, "request_len")
        if key != "input_len" and len({repr(row.get(key)) for row in rows}) > 1
    ]
    records = []
    for pair, row in zip(compared, rows, strict=True):
        base, new = pair.base or {}, pair.new or {}
        axes = {key: row.get(key) for key in ("model", "backend", "input_len", "compression", *further)}
        backends = " -> ".join(dict.fromkeys(side["backend"] for side in (base, new) if side))
        named = {
            "in": row["input_len"],
            "kv": row["compression_method"],
            **{key: axes[key] for key in further},
        }
        cell = " ".join(
            filter(None, [row["model"], backends, *(f"{k}={v}" for k, v in named.items() if v is not None)])
        )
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


def _display(record: Row) -> Row:
    known = record["change_pct"] is not None
    return record | {
        "metric": record["metric"] + _UNITS.get(record["metric"], ""),
        "change": f"{record['change_pct']:+.1f}%" if known else None,
        "interval": f"{record['low_pct']:+.1f}% to {record['high_pct']:+.1f}%" if known else None,
        "launches": f"{record['base_launches'] or 0}, {record['new_launches'] or 0}",
    }


def as_markdown(compared: Sequence[Compared], setups: Mapping[str, Described], title: str) -> str:
    summary, records, notes = _digest(_records(compared, setups))
    lines = [f"### {escaped(title)}: {summary}\n"]
    if records:
        lines.append(f"| {' | '.join(_HEADINGS)} |\n{'|---' * len(_HEADINGS)}|")
    for record in map(_display, _worst_first(records)[:MARKDOWN_ROWS]):
        lines.append(f"| {' | '.join(escaped(as_text(record[name])) for name in _HEADINGS)} |")
    for cell, causes in list(notes.items())[:MARKDOWN_CAUSES]:
        lines += [f"\n**{escaped(as_text(cell))}**\n", *(f"- {escaped(as_text(line))}" for line in causes)]
    if len(records) > MARKDOWN_ROWS or len(notes) > MARKDOWN_CAUSES:
        lines.append("\nThis is the first part; `compare --format json` has it all.")
    return "\n".join(lines)
