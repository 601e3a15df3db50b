"""As much of Ray as a sweep on one machine uses, without the eight processes that a head starts.

Each actor is still a new process with its own GPUs, and all that it gets and gives is pickled. A task runs
in the driver. See `Project.is_quick` in helpers.py.
"""

import inspect
import os
import platform
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from types import SimpleNamespace


class RayError(Exception):
    pass


class GetTimeoutError(RayError):
    pass


exceptions = SimpleNamespace(RayError=RayError, GetTimeoutError=GetTimeoutError)
util = SimpleNamespace(
    scheduling_strategies=SimpleNamespace(NodeAffinitySchedulingStrategy=lambda node, soft: node)
)
changed = threading.Condition()  # tells of any reply
head = SimpleNamespace()


def init(address, num_gpus, **_):
    assert address == "local", "a cluster needs the real Ray: set project.is_quick = False"
    head.env = dict(os.environ)
    head.gpus = head.env["CUDA_VISIBLE_DEVICES"].split(",")[:num_gpus]
    head.actors = []


def shutdown():
    for actor in list(getattr(head, "actors", ())):
        kill(actor)


def nodes():
    resources = {"CPU": float(len(os.sched_getaffinity(0))), "GPU": float(len(head.gpus))}
    node = {"NodeID": "head", "NodeManagerHostname": platform.node(), "Alive": True, "Labels": {}}
    return [node | {"Resources": resources}]


class Reply:
    """What a call has given so far: its value, or a generator's items and then StopIteration."""

    def __init__(self, *values):
        self.values = deque(values)

    def add(self, value):
        with changed:
            self.values.append(value)
            changed.notify_all()

    def __next__(self):
        value = self.values.popleft()
        if value is StopIteration:
            raise StopIteration
        return Reply(value)


def wait(replies, num_returns=1, timeout=None):
    def ready():
        return [reply for reply in replies if reply.values][:num_returns]

    with changed:
        changed.wait_for(lambda: len(ready()) == num_returns, timeout)
        return ready(), [reply for reply in replies if reply not in ready()]


def get(reply, timeout=None):
    if not wait([reply], timeout=timeout)[0]:
        raise GetTimeoutError
    if isinstance(reply.values[0], RayError):
        raise reply.values[0]
    return reply.values[0]


class Remote:
    def __init__(self, target, num_gpus=0, **_):
        self._target, self._gpu_count = target, num_gpus

    def options(self, **options):
        return Remote(self._target, **options)

    def remote(self, *arguments):
        if inspect.isclass(self._target):
            return Actor(self._target, arguments, self._gpu_count)
        return Reply(self._target(*arguments))


def remote(**options):
    return partial(Remote, **options)


class Actor:
    def __init__(self, kind, arguments, gpu_count):
        self.gpus, self.process, self.gpu_count = [], None, gpu_count
        self._replies, self._unsent = [], [(kind, arguments)]
        head.actors.append(self)
        start_what_fits()

    def __getattr__(self, method):
        return SimpleNamespace(remote=partial(self._call, method))

    def start(self, gpus):
        self.gpus = gpus
        env = head.env | ({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {})
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, __file__, str(theirs.fileno())]
            self.process = subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()])
        self._connection = Connection(ours.detach())
        threading.Thread(target=self._listen, daemon=True).start()
        self._send()

    def _call(self, method, *arguments):
        self._unsent.append((len(self._replies), method, arguments))
        self._replies.append(Reply())
        self._send()
        return self._replies[-1]

    def _send(self):
        while self.process and self._unsent:
            try:
                self._connection.send(self._unsent.pop(0))
            except OSError:
                self._fail_all()

    def _listen(self):
        with suppress(EOFError, OSError):
            while True:
                number, value = self._connection.recv()
                self._replies[number].add(value)
        self._fail_all()

    def _fail_all(self):
        for reply in self._replies:
            reply.add(RayError("the actor died"))


def start_what_fits():
    """As in Ray, an actor waits until its GPUs are free."""
    for actor in head.actors:
        taken = [gpu for other in head.actors for gpu in other.gpus]
        free = [gpu for gpu in head.gpus if gpu not in taken]
        if not actor.process and actor.gpu_count <= len(free):
            actor.start(free[: actor.gpu_count])


def kill(actor):
    head.actors.remove(actor)
    if actor.process:
        actor.process.kill()
        actor.process.wait()
    start_what_fits()


def serve(connection):
    """An actor's process. It ends with the driver."""
    kind, arguments = connection.recv()
    instance, sending = kind(*arguments), threading.Lock()

    def send(number, value):
        with sending:
            connection.send((number, value))

    def answer(number, method, arguments):
        try:
            result = getattr(instance, method)(*arguments)
            if inspect.isgenerator(result):
                for item in result:
                    send(number, item)
                result = StopIteration
            send(number, result)
        except Exception as error:
            send(number, RayError(repr(error)))

    with suppress(EOFError, OSError):
        while True:
            threading.Thread(target=answer, args=connection.recv(), daemon=True).start()
    os._exit(0)


if __name__ == "__main__":
    import ray_stand_in  # by the name under which the driver unpickles its errors

    ray_stand_in.serve(Connection(int(sys.argv[1])))
