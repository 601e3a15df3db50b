"""Starts each distinct engine of a sweep once, through the sweep's own loop, and measures nothing."""

import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from orchestrator.checks.records import Check
from orchestrator.cluster.devices import Devices
from orchestrator.cluster.driver import Driver
from orchestrator.cluster.pool import Pool
from orchestrator.cluster.progress import Progress
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.grid import only_cells
from orchestrator.records.config import Search
from orchestrator.records.plan import Plan
from orchestrator.store.journal import Journal
from orchestrator.store.ledger import Ledger
from orchestrator.text import counted


def try_launches(plan: Plan, pool: Pool, devices: Devices) -> Iterator[Check]:
    trial = _as_trial(plan)
    with tempfile.TemporaryDirectory() as folder, Progress(trial) as progress:
        journal = Journal(Path(folder))
        ledger = Ledger(trial, journal)
        ledger.publish_to(lambda *_: None)
        deadline_s = time.monotonic() + (plan.config.timeouts.sweep_s or math.inf)
        Driver(trial, ledger, pool, devices, Estimates(trial), progress).run(deadline_s)
        measurements = [journal.read(launch.cells[0].index, 0).measurement for launch in trial.groups]
    for launch, measurement in zip(trial.groups, measurements, strict=True):
        facts = measurement.facts
        if measurement.status != "ok":
            remedy = "correct the backend's settings, or leave these cells out"
            yield Check("launch", f"{launch.name}: {measurement.reason}", remedy, (launch.group,))
            continue
        found = f"{launch.name} answered"
        if facts.ready_s:
            found += f" after {facts.ready_s:.0f} s"
        if facts.kv_capacity_tokens:
            found += f", with a KV cache of {counted(facts.kv_capacity_tokens, 'token')}"
        yield Check("launch", found, groups=(launch.group,))


def _as_trial(plan: Plan) -> Plan:
    """Each group keeps its settings and its context length, and one cell to carry its outcome."""
    plan = only_cells(plan, {group.cells[0].index for group in plan.groups}, "not part of the trial")
    return replace(
        plan,
        cells=tuple(replace(cell, interim_checks=1) for cell in plan.cells),
        groups=tuple(replace(group, is_trial=True, is_compared=False) for group in plan.groups),
        repeats=1,
        pairs=(),
        compression_pairs=(),
        choices=(),
        config=replace(plan.config, search=Search()),
        interim_checks=1,
    )
