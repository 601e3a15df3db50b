"""A sweep's answer in a few lines."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from orchestrator.analysis.naming import full_names
from orchestrator.report.contents import Contents
from orchestrator.report.verdicts import count_verdicts, displayed, metric_title, records_of
from orchestrator.results.fields import Row


def headline(contents: Contents) -> list[str]:
    counts = Counter(row["status"] for row in contents.rows)
    selected = "selected " * (len(contents.rows) < len(contents.stored.cells))
    if not selected:  # a sweep that is running, or was killed, has only some of its rows
        counts += Counter(planned=contents.sweep["cells"] - counts.total())
    others = ", ".join(
        f"{n:,} {status.replace('planned', 'not run')}" for status, n in counts.items() if status != "ok"
    )
    lines = [
        f"{counts['ok']:,} of {counts.total():,} {selected}cells were "
        f"measured{f' ({others})' if others else ''}."
    ]
    if records := records_of(contents.compared, {}):
        lines.append(f"{contents.compared_with}: {count_verdicts(records)}.")
    if regressed := [record for record in records if record["verdict"] == "regressed"]:
        # Throughput leads, since it also sums up the latencies.
        worst = max(
            regressed,
            key=lambda r: (r["change_pct"] is None, "throughput" in r["metric"], abs(r["change_pct"] or 0)),
        )
        shown = displayed(worst)
        loss = f"{metric_title(worst['metric'])} {shown['change']} ({shown['interval']})"
        lines.append(f"Worst: {worst['cell']}, {worst['reason'] if worst['change_pct'] is None else loss}.")
    return lines


def troubles(rows: Sequence[Row]) -> list[str]:
    """One line for each reason or note, failures first."""
    cells = defaultdict(list)
    for name, row in zip(full_names(rows), rows, strict=True):
        if said := row["reason"] or row["note"]:
            cells[row["status"], said].append(name)
    return [
        f"{status}: {names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}: {said}"
        for (status, said), names in sorted(cells.items(), key=lambda item: item[0][0])
    ]
