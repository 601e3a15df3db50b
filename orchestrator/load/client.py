"""Sends one round of requests and times the replies, on one thread."""

import gc
import resource
import select
import socket
import time
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from itertools import chain
from time import time_ns

import httptools
from msgspec import Struct

from orchestrator.load.connection import Connection
from orchestrator.load.reply import Reply, Request
from orchestrator.load.target import Target
from orchestrator.records.config import Timeouts
from orchestrator.records.failure import Cause

# A poll bounds how long the client can have been away without knowing. Slow requests can spare longer ones.
POLL_NS, POLL_SHARE, MAX_POLL_NS = 2_000_000, 0.01, 100_000_000
DEADLINE_CHECK_NS = 100_000_000
SENDS_PER_POLL = 32  # a burst of sends must not keep the client from reading
STALE_WITHIN_NS = 1_000_000_000
SPARE_WINDOW_S = 0.05  # open loop keeps connections ready for the arrivals of this long
MAX_CLOCK_STEP_NS = 1_000_000


class Round(Struct, frozen=True):
    replies: list[Reply]
    started_ns: int


def run_round(
    target: Target,
    requests: Sequence[Request],
    concurrency: int | None,
    timeouts: Timeouts,
    limit_s: float,
    blanks_are_tokens: bool = False,
) -> Round:
    """Closed loop at `concurrency`; without it, each request goes when it is due. Failures are results."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    offset_ns = _wall_clock_offset_ns()
    gc.disable()
    try:
        with select.epoll() as poller:
            finished = _Client(target, requests, concurrency, timeouts, poller, blanks_are_tokens).run(
                limit_s
            )
    finally:
        gc.enable()
    # The kernel stamps arrivals with the wall clock, which can be set.
    if abs(_wall_clock_offset_ns() - offset_ns) > MAX_CLOCK_STEP_NS:
        for reply in finished.replies:
            reply.fail(Cause.CLOCK_SET, "the system clock was set during the round")
    return finished


def _wall_clock_offset_ns() -> int:
    return max(time_ns() - time.monotonic_ns() for _ in range(5))  # a pause between the two only lowers it


class _Client:
    def __init__(
        self,
        target: Target,
        requests: Sequence[Request],
        concurrency: int | None,
        timeouts: Timeouts,
        poller: select.epoll,
        blanks_are_tokens: bool,
    ) -> None:
        self.blanks_are_tokens = blanks_are_tokens
        self.target, self.timeouts, self.poller = target, timeouts, poller
        self.replies = [Reply(request, number) for number, request in enumerate(requests)]
        self.waiting = deque(part for reply in self.replies for part in (reply.escort, reply) if part)
        self.connections_per_slot = 2 if len(self.waiting) > len(requests) else 1
        self.open_parts: Counter[int] = Counter()  # by the number of each request that holds a slot
        self.has_filler = requests[-1].is_filler
        self.thinking: deque[Reply] = deque()  # later turns, by when they are due. Each holds its slot
        self.slots = min(concurrency or len(requests), len(requests))
        self.freed_ns: deque[int] = deque()  # closed loop: when each free slot came free
        self.connections: dict[int, Connection] = {}
        self.idle: dict[int, Connection] = {}
        self.busy: dict[int, Connection] = {}
        due_s = [reply.request.due_s for reply in self.waiting if reply.request.due_s is not None]
        self.open_loop = bool(due_s)
        self.spares = max(
            (bisect_right(due_s, s + SPARE_WINDOW_S) - i for i, s in enumerate(due_s)), default=0
        )
        self.polled_ns = self.progress_ns = self.last_sent_ns = time_ns()

    def run(self, limit_s: float) -> Round:
        started_ns = time_ns()
        try:
            self._connect_beforehand()
            started_ns = self.progress_ns = time_ns()
            for reply in self.waiting:
                reply.due_ns = started_ns + int(1e9 * (reply.request.due_s or 0))
            next_check_ns = started_ns
            while self.waiting or self.busy or self.thinking:
                self._poll(self._dispatch())
                if self.polled_ns > next_check_ns:
                    next_check_ns = self.polled_ns + DEADLINE_CHECK_NS
                    self._check_deadlines()
                    if self.polled_ns - started_ns > limit_s * 1e9:
                        raise TimeoutError(f"the cell took over {self.timeouts.cell_s:g} s (timeouts.cell_s)")
        except TimeoutError as error:
            self._fail_the_unfinished(Cause.TIMED_OUT, f"timed out: {error}")
        except OSError as error:
            self._fail_the_unfinished(Cause.UNREACHABLE, f"cannot connect: {error}")
        finally:
            for connection in list(self.connections.values()):
                self._close(connection)
        needed = [reply for reply in self.replies if reply.sent_ns or not reply.request.is_filler]
        return Round(needed, started_ns)

    def _fail_the_unfinished(self, cause: Cause, reason: str) -> None:
        in_flight = [connection.reply for connection in self.busy.values() if connection.reply]
        for reply in [*self.waiting, *self.thinking, *in_flight]:
            reply.fail(cause, reason)

    def _connect_beforehand(self) -> None:
        # A blocking connect finds which of the host's addresses answers.
        with socket.create_connection((self.target.host, self.target.port), self.timeouts.connect_s) as trial:
            self.family, self.address = trial.family, trial.getpeername()
        self._top_up()
        self.progress_ns = time_ns()
        while len(self.idle) < len(self.connections):
            self._poll(POLL_NS)
            self._check_deadlines()

    def _top_up(self) -> None:
        for_slots = self._free_slots() * self.connections_per_slot + self._next_holds_its_slot()
        wanted = min(len(self.waiting), self.spares or for_slots) + len(self.thinking)
        for _ in range(wanted - (len(self.connections) - len(self.busy))):
            connection = Connection(self.target, self.family, self.address, self.poller)
            self.connections[connection.fd] = connection

    def _free_slots(self) -> int:
        return self.slots - len(self.open_parts)

    def _next_holds_its_slot(self) -> bool:
        """It follows its escort."""
        return bool(self.waiting) and self.waiting[0].number in self.open_parts

    def _next_queue(self) -> deque[Reply]:
        """That whose first request is due first."""
        if not (self.waiting and (self._free_slots() or self._next_holds_its_slot())):
            return self.thinking
        is_turn_first = self.thinking and self.thinking[0].due_ns < self.waiting[0].due_ns
        return self.thinking if is_turn_first else self.waiting

    def _dispatch(self) -> int:
        """Sends what can go now, and returns how long the next poll may wait."""
        wait_ns = 0
        longest_ns = min(max(POLL_NS, int(POLL_SHARE * (self.polled_ns - self.last_sent_ns))), MAX_POLL_NS)
        for _ in range(SENDS_PER_POLL):
            queue = self._next_queue()
            if not (queue and self.idle):
                wait_ns = longest_ns
                break
            early_ns = queue[0].due_ns - time_ns() if self.open_loop or queue is self.thinking else 0
            if early_ns > 0:
                wait_ns = min(early_ns, longest_ns)
                break
            reply = queue.popleft()
            if queue is self.waiting:
                self._take_slot(reply)
            fd, connection = self.idle.popitem()  # the most recently used is the least likely to be stale
            self.busy[fd] = connection
            self.last_sent_ns, longest_ns = self.polled_ns, POLL_NS
            try:
                connection.send(reply)
            except OSError as error:
                self._lost(connection, error)
        self._top_up()
        return wait_ns

    def _take_slot(self, reply: Reply) -> None:
        if reply.number not in self.open_parts and self.freed_ns:
            freed_ns = self.freed_ns.popleft()
            reply.due_ns = reply.due_ns if reply.resends else freed_ns
        elif reply.escort and not reply.resends:
            reply.due_ns = reply.escort.due_ns
        self.open_parts[reply.number] += 1

    def _go_on_after(self, reply: Reply) -> None:
        next_turn = reply.next_turn()
        if next_turn:
            self.replies.append(next_turn)
            self.thinking.append(next_turn)
        else:
            self._leave_slot(reply)

    def _leave_slot(self, reply: Reply) -> None:
        self.open_parts[reply.number] -= 1
        if not self.open_parts[reply.number]:
            del self.open_parts[reply.number]
            if not self.open_loop:
                self.freed_ns.append(reply.ended_ns)

    def _poll(self, wait_ns: int) -> None:
        whole_ms = wait_ns // 1_000_000  # epoll would round up, and send late
        ready = self.poller.poll(whole_ms / 1000, max(1, len(self.connections)))
        looked_ns, self.polled_ns = self.polled_ns, time_ns()
        if not ready and wait_ns and not whole_ms:
            time.sleep(wait_ns / 1e9)
        connections, busy = self.connections, self.busy
        for fd, events in ready:
            connection = connections[fd]
            try:
                if events != select.EPOLLOUT:
                    connection.on_readable(looked_ns)
                if events & select.EPOLLOUT:
                    connection.on_writable()
            except BlockingIOError:
                continue
            except (OSError, EOFError, httptools.HttpParserError) as error:
                self._lost(connection, error)
                continue
            if connection.complete:
                self._finish(connection)
            elif fd not in busy and connection.ready:
                self.idle[fd] = connection

    def _finish(self, connection: Connection) -> None:
        del self.busy[connection.fd]
        self.progress_ns = self.polled_ns
        if connection.reply:
            connection.reply.ended_ns = connection.read_ns
            self._go_on_after(connection.reply)
        connection.reply, connection.complete = None, False
        if connection.keep_alive:
            self.idle[connection.fd] = connection
        else:
            self._close(connection)
        if self.has_filler and self._only_filler_is_left():
            self.waiting = deque(reply for reply in self.waiting if reply.resends)
            self.thinking.clear()

    def _only_filler_is_left(self) -> bool:
        in_flight = (connection.reply for connection in self.busy.values() if connection.reply)
        return all(reply.request.is_filler for reply in chain(self.waiting, self.thinking, in_flight))

    def _lost(self, connection: Connection, error: Exception) -> None:
        if not connection.ready:
            raise ConnectionError(error)
        reply = connection.reply
        if reply:
            # A server may close an idle connection just as we use it. That is no failure, but it is counted.
            was_idle = connection.requests_sent > 1 or reply.sent_ns - connection.opened_ns > STALE_WITHIN_NS
            if was_idle and not connection.answered and time_ns() - reply.sent_ns < STALE_WITHIN_NS:
                reply.resends += 1
                self.waiting.appendleft(reply)
            elif isinstance(error, EOFError):
                reply.hung_up = True
            else:
                reply.fail(Cause.REQUEST_FAILED, f"connection lost: {error}")
            connection.keep_alive = False
            connection.read_ns = time_ns()
            self._finish(connection)
        else:
            self._close(connection)

    def _close(self, connection: Connection) -> None:
        self.idle.pop(connection.fd, None)
        del self.connections[connection.fd]
        connection.close()

    def _check_deadlines(self) -> None:
        now_ns = self.polled_ns
        opened_ns = min((c.opened_ns for c in self.connections.values() if not c.ready), default=now_ns)
        if now_ns - opened_ns > self.timeouts.connect_s * 1e9:
            raise TimeoutError(f"no connection within {self.timeouts.connect_s:g} s (timeouts.connect_s)")
        queue = self._next_queue()
        if not self.busy and queue and queue[0].due_ns > now_ns:
            self.progress_ns = queue[0].due_ns
        if now_ns - self.progress_ns > self.timeouts.stall_s * 1e9:
            # Progress on any stream counts: a request may queue for long behind others on a healthy server.
            tokens_ns = (reply.progress_ns(self.blanks_are_tokens) for reply in self.replies)
            self.progress_ns = max(self.progress_ns, *tokens_ns)
        if now_ns - self.progress_ns > self.timeouts.stall_s * 1e9:
            raise TimeoutError(f"no token for {self.timeouts.stall_s:g} s (timeouts.stall_s)")
