"""Spawns a child, which spawns one too, logs what they saw, and then is the fake engine."""

import gc
import json
import multiprocessing
import os
import resource
import signal
import sys

from fake_engine import main
from vllm.entrypoints.cli import serve


def spawn(depth):
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    serve.PARENTS_STATE.append(depth)
    child = context.Process(target=report, args=(queue, depth))
    child.start()
    seen = queue.get()
    multiprocessing.connection.wait([child.sentinel])
    child.join()
    seen[0] |= {"is_my_child": seen[0].pop("parent") == os.getpid(), "exit_code": child.exitcode}
    return seen


def report(queue, depth):
    seen = {
        "parent": os.getppid(),
        "state": list(serve.PARENTS_STATE),
        "mode": serve.MODE,
        "variables": [os.environ.get(name) for name in ("SET_BY_IMPORT", "SET_BY_PARENT")],
        "core_limit": resource.getrlimit(resource.RLIMIT_CORE)[0],
    }
    queue.put([seen, *(spawn(depth + 1) if depth < 2 else [])])
    sys.exit(depth)


if __name__ == "__main__":
    if os.environ.get("FAULT") == "fork" and os.getpid() != serve.IMPORTED_BY:
        sys.exit("RuntimeError: Cannot re-initialize CUDA in forked subprocess")
    os.environ["SET_BY_PARENT"] = "yes"
    os.environ.update(json.loads(os.environ.get("FOR_CHILDREN", "{}")))
    resource.setrlimit(resource.RLIMIT_CORE, (7, 7))
    print("children saw", json.dumps(spawn(1)), flush=True)
    if os.environ.get("FREEZES"):
        gc.freeze()
    signal.signal(signal.SIGUSR1, lambda *_: print("frozen:", bool(gc.get_freeze_count()), flush=True))
    sys.argv[1:2] = ["--model"]
    main()
