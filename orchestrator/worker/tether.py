"""Runs behind a launcher, in the engine's Python. Starts the engine, and ends it when the worker lets go.

    python tether.py COMMAND...

A container belongs to its daemon, and outlives a client that is killed. But a lock on a file holds across
containers, and goes when its owner dies, however it dies.
"""

from __future__ import annotations

import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

SETTINGS, WORKER_LOCK, ENGINE_LOCK = "settings.json", "worker.lock", "engine.lock"


def main(folder: Path, command: list[str]) -> int:
    settings = json.loads((folder / SETTINGS).read_text())
    env = dict(os.environ, **settings["variables"])
    if settings["is_contained"]:
        _adapt_to_container(env, settings["cores"])

    engine_lock = os.open(folder / ENGINE_LOCK, os.O_RDONLY)
    fcntl.flock(engine_lock, fcntl.LOCK_SH)  # until this process ends
    worker_lock = os.open(folder / WORKER_LOCK, os.O_RDONLY)
    engine = subprocess.Popen(command, env=env, start_new_session=True)

    def kill_engine() -> None:
        with suppress(ProcessLookupError):
            os.killpg(engine.pid, signal.SIGKILL)

    def kill_once_let_go() -> None:
        fcntl.flock(worker_lock, fcntl.LOCK_SH)
        kill_engine()

    signal.signal(signal.SIGTERM, lambda *_: engine.terminate())
    threading.Thread(target=kill_once_let_go, daemon=True).start()
    code = engine.wait()
    kill_engine()
    return code if code >= 0 else 128 - code


def _adapt_to_container(env: dict[str, str], cores: list[int]) -> None:
    images_path = os.environ.get("PYTHONPATH")
    if images_path and images_path != env["PYTHONPATH"]:
        env["PYTHONPATH"] += os.pathsep + images_path
    with suppress(OSError):  # it may have been given others
        os.sched_setaffinity(0, cores)  # a daemon knows nothing of the worker's


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent, sys.argv[1:]))
