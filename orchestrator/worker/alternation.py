"""Keeps the engines of a comparison up together, and gives them their rounds in turn.

A spell of noise on the machine then strikes all alike. An engine is paused while it is not its turn.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing

import psutil

from orchestrator.engines import engine_for
from orchestrator.records.measurement import Activity, Event, Outcome
from orchestrator.records.plan import Cell, Launch
from orchestrator.worker.launch import LaunchRun
from orchestrator.worker.rounds import RoundCounts

MOST_SIDES = 12
MEMORY_MARGIN = 3  # for the next engine, and for the caches of both, which take their memory as they fill


class _Side:
    def __init__(self, run: LaunchRun) -> None:
        self.run = run
        self.cells_left = list(run.launch.cells)
        self.has_ended = False
        self._events = run.run()
        self._pause = ExitStack()

    @property
    def cell(self) -> Cell:
        return self.cells_left[0]

    def start(self) -> Iterator[Event]:
        """Until its engine is ready, or has failed."""
        for event in self._events:
            yield event
            if self.run.is_ready:
                return
        self.has_ended = True

    def take_turn(self) -> Iterator[Event]:
        """Does what it last announced, and goes on until it announces the next thing."""
        self._pause.close()
        for event in self._events:
            yield event
            if isinstance(event, Outcome):
                self.cells_left = [cell for cell in self.cells_left if cell.index != event.measurement.cell]
            elif isinstance(event, Activity) and self.cells_left:
                self.pause()
                return
        self.has_ended = True

    def pause(self) -> None:
        server = self.run.server
        if server and server.process:
            self._pause.enter_context(server.process.paused())

    def close(self) -> None:
        self._pause.close()
        self._events.close()


def alternate(launches: Sequence[Launch], new_run: Callable[[Launch], LaunchRun]) -> Iterator[Event]:
    """Those that cannot be up together run one after another."""
    with ExitStack() as stack:
        waiting: list[_Side] = []
        for launch in launches:
            side = stack.enter_context(closing(_Side(new_run(launch))))
            for event in side.start():
                if not (waiting and isinstance(event, Outcome)):
                    yield event
            if side.has_ended and waiting:  # another may hold a lock or a port that it needs
                yield from _in_turns(waiting)
                waiting = []
                yield from new_run(launch).run()
            if side.has_ended:
                continue
            side.pause()
            waiting.append(side)
            if len(waiting) == MOST_SIDES or not _leaves_room(side.run):
                yield from _in_turns(waiting)
                waiting = []
        yield from _in_turns(waiting)


def _leaves_room(run: LaunchRun) -> bool:
    """Whether another engine could start beside this one, and be just what it would be alone."""
    process = run.server and run.server.process
    if not process:
        return True
    # A command that reports a KV cache is an engine that may have sized it by the free memory.
    if run.facts.kv_capacity_tokens and not engine_for(run.setup.backend.kind).installable:
        return False
    needed_bytes = MEMORY_MARGIN * process.memory_bytes() + (run.setup.kv_budget_bytes or 0)
    return psutil.virtual_memory().available > needed_bytes


def _in_turns(sides: list[_Side]) -> Iterator[Event]:
    if len(sides) > 1:
        round_counts = RoundCounts()
        for side in sides:
            side.run.take_turns(round_counts)
    while sides:
        # A base has the loads of all the others, so they wait until it comes to theirs.
        load = max(sides, key=lambda side: len(side.cells_left)).cell.workload
        for side in [side for side in sides if side.cell.workload == load]:
            yield from side.take_turn()
        sides = [side for side in reversed(sides) if not side.has_ended]  # A B B A
