"""Checks this machine, or each node of the cluster, and the place for the results."""

from contextlib import ExitStack

from orchestrator.checks.records import Check
from orchestrator.checks.storage import disk_checks
from orchestrator.cluster.devices import Devices
from orchestrator.cluster.inspection import WHOLE_CLUSTER, ThisMachine, inspect
from orchestrator.cluster.session import open_pool
from orchestrator.cluster.trial import try_launches
from orchestrator.errors import UsageError
from orchestrator.records.config import Config
from orchestrator.records.plan import Plan
from orchestrator.store.location import locate_store, output_folder
from orchestrator.terminal import say


def checks_of(plan: Plan, launches: bool) -> list[tuple[str, Check]]:
    """Each with the name of its node."""
    config, devices = plan.config, Devices({}, {})
    here = ThisMachine(config)
    this_node = here.nodes()[0].name
    with ExitStack() as stack:
        pool = None if config.ray.embedded else stack.enter_context(open_pool(config))
        inspection = inspect(plan.groups, pool or here, devices, asks_index=True)
        checks = [*inspection.checks, *((this_node, check) for check in _results_checks(config))]
        if launches and inspection.obstacles:
            say("No engine is started while these problems remain.")
        elif launches:
            pool = pool or stack.enter_context(open_pool(config))
            where = this_node if config.ray.embedded else WHOLE_CLUSTER
            checks += [(where, check) for check in try_launches(plan, pool, devices)]
    return checks


def _results_checks(config: Config) -> list[Check]:
    """They make no store, and add no run."""
    checks = list(disk_checks([("output_dir", output_folder(config.output_dir), 0)]))
    store = locate_store(config.output_dir)
    if store.absent:
        return [*checks, Check("mlflow", f"the first sweep will make {store.database}")]

    from orchestrator.store.tracking import Tracker  # takes seconds

    try:
        Tracker(store, create=False).refuse_if_deleted()
    except UsageError as error:
        remedy = "correct MLFLOW_TRACKING_URI and its credentials, or unset it to keep results in output_dir"
        return [*checks, Check("mlflow", str(error), "use another output_dir" if store.database else remedy)]
    return [*checks, Check("mlflow", f"{store.uri} answers")]
