"""Prove why NEW is slower than BASE, by putting back what differs. Run the same command again to resume."""

from orchestrator.cli.arguments import Parser
from orchestrator.cli.comparison_output import print_comparison
from orchestrator.errors import UsageError
from orchestrator.records.suspect import Explanation
from orchestrator.report.explanation import HEADINGS, as_bug_report, sentences, suspect_rows, table_rows
from orchestrator.terminal import say, show
from orchestrator.terminal.tables import show_json, show_table
from orchestrator.text import as_text
from orchestrator.workflows.exit_codes import exit_for_comparison


def main(argv: list[str]) -> int:
    parser = Parser("explain", __doc__)
    parser.add_argument("base", metavar="BASE", help="a backend as a grid would name it, such as vllm@0.25.1")
    parser.add_argument("new", metavar="NEW", help="the one that got slower")
    parser.add_argument(
        "--fresh", action="store_true", help="measure again what an earlier run of this command did"
    )
    parser.add_format("table", "json", "markdown")
    arguments = parser.parse(argv)
    if arguments.base == arguments.new or "=" in arguments.new.partition("@")[0]:
        raise UsageError(
            "BASE and NEW must be two backends, as in: explain vllm@0.25.1 vllm@0.26.0 +sweep=NAME"
        )

    from orchestrator.cli.ending import print_step
    from orchestrator.store.journal import overrides_as_journaled
    from orchestrator.workflows.explain import explain
    from orchestrator.workflows.steps import Steps

    steps = Steps("explain", arguments.overrides, arguments.catalog, arguments.fresh, print_step)
    explanation = explain(arguments.base, arguments.new, steps)
    _print(
        explanation,
        arguments.format,
        [*arguments.catalog.as_arguments(), *overrides_as_journaled(arguments.overrides)],
    )
    judged = exit_for_comparison(explanation.compared)
    if judged.doubt:
        say(judged.doubt)
    return judged.code


def _print(explanation: Explanation, form: str, sweep_arguments: list[str]) -> None:
    if form == "markdown":
        show(as_bug_report(explanation, sweep_arguments))
        return
    said = "\n".join(map(as_text, sentences(explanation, sweep_arguments)))
    if form == "json":
        show_json(suspect_rows(explanation))
        say(said)
        return
    print_comparison(explanation.compared, {}, "table")
    rows = table_rows(explanation)
    if rows:
        show()
        show_table({heading: [row[column] for row in rows] for column, heading in enumerate(HEADINGS)})
    show(f"\n{said}")
