"""Show a sweep's cells and launches. Starts nothing."""

from orchestrator.analysis.findings import annotate
from orchestrator.cli.arguments import Parser
from orchestrator.cli.output import print_json, print_plan
from orchestrator.cli.planning import plan_to_show
from orchestrator.results.fields import planned_row, redactor_for, shown_settings


def main(argv: list[str]) -> int:
    parser = Parser("plan", __doc__)
    parser.add_format("table", "json")
    arguments = parser.parse(argv)
    plan = plan_to_show(arguments.overrides, arguments.catalog)
    redactor = redactor_for(plan)
    rows = annotate([planned_row(cell) | shown_settings(cell, redactor) for cell in plan.cells])
    if arguments.format == "json":
        print_json(rows)
    else:
        print_plan(plan, rows, redactor)
    return 0
