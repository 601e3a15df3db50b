"""Can this machine, or each node of the cluster, run a sweep? Without --launch, it downloads nothing."""

import sys
from contextlib import ExitStack
from pathlib import Path

from orchestrator.checks.records import Check
from orchestrator.checks.storage import disk_checks
from orchestrator.cli.arguments import Parser
from orchestrator.cli.output import print_json, print_table
from orchestrator.cli.planning import plan_for, refuse_unrunnable
from orchestrator.cluster.devices import Devices
from orchestrator.cluster.inspection import WHOLE_CLUSTER, ThisMachine, inspect
from orchestrator.cluster.pool import open_pool
from orchestrator.cluster.trial import try_launches
from orchestrator.config.schema import Config
from orchestrator.errors import EXIT_INCOMPLETE, UsageError
from orchestrator.plan.records import Plan
from orchestrator.results.fields import redactor_for
from orchestrator.results.store import locate_store
from orchestrator.text import as_text, counted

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
        print(f"No sweep is named, so this checks for {FIRST_SWEEP}.", file=sys.stderr)
        overrides = [f"+sweep={FIRST_SWEEP}", *overrides]
    plan = plan_for(overrides, arguments.catalog)
    refuse_unrunnable(plan)

    checks = _checks_of(plan, arguments.launch)
    rows = [
        {
            "node": node,
            "check": check.name,
            "status": "problem" if check.remedy else "ok",
            "found": check.found,
            "remedy": check.remedy,
        }
        for node, check in checks
    ]
    rows = redactor_for(plan).data(rows)
    problems = [row for row in rows if row["remedy"]]
    if arguments.format == "json":
        print_json(rows)
    else:
        print_table({name: name for name in ("node", "check", "status", "found")}, rows)
        print(
            f"\n{counted(len(problems), 'problem')}:"
            if problems
            else f"\n{as_text(plan.config.name)} can run."
        )
        for row in problems:
            print(
                as_text(f"- {row['node']}: {row['found']}"), as_text(f"  Remedy: {row['remedy']}"), sep="\n"
            )
    return EXIT_INCOMPLETE if problems else 0


def _checks_of(plan: Plan, launches: bool) -> list[tuple[str, Check]]:
    config, devices = plan.config, Devices({}, {})
    here = ThisMachine(config)
    this_node = here.nodes()[0].name
    with ExitStack() as stack:
        pool = None if config.ray.embedded else stack.enter_context(open_pool(config, "check"))
        inspection = inspect(plan.groups, pool or here, devices, asks_index=True)
        checks = [*inspection.checks, *((this_node, check) for check in _results_checks(config))]
        if launches and inspection.obstacles:
            print("No engine is started while these problems remain.", file=sys.stderr)
        elif launches:
            pool = pool or stack.enter_context(open_pool(config, "check"))
            where = this_node if config.ray.embedded else WHOLE_CLUSTER
            checks += [(where, check) for check in try_launches(plan, pool, devices)]
    return checks


def _results_checks(config: Config) -> list[Check]:
    """They make no store, and add no run."""
    checks = list(disk_checks([("output_dir", Path(config.output_dir).expanduser().absolute(), 0)]))
    store = locate_store(config.output_dir)
    if store.absent:
        return [*checks, Check("mlflow", f"the first sweep will make {store.database}")]

    from orchestrator.results.tracking import Tracker  # takes seconds

    try:
        Tracker(store, create=False).refuse_if_deleted()
    except UsageError as error:
        remedy = "correct MLFLOW_TRACKING_URI and its credentials, or unset it to keep results in output_dir"
        return [*checks, Check("mlflow", str(error), "use another output_dir" if store.database else remedy)]
    return [*checks, Check("mlflow", f"{store.uri} answers")]
