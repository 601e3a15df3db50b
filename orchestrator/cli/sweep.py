"""Opens what a sweep needs, runs it, and closes it again, however it ends."""

import math
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

from orchestrator.analysis.comparison import compare
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.ending import Ending
from orchestrator.cli.output import launch_count
from orchestrator.cluster.devices import Devices, ask_of
from orchestrator.cluster.driver import Driver
from orchestrator.cluster.inspection import checked_pool
from orchestrator.cluster.progress import Progress
from orchestrator.config.catalog import Catalog
from orchestrator.errors import Stopped
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.records import Plan
from orchestrator.redaction import Redactor
from orchestrator.results.fields import Row, redactor_for
from orchestrator.results.header import header_of
from orchestrator.results.journal import Journal, new_sweep_id
from orchestrator.results.ledger import Ledger
from orchestrator.results.publisher import Publisher
from orchestrator.results.store import CONFIRM_PREFIX, writable_store
from orchestrator.results.tracking import Tracker
from orchestrator.text import counted

EARLIER_SWEEPS = 3  # that estimates are taken from


def run_sweep(plan: Plan, overrides: list[str], catalog: Catalog, began_s: float | None = None) -> Ending:
    """The time budget counts from `began_s`, or else from now."""
    tracker = Tracker(writable_store(plan.config.output_dir), create=True)
    journal = Journal(Path(plan.config.output_dir).expanduser().absolute() / "sweeps" / new_sweep_id())
    with journal.locked():
        try:
            journal.create(header_of(plan, journal.sweep_id, overrides, catalog))
            return continue_sweep(plan, journal, tracker, began_s)
        except Exception:
            if not any(journal.entries()):  # refused: there is nothing to resume
                journal.discard()
            raise


def continue_sweep(plan: Plan, journal: Journal, tracker: Tracker, began_s: float | None = None) -> Ending:
    """Measures what the journal lacks, and gives MLflow what it lacks. The caller has locked the journal."""
    config, redactor = plan.config, redactor_for(plan)
    deadline_s = (began_s or time.monotonic()) + (config.timeouts.sweep_s or math.inf)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is like Ctrl-C
    ledger, stop = Ledger(plan, journal, redactor), None
    with Progress(plan, redactor) as progress, ExitStack() as ray_session:
        for name in ledger.torn:
            progress.say(f"the journal's entry {name} is damaged, and will be measured again")
        sweeps, driver = tracker.sweeps(side_sweeps=True), None
        if work := ledger.work():
            estimates, preferred = _from_history(plan, tracker, sweeps)
            devices = Devices(ledger.devices, preferred)
            pool = ray_session.enter_context(checked_pool(work, config, journal.sweep_id, devices, redactor))
            driver = Driver(plan, ledger, pool, devices, estimates, progress)
        publisher = Publisher(
            plan,
            journal,
            tracker,
            _parent_run(plan, journal, tracker, sweeps, redactor),
            redactor,
            progress.say,
        )
        try:
            journal.mark_done(False)
            ledger.publish_to(publisher.submit)
            done = (
                f", {ledger.cells_settled} of them measured before"
                if ledger.cells_settled
                else f" in {launch_count(plan)}"
            )
            progress.say(f"sweep {journal.sweep_id}: {counted(len(plan.cells), 'cell')}{done}")
            if driver:
                driver.run(deadline_s)
        except (KeyboardInterrupt, Stopped) as error:
            stop = type(error)(redactor.text(str(error)))  # without its frames, which hold Ray's handles
            progress.say(f"{str(error) or 'interrupted'}; keeping the finished cells")
        except BaseException:
            ray_session.close()
            publisher.abort()
            raise
        ray_session.close()  # frees the GPUs before MLflow is waited for
        ledger.settle_the_rest()
        stored, in_mlflow = publisher.close(ledger.profiles, stopped=stop is not None)
        if in_mlflow:
            # Slow to import, so not before the GPUs are free.
            from orchestrator.report.in_mlflow import present

            if problem := present(tracker, journal.sweep_id, config):
                progress.say(problem)
    journal.mark_done(in_mlflow and ledger.is_done)
    pairs = [(stored.cells[base], stored.cells[new]) for base, new in stored.pairs]
    return Ending(journal, stored, compare(pairs, policy_for(config.compare)), in_mlflow, stop)


def _from_history(plan: Plan, tracker: Tracker, sweeps: list[Row]) -> tuple[Estimates, dict[str, str]]:
    """Also returns the device that the last sweep of this name had for each ask."""
    name = plan.config.name.removeprefix(CONFIRM_PREFIX)
    earlier = [sweep for sweep in sweeps if sweep["name"] == name and tracker.has_ended(sweep)]
    rows = [row for sweep in reversed(earlier[:EARLIER_SWEEPS]) for row in tracker.results(sweep).cells]
    preferred = {ask_of(row["gpus"], row.get("gpu_type")): row["device"] for row in rows if row["device"]}
    return Estimates(plan, rows), preferred


def _parent_run(plan: Plan, journal: Journal, tracker: Tracker, sweeps: list[Row], redactor: Redactor) -> str:
    """Also ends the runs of any sweep here whose driver was killed."""
    own = None
    for sweep in sweeps:
        other = Journal(journal.folder.with_name(sweep["id"]))
        if sweep["id"] == journal.sweep_id:
            own = sweep["run_id"]
        elif sweep["status"] == "running" and other.folder.is_dir() and not other.is_running():
            tracker.abandon(sweep["run_id"])
    config = msgspec.json.format(msgspec.json.encode(redactor.data(msgspec.to_builtins(plan.config))))
    backends = redactor.data(list(dict.fromkeys(cell.setup.backend_name for cell in plan.cells)))
    return tracker.start_sweep(
        journal.sweep_id, plan.config.name, backends, len(plan.cells), {"config.json": config}, own
    )
