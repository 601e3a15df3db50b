"""Opens what a sweep needs, runs it, and closes it again, however it ends."""

import math
import time
from contextlib import ExitStack

from orchestrator.analysis.judge import compare
from orchestrator.analysis.policy import policy_for
from orchestrator.cluster.devices import Devices
from orchestrator.cluster.driver import Driver
from orchestrator.cluster.inspection import checked_pool
from orchestrator.cluster.progress import Progress
from orchestrator.cluster.signals import stop_on_signals
from orchestrator.config.catalog import Catalog
from orchestrator.errors import Stopped
from orchestrator.plan.estimates import Estimates
from orchestrator.records.plan import Plan, device_request
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import Purpose
from orchestrator.store.header import header_of
from orchestrator.store.journal import Journal, new_sweep_id
from orchestrator.store.ledger import Ledger
from orchestrator.store.location import writable_store
from orchestrator.store.publisher import Publisher
from orchestrator.store.tracking import Tracker
from orchestrator.text import counted
from orchestrator.worker.fork_servers import importing_ahead
from orchestrator.workflows.earlier_sweeps import earlier_results
from orchestrator.workflows.ending import Ending
from orchestrator.workflows.planning import launch_count


def run_sweep(
    plan: Plan,
    overrides: list[str],
    catalog: Catalog,
    began_s: float | None = None,
    purpose: Purpose = "sweep",
) -> Ending:
    """The time budget counts from `began_s`, or else from now."""
    with importing_ahead(plan):
        tracker = Tracker(writable_store(plan.config.output_dir), create=True)
        journal = Journal.of(new_sweep_id(), plan.config.output_dir)
        with journal.locked():
            try:
                earlier = earlier_results(plan.config.name, purpose, tracker)
                journal.create(header_of(plan, journal.sweep_id, purpose, overrides, catalog, earlier))
                return continue_sweep(plan, journal, tracker, began_s)
            except Exception:
                if not any(journal.entries()):  # refused: there is nothing to resume
                    journal.discard()
                raise


def continue_sweep(plan: Plan, journal: Journal, tracker: Tracker, began_s: float | None = None) -> Ending:
    """Measures what the journal lacks, and gives MLflow what it lacks. The caller has locked the journal."""
    config, purpose = plan.config, journal.purpose()
    deadline_s = (began_s or time.monotonic()) + (config.timeouts.sweep_s or math.inf)
    stop_on_signals()
    ledger = Ledger(plan, journal)
    driver = stop = None
    with Progress(plan) as progress, ExitStack() as ray_session:
        for name in ledger.torn:
            progress.say(f"the journal's entry {name} is damaged, and will be measured again")
        work = ledger.work()
        if work:
            earlier = earlier_results(config.name, purpose, tracker)
            devices = Devices(ledger.devices, preferred=_devices_of(earlier))
            pool = ray_session.enter_context(checked_pool(work, config, devices))
            driver = Driver(plan, ledger, pool, devices, Estimates(plan, earlier), progress)
        _end_runs_of_killed_drivers(config.output_dir, tracker)
        publisher = Publisher(journal, tracker, progress.say)
        try:
            journal.mark_done(False)
            ledger.publish_to(publisher.submit)
            progress.say(f"sweep {journal.sweep_id}: {_extent(plan, ledger.cells_done)}")
            if driver:
                driver.run(deadline_s)
        except (KeyboardInterrupt, Stopped) as error:
            stop = type(error)(str(error))  # without its frames, which hold Ray's handles
            progress.say(f"{str(error) or 'interrupted'}; keeping the finished cells")
        except BaseException:
            ray_session.close()
            publisher.abort()
            raise
        ray_session.close()  # frees the GPUs before MLflow is waited for
        ledger.finalize_the_rest()
        stored, in_mlflow = publisher.close(ledger.profiles, stop is not None, config)
        if in_mlflow:
            # Slow to import, so not before the GPUs are free.
            from orchestrator.report.in_mlflow import present

            is_finished = ledger.is_done and not stop
            problem = present(tracker, journal.sweep_id, config, journal if is_finished else None)
            if problem:
                progress.say(problem)
    journal.mark_done(in_mlflow and ledger.is_done)
    return Ending(journal, stored, compare(stored.paired_cells, policy_for(config.compare)), in_mlflow, stop)


def _extent(plan: Plan, cells_done: int) -> str:
    cells = counted(len(plan.cells), "cell")
    if cells_done:
        return f"{cells}, {cells_done} of them measured before"
    return f"{cells} in {launch_count(plan)}"


def _devices_of(results: list[CellResult]) -> dict[str, str]:
    """The last that each device request got."""
    return {
        device_request(result.gpus, result.gpu_type): result.device for result in results if result.device
    }


def _end_runs_of_killed_drivers(output_dir: str, tracker: Tracker) -> None:
    for sweep in tracker.all_sweeps():
        journal = Journal.of(sweep.id, output_dir)
        if sweep.status == "running" and journal.folder.is_dir() and not journal.is_running():
            tracker.abandon(sweep.run_id)
