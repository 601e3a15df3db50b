"""One launch from start to stop: the main path of a worker."""

import os
import tempfile
import time
import uuid
from collections.abc import Container, Generator, Iterator
from pathlib import Path

from msgspec.structs import replace

from orchestrator.analysis.summary import launch_figures
from orchestrator.config import shape
from orchestrator.engines import engine_for
from orchestrator.load.table import to_parquet
from orchestrator.records.config import Config, Revision
from orchestrator.records.failure import ENGINE_CAUSES, Cause, Failure, LaunchError
from orchestrator.records.measurement import (
    Activity,
    CannotFork,
    Event,
    Identified,
    LaunchFacts,
    Measurement,
    Outcome,
    failed_outcome,
)
from orchestrator.records.plan import PROFILE_REPEAT, Cell, Launch
from orchestrator.records.result import STARTUP
from orchestrator.worker.bench import Bench, ProbeError
from orchestrator.worker.claims import other_process_among
from orchestrator.worker.fork_client import ForkRefused
from orchestrator.worker.gpus import Gpus, visible_gpus
from orchestrator.worker.measure import CellRun
from orchestrator.worker.profile import profile
from orchestrator.worker.provenance import (
    describe_arguments,
    describe_machine,
    describe_weights,
    hardware_name,
    sign_of_profiler,
)
from orchestrator.worker.quality import QualityChecks
from orchestrator.worker.readiness import still_generates, wait_until_generating, wait_until_listed
from orchestrator.worker.root_cause import sign_of_full_disk
from orchestrator.worker.rounds import RoundCounts
from orchestrator.worker.sampler import Sampler
from orchestrator.worker.server import Server, serve

PORT_ATTEMPTS = 3
_MAY_COME_OF_FORKING = ENGINE_CAUSES - {Cause.CACHE_TOO_SMALL}


class LaunchRun:
    def __init__(
        self,
        launch: Launch,
        device: str | None,
        withdrawn: Container[int],
        config: Config,
        cwd: str,
        fork_servers: str | None = None,
    ) -> None:
        """Cells may be added to `withdrawn` at any time, and are then passed over."""
        self.launch, self.setup, self.config, self.cwd = launch, launch.setup, config, cwd
        self._withdrawn, self._began_s = withdrawn, time.monotonic()
        self._fork_servers = fork_servers if launch.forks and launch.repeat != PROFILE_REPEAT else None
        self._why_not_forked: str | None = None
        backend = self.setup.backend
        self.gpus = visible_gpus() if self.setup.gpus else Gpus("")
        self.provenance = replace(describe_machine(self.gpus), arguments=describe_arguments(backend))
        self.facts = LaunchFacts(
            hardware=hardware_name(self.setup, self.provenance),
            device=device,
            backend_version=backend.version,
        )
        self.startup_log, self.started_cold, self.is_ready = "", False, False
        self.server: Server | None = None
        self._round_counts: RoundCounts | None = None
        self._quality = QualityChecks(launch, withdrawn, cwd)
        # An endpoint's prefix cache remembers earlier sweeps, launches and attempts.
        self.seed = uuid.uuid4().hex if backend.url else f"{config.seed}/{launch.repeat}"

    def run(self) -> Generator[Event, None, None]:
        """Yields an outcome for each cell, but leaves out those that come after the engine dies or hangs."""
        yield Activity(
            "starting", device=f"GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}" if self.setup.gpus else "CPU"
        )
        ours = engine_for(self.setup.backend.kind).installable
        restart_if_cold = bool(
            ours and self.setup.gpus and not (self.setup.kv_budget_bytes or self.launch.is_trial)
        )
        may_fall_back = not self.setup.backend.start  # or else forking is what is being tested
        ports_left = PORT_ATTEMPTS
        while True:
            try:
                if (yield from self._serve_and_measure(restart_if_cold)):
                    return
                restart_if_cold = False
                yield Activity("restarting, now that its compile cache is warm")
            except ForkRefused as error:
                if not may_fall_back:
                    yield from self._fail_all(Failure(Cause.SETUP, f"it cannot be forked: {error}"))
                    return
                yield self._give_up_forking(str(error))
            except LaunchError as error:
                ports_left -= 1
                if ports_left and self.server and self.server.lost_its_port():
                    yield Activity("restarting, as something else took its port")
                elif self._fork_servers and may_fall_back and error.failure.cause in _MAY_COME_OF_FORKING:
                    yield self._give_up_forking(f"when forked, {error}")
                else:
                    yield from self._fail_all(error.failure)
                    return

    def take_turns(self, round_counts: RoundCounts) -> None:
        self._round_counts = round_counts
        self.facts = replace(self.facts, alternation="rounds")

    def _give_up_forking(self, reason: str) -> Activity:
        self._fork_servers, self._why_not_forked = None, reason
        return Activity("starting plainly, as the forked start failed")

    def _fail_all(self, failure: Failure) -> Iterator[Outcome]:
        is_shared = bool(self.gpus.pids()) and not self.config.ray.allow_busy_gpus  # ours are gone by now
        if is_shared:
            failure = Failure(Cause.GPU_SHARED, f"the GPU was shared, and {failure.reason}")
        for cell in self.launch.cells:
            if cell.index not in self._withdrawn:
                outcome = failed_outcome(self.launch, cell, failure, is_transient=is_shared)
                measurement = replace(outcome.measurement, failed_start_s=time.monotonic() - self._began_s)
                yield self._finish(replace(outcome, measurement=measurement), "")

    def _serve_and_measure(self, restart_if_cold: bool) -> Generator[Event, None, bool]:
        """Returns False if it stopped at a cold start, where compiling takes memory from the KV cache."""
        with serve(self.launch, self.config, self.cwd, self._fork_servers) as server:
            self.server = server
            if server.process:
                self.facts = replace(self.facts, start="fork" if self._fork_servers else "plain")
            self.provenance = replace(
                self.provenance,
                command=server.command,
                is_forked=bool(self._fork_servers),
                environment=server.environment,
                packages=server.packages,
            )
            self._note_revision(server.code.revision)
            weights = describe_weights(self.setup, server.model_path)
            known = LaunchFacts(hardware=self.facts.hardware, weights=weights)
            yield Identified(self.launch.group, known, server.packages)
            try:
                bench = self._wait_until_ready(server, weights)
            finally:
                self.startup_log = server.log()
            if self._why_not_forked:  # only now is it clear that the fork was at fault
                yield CannotFork(self._why_not_forked)
            if self.started_cold and restart_if_cold:
                return False
            yield Identified(self.launch.group, self.facts, {})
            self.is_ready = True
            yield Activity("ready")
            if self.launch.is_trial:
                for cell in self.launch.cells:
                    yield self._finish(Outcome(Measurement(cell=cell.index, repeat=0, status="ok")), "")
                return True
            run_cell = self._profile if server.trace_dir else self._measure
            for cell in self.launch.cells:
                if cell.index not in self._withdrawn and not (yield from run_cell(cell, server, bench)):
                    break
        return True

    def _note_revision(self, revision: Revision | None) -> None:
        if revision:
            self.provenance = replace(self.provenance, revision=revision)
            self.facts = replace(
                self.facts, commit=revision.commit, uncommitted_changes=revision.uncommitted_changes
            )

    def _profile(self, cell: Cell, server: Server, bench: Bench) -> Generator[Event, None, bool]:
        yield Activity("profiling", cell.index)
        started_s = time.monotonic()
        try:
            shares, traces = profile(bench, cell, Path(server.trace_dir or ""))
        except ProbeError as error:
            yield self._finish(failed_outcome(self.launch, cell, error.failure), server.log())
            return False
        yield Outcome(
            Measurement(
                cell=cell.index,
                repeat=self.launch.repeat,
                status="ok",
                kernel_shares=shares,
                quality_s=time.monotonic() - started_s,
            ),
            traces=traces,
        )
        return True

    def _wait_until_ready(self, server: Server, weights: str | None) -> Bench:
        deadline_s = time.monotonic() + self.config.timeouts.start_s
        name = wait_until_listed(server, self.setup, deadline_s)
        sampler = Sampler(server.target, engine_for(self.setup.backend.kind), self.gpus)
        vocab_size = shape.vocab_size(self.setup.model.config) or 0
        bench = Bench(self.config, server.target, name, vocab_size, self.seed, self.launch.repeat, sampler)
        self._accepted_cell = wait_until_generating(server, bench, self.launch.cells, deadline_s)
        ready_s = time.monotonic() - server.started_s if server.process else None
        found = sampler.engine.facts(self.setup, sampler.series(), server.target.get_json, server.log())
        self.provenance = replace(self.provenance, engine_settings=found.settings, kernels=found.kernels)
        problem = sampler.engine.why_budget_is_unmet(self.setup, found)
        if problem:
            raise LaunchError(problem, Cause.CACHE_TOO_SMALL)
        self.started_cold = found.started_cold
        self._first_on_node = server.is_first_start()
        self._gpu_pids_when_ready = self.gpus.pids()
        self.facts = replace(
            self.facts,
            backend_version=found.version or self.facts.backend_version,
            attention_backend=found.attention_backend,
            kv_cache_dtype=found.kv_cache_dtype,
            kv_capacity_tokens=found.kv_capacity_tokens,
            kv_window_tokens=found.kv_window_tokens,
            # Its arguments tell more than a server does.
            speculation=sampler.engine.speculation(self.setup.backend) or found.speculation,
            tokens_per_draft=found.tokens_per_draft,
            weights=weights,
            ready_s=ready_s,
            startup_s=None if self._fork_servers else ready_s,
        )
        return bench

    def _measure(self, cell: Cell, server: Server, bench: Bench) -> Generator[Event, None, bool]:
        """Returns whether the engine is fit for another cell."""
        log_from_byte = server.process.log_bytes if server.process else 0
        try:
            measurement, failures, parquet = yield from self._time(cell, bench)
        except ProbeError as error:
            failures, parquet = [error.failure], b""
            measurement = failed_outcome(self.launch, cell, error.failure).measurement

        intruder = self._other_process_on_gpus(server, bench)
        if intruder:
            shared = Failure(Cause.GPU_SHARED, f"the GPU was shared: process {intruder} came onto it")
            yield self._finish(failed_outcome(self.launch, cell, shared, is_transient=True), "")
            return False

        try:
            server.code.refuse_edits()
        except LaunchError as error:
            yield self._finish(failed_outcome(self.launch, cell, error.failure), "")
            return False

        if measurement.status == "ok":
            measurement, failures = yield from self._check_quality(measurement, cell, server, bench)

        has_died = False
        is_fit = not any(failure.cause == Cause.TIMED_OUT for failure in failures)
        try:
            if failures and is_fit:
                is_fit = still_generates(server, bench, self._accepted_cell, log_from_byte)
            server.check_alive(0, log_from_byte)
        except LaunchError as error:
            is_fit = False
            has_died = measurement.status != "ok" or server.lost_its_port()
            if has_died:
                measurement = replace(
                    measurement, status="failed", cause=error.failure.cause, reason=str(error)
                )
        yield self._finish(Outcome(measurement, parquet, is_transient=has_died), server.log(log_from_byte))
        return is_fit

    def _time(
        self, cell: Cell, bench: Bench
    ) -> Generator[Activity, None, tuple[Measurement, list[Failure], bytes]]:
        """Also returns the failures of its last round, and its requests."""
        if not cell.is_timed:
            yield Activity("checking its cache", cell.index)
            untimed = Measurement(cell=cell.index, repeat=self.launch.repeat, status="ok", is_timed=False)
            return untimed, [], b""
        cell_run = CellRun(bench, cell, self._round_counts)
        measurement, requests = yield from cell_run.run()
        if measurement.status == "ok":
            figures = launch_figures(replace(measurement, facts=self.facts), requests)
            if self.started_cold or self._first_on_node:
                figures.pop(STARTUP.name, None)
            note = "; ".join(filter(None, [measurement.note, bench.dialect_note(cell)]))
            measurement = replace(measurement, figures=figures, note=note or None)
        return measurement, cell_run.failures, to_parquet(requests)

    def _check_quality(
        self, measurement: Measurement, cell: Cell, server: Server, bench: Bench
    ) -> Generator[Activity, None, tuple[Measurement, list[Failure]]]:
        started_s = time.monotonic() - self._quality.waited_s
        failures = []
        try:
            measurement = yield from self._quality.add_to(measurement, cell, bench, server.model_path)
        except ProbeError as error:
            failures.append(error.failure)
            if cell.is_timed:  # the timings stand
                measurement = replace(measurement, note=f"quality not measured: {error}")
            else:
                measurement = replace(
                    measurement, status="invalid", cause=error.failure.cause, reason=str(error)
                )
        if cell.probed or self.config.quality.tasks or not cell.is_timed:
            taken_s = time.monotonic() - self._quality.waited_s - started_s
            measurement = replace(measurement, quality_s=taken_s)
        return measurement, failures

    def _other_process_on_gpus(self, server: Server, bench: Bench) -> int | None:
        if self.config.ray.allow_busy_gpus or not server.process:
            return None
        pids = self.gpus.pids() | bench.sampler.gpu_pids
        if not pids:
            return None
        return other_process_among(pids, server.process.descendants(), self._gpu_pids_when_ready)

    def _finish(self, outcome: Outcome, cell_log: str) -> Outcome:
        log = self.startup_log + cell_log
        profiler = sign_of_profiler(self.provenance.command, self.provenance.environment, log)
        facts = replace(self.facts, profiler=profiler)
        measurement = replace(outcome.measurement, facts=facts, provenance=self.provenance)
        if measurement.cause in ENGINE_CAUSES and not self.setup.backend.url:
            sign = sign_of_full_disk([tempfile.gettempdir(), self.config.cache_path], log)
            if sign:
                reason = (
                    f"{sign}; make room, or set TMPDIR or cache_dir to a larger disk ({measurement.reason})"
                )
                measurement = replace(measurement, status="failed", cause=Cause.DISK_FULL, reason=reason)
        return replace(outcome, measurement=measurement, engine_log=log)
