"""Waits for a server. Ready means that a generation succeeded: /health can be green on a stuck engine."""

import time
from collections.abc import Sequence

from orchestrator.engines import engine_for
from orchestrator.load.target import StatusError
from orchestrator.records.failure import Cause, LaunchError, cause_of_status
from orchestrator.records.plan import Cell, Setup
from orchestrator.worker.bench import Bench, ProbeError
from orchestrator.worker.listed_models import listed_models
from orchestrator.worker.server import Server

READY_POLL_S = 0.1
DYING_S = 15  # vLLM's API server looks for its dead engine only every 5 s
RECHECK_S = 60


def wait_until_listed(server: Server, setup: Setup, deadline_s: float) -> str:
    """Returns the model's name once the server answers /v1/models."""
    ours = engine_for(setup.backend.kind).installable
    while True:
        try:
            names = listed_models(server.target)
        except OSError as error:
            if server.served_model and not ours and not isinstance(error, ConnectionError):
                return server.served_model  # it listens, and the name is known: the probe decides
            is_refused = (
                isinstance(error, StatusError) and cause_of_status(error.http_status) == Cause.ACCESS_REFUSED
            )
            if is_refused or not server.process:
                cause = Cause.ACCESS_REFUSED if is_refused else Cause.UNREACHABLE
                raise LaunchError(f"{server.target.url} does not answer: {error}", cause) from None
            problem = str(error)
        else:
            if server.served_model and (server.served_model in names or not ours):
                return server.served_model
            if len(names) == 1 and not ours:
                return names[0]
            if names and not ours and setup.model.path in names:
                return setup.model.path
            problem = f"the server on its port lists the models {names}"
            if not ours and (names or not server.process):
                raise LaunchError(f"{problem}; name one in the backend's served_model")
        _pause_before_retry(server, deadline_s, problem)


def wait_until_generating(server: Server, bench: Bench, cells: Sequence[Cell], deadline_s: float) -> Cell:
    """Returns a cell whose requests it takes. One cell's API or fields may be refused, and not another's."""
    if server.process:
        server.process.thaw()  # the probe then waits for that too
    # The first cell of each kind of request.
    by_kind = {repr((cell.workload.api, cell.workload.extra_body)): cell for cell in reversed(cells)}
    untried = list(by_kind.values())
    while True:
        try:
            bench.probe(untried[-1], deadline_s)
            return untried[-1]
        except ProbeError as error:
            failure = error.failure
            refused = failure.http_status in range(400, 500) or failure.cause == Cause.SETUP
            is_starting = failure.http_status == 503 or failure.cause == Cause.UNREACHABLE
            if server.process and is_starting:
                _pause_before_retry(server, deadline_s, str(error))
            elif refused and len(untried) > 1:
                untried.pop()
            else:
                server.check_alive(0 if refused else DYING_S)
                verdict = "cannot be measured" if failure.cause == Cause.SETUP else "does not generate"
                raise LaunchError(f"the server {verdict}: {error}", failure.cause) from None


def still_generates(server: Server, bench: Bench, cell: Cell, log_from_byte: int) -> bool:
    """Raises LaunchError, with the root cause, if the engine has died."""
    try:
        bench.probe(cell, time.monotonic() + RECHECK_S)
    except ProbeError:
        server.check_alive(DYING_S, log_from_byte)
        return False
    return True


def _pause_before_retry(server: Server, deadline_s: float, problem: str) -> None:
    server.check_alive(READY_POLL_S)
    if time.monotonic() > deadline_s:
        raise LaunchError(
            f"the engine was not ready within timeouts.start_s: {problem}", Cause.ENGINE_NOT_READY
        )
