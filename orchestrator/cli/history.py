"""Show each cell across sweeps, with its steps and drifts. Exits 3 if one stands worse than accepted."""

import sys

from orchestrator.analysis.history import histories
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser
from orchestrator.cli.output import print_json, print_table
from orchestrator.errors import EXIT_REGRESSION
from orchestrator.report.verdicts import metric_title
from orchestrator.results.fields import Row
from orchestrator.results.store import existing_store
from orchestrator.text import as_text

_BARS, SHOWN_POINTS = "▁▂▃▄▅▆▇█", 30


def main(argv: list[str]) -> int:
    parser = Parser("history", __doc__)
    parser.add_argument("--name", help="only the sweeps of this name")
    parser.add_argument(
        "--accept", metavar="SWEEP", help="make this sweep the baseline of its name, and stop"
    )
    parser.add_format("table", "json")
    arguments = parser.parse(argv)
    config = arguments.config()
    policy, store = policy_for(config.compare), existing_store(config.output_dir)

    from orchestrator.results.tracking import Tracker

    tracker = Tracker(store, create=False)
    if arguments.accept:
        tracker.accept(sweep := tracker.find_sweep(arguments.accept))
        print(f"{sweep['id']} is now the baseline of {as_text(sweep['name'])}.", file=sys.stderr)
        return 0
    series = histories(tracker.cells_by_sweep(arguments.name), policy)
    if arguments.format == "json":
        print_json(series)
    else:
        _print(series)
    return EXIT_REGRESSION if any(one["regressed"] or one["now_fails"] for one in series) else 0


def _print(series: list[Row]) -> None:
    rows = []
    for one in series:
        values = [point["value"] for point in one["points"]]
        low, high = min(values[-SHOWN_POINTS:]), max(values[-SHOWN_POINTS:])
        span = max(high - low, 0.1 * high)  # so that noise does not look like a trend
        changes = (
            f"{c['kind']} {c['change_pct']:+.1f}% {'at' if c['kind'] == 'step' else 'since'} "
            f"{c['first_sweep']}"
            f" ({c['version']}, {'accepted' if c['accepted'] else c['verdict']})"
            for c in one["changes"]
        )
        trend = "".join(_BARS[7 - round(7 * (high - value) / span)] for value in values[-SHOWN_POINTS:])
        rows.append(
            one
            | {
                "metric": metric_title(one["metric"]),
                "runs": len(values),
                "first": values[0],
                "last": values[-1],
                "trend": trend,
                "found": "; ".join(
                    [*changes, *([f"now fails, in {one['now_fails']}"] if one["now_fails"] else [])]
                ),
            }
        )
    hidden = ("points", "changes", "regressed", "now_fails")
    print_table({name: name for name in (rows[0] if rows else ["no results"]) if name not in hidden}, rows)
