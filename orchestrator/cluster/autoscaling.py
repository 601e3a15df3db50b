"""What to ask of an autoscaler."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.job import Job, working
from orchestrator.cluster.pool import Demand
from orchestrator.records.plan import Launch, Plan


def demands_of(
    plan: Plan, waiting: Sequence[Launch], jobs: Sequence[Job], devices: Devices, nodes: Sequence[Node]
) -> Counter[Demand]:
    """One for each further worker that could be kept busy."""
    served = {plan.worker_key(job.launch) for job in working(jobs)}
    setup_by_worker = {plan.worker_key(launch) or id(launch): launch.setup for launch in waiting}
    present = {device for node in nodes if node.gpus for device in node.gpu_names}
    demands = Counter[Demand]()
    for worker, setup in setup_by_worker.items():
        if worker in served:
            continue
        device = devices.of(setup)
        # A type is named only where it must be, since many clusters do not tell their autoscaler of types.
        must_be_named = setup.gpus and present - {device}
        demands[setup.gpus, (device or setup.gpu_type) if must_be_named else None] += 1
    return demands
