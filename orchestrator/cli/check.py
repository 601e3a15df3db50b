"""Can this machine, or each node of the cluster, run a sweep? Without --launch, it downloads nothing."""

from orchestrator.checks.records import Check
from orchestrator.cli.arguments import Parser
from orchestrator.errors import EXIT_INCOMPLETE
from orchestrator.terminal import say, show
from orchestrator.terminal.tables import show_json, show_table
from orchestrator.text import as_text, counted
from orchestrator.workflows.checking import checks_of
from orchestrator.workflows.planning import plan_for, refuse_unrunnable

FIRST_SWEEP = "long_context"


def main(argv: list[str]) -> int:
    parser = Parser("check", __doc__)
    parser.add_argument(
        "--launch", action="store_true", help="also start each distinct engine once, and send it one request"
    )
    parser.add_format("table", "json")
    arguments = parser.parse(argv)
    overrides = arguments.overrides
    grid = arguments.config().grid
    if not (grid.get("model") and grid.get("backend")) and not any("sweep=" in word for word in overrides):
        say(f"No sweep is named, so this checks for {FIRST_SWEEP}.")
        overrides = [f"+sweep={FIRST_SWEEP}", *overrides]
    plan = plan_for(overrides, arguments.catalog)
    refuse_unrunnable(plan)

    checks = checks_of(plan, arguments.launch)
    problems = [(node, check) for node, check in checks if check.remedy]
    rows = [_row(node, check) for node, check in checks]
    if arguments.format == "json":
        show_json(rows)
    else:
        show_table({key: [row[key] for row in rows] for key in ("node", "check", "status", "found")})
        show()
        show(f"{counted(len(problems), 'problem')}:" if problems else f"{as_text(plan.config.name)} can run.")
        for node, check in problems:
            show(as_text(f"- {node}: {check.found}"))
            show(as_text(f"  Remedy: {check.remedy}"))
    return EXIT_INCOMPLETE if problems else 0


def _row(node: str, check: Check) -> dict[str, str | None]:
    status = "problem" if check.remedy else "ok"
    return {"node": node, "check": check.name, "status": status, "found": check.found, "remedy": check.remedy}
