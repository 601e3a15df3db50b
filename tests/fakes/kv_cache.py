"""Admits, queues and preempts sequences by the tokens that they hold, as vLLM does."""

import threading
from collections import deque
from dataclasses import dataclass


@dataclass(eq=False)
class Sequence:
    tokens: int


class KvCache:
    def __init__(self, capacity):
        self.capacity = capacity
        self.running, self.waiting = {}, deque()  # both in the order of arrival
        self.tokens_held = self.preemptions = self.peak_running = 0
        self._changed = threading.Condition()

    def admit(self, sequence):
        """Returns whether it had to wait."""
        with self._changed:
            self.waiting.append(sequence)
            self._fill()
            return self._wait_to_run(sequence)

    def grow(self, sequence):
        """Makes room for one more token. Returns whether the sequence was preempted meanwhile."""
        with self._changed:
            was_preempted = self._wait_to_run(sequence)
            while self.tokens_held >= self.capacity:
                self._preempt_newest()
                was_preempted |= self._wait_to_run(sequence)
            sequence.tokens += 1
            self.tokens_held += 1
            return was_preempted

    def release(self, sequence):
        with self._changed:
            if sequence in self.running:
                del self.running[sequence]
                self.tokens_held -= sequence.tokens
            else:
                self.waiting.remove(sequence)
            self._fill()

    def _preempt_newest(self):
        newest, _ = self.running.popitem()
        self.tokens_held -= newest.tokens
        self.waiting.appendleft(newest)
        self.preemptions += 1

    def _fill(self):
        while self.waiting and self.tokens_held + self.waiting[0].tokens < self.capacity:
            first = self.waiting.popleft()
            self.running[first] = None
            self.tokens_held += first.tokens
            self.peak_running = max(self.peak_running, len(self.running))
            self._changed.notify_all()

    def _wait_to_run(self, sequence):
        has_to_wait = sequence not in self.running
        self._changed.wait_for(lambda: sequence in self.running)
        return has_to_wait
