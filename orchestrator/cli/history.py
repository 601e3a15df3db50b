"""Show each cell across sweeps, with its steps and drifts. Exits 3 if one stands worse than accepted."""

from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser
from orchestrator.records.series import Series
from orchestrator.report.formats import series_axes, series_rows
from orchestrator.report.verdicts import metric_title
from orchestrator.store.location import existing_store
from orchestrator.terminal import say, show
from orchestrator.terminal.tables import show_json, show_table
from orchestrator.text import as_text
from orchestrator.workflows.comparing import history_of
from orchestrator.workflows.exit_codes import exit_for_history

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
    policy_for(config.compare)  # a mistake is named before anything is read
    store = existing_store(config.output_dir)

    from orchestrator.store.tracking import Tracker

    tracker = Tracker(store, create=False)
    if arguments.accept:
        sweep = tracker.find_sweep(arguments.accept)
        from orchestrator.workflows.baseline import accept

        accept(sweep, tracker, config.output_dir)
        say(f"{sweep.id} is now the baseline of {as_text(sweep.name)}.")
        return 0
    history = history_of(tracker, arguments.name, arguments.overrides, config.compare)
    if arguments.format == "json":
        show_json(series_rows(history))
    elif history:
        _print_table(history)
    else:
        show("no results")
    judged = exit_for_history(history, next((sweep.id for sweep in tracker.sweeps(arguments.name)), None))
    if judged.doubt:
        say(judged.doubt)
    return judged.code


def _print_table(history: list[Series]) -> None:
    columns: dict[str, list[object]] = {"name": [series.newest.sweep.name for series in history]}
    for axis in series_axes(history):
        columns[axis.name] = [axis.of(series.newest.result) for series in history]
    columns |= {
        "metric": [metric_title(series.metric) for series in history],
        "runs": [len(series.values) for series in history],
        "first": [series.values[0] for series in history],
        "last": [series.values[-1] for series in history],
        "trend": [_trend(series.values[-SHOWN_POINTS:]) for series in history],
        "found": [_found(series) for series in history],
    }
    show_table(columns)


def _trend(values: list[float]) -> str:
    high = max(values)
    span = max(high - min(values), 0.1 * high)  # so that noise does not look like a trend
    top = len(_BARS) - 1
    return "".join(_BARS[top - round(top * (high - value) / span)] for value in values)


def _found(series: Series) -> str:
    found = []
    for change in series.changes:
        when = f"{'at' if change.kind == 'step' else 'since'} {change.first.sweep.id}"
        state = "accepted" if change.is_accepted else change.verdict
        found.append(
            f"{change.kind} {change.change_pct:+.1f}% {when} ({change.last.result.backend_version}, {state})"
        )
    if series.is_unsettled_loss:
        found.append("the last run looks worse")
    if series.failure:
        found.append(f"now fails, in {series.failure_text}")
    return "; ".join(found)
