"""Starts or joins Ray for a sweep. The only module that imports Ray itself."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from orchestrator.cluster.actor import (
    Context,
    restore_environment,
)
from orchestrator.cluster.pool import Pool
from orchestrator.cluster.private_ray import (
    GPUS_VISIBLE,
    LOOPBACK_ONLY,
    NORMAL_PRIORITY,
    QUIET,
    end_processes_of,
    private_head,
)
from orchestrator.cluster.signals import stop_on_signals
from orchestrator.errors import UsageError
from orchestrator.records.config import Config
from orchestrator.text import one_line
from orchestrator.worker.fork_servers import SERVERS_OF_THIS_DRIVER
from orchestrator.worker.gpus import visible_gpus

OBJECT_STORE_BYTES = 2**29  # Ray's default is 30% of the memory, and only results pass through it
START_ATTEMPTS = 2
PACKAGE = Path(__file__).resolve().parent.parent


@contextmanager
def open_pool(config: Config) -> Iterator[Pool]:
    settings = config.ray
    stop_on_signals()
    with ExitStack() as stack:
        if settings.embedded:
            for_ray = stack.enter_context(private_head())
            options: dict[str, Any] = {
                "address": "local",
                "num_gpus": len(visible_gpus()) if settings.gpus is None else settings.gpus,
                "include_dashboard": False,
                "object_store_memory": OBJECT_STORE_BYTES,
                "_temp_dir": for_ray["HOME"],
            }
        elif "://" in str(settings.address):
            raise UsageError(
                "ray.address must be the head's HOST:PORT, as Ray Client cannot stream results; "
                "from outside the cluster, submit the command as a Ray job"
            )
        else:
            on_loopback = str(settings.address).startswith(("127.", "localhost"))
            for_ray = QUIET | (LOOPBACK_ONLY if on_loopback else {})
            # With the package sent along, no node can measure by another release's rules.
            runtime_env = {"env_vars": NORMAL_PRIORITY | GPUS_VISIBLE, "py_modules": [str(PACKAGE)]}
            options = {"address": settings.address, "runtime_env": runtime_env}
        users = {name: os.environ.get(name) for name in (*for_ray, "OMP_NUM_THREADS")}
        os.environ.update(for_ray)
        stack.callback(restore_environment, users)
        import ray  # only now: it reads those variables when it is imported

        stack.callback(ray.shutdown)
        try:
            _connect(ray, options, for_ray["HOME"] if settings.embedded else None)
        finally:
            if settings.embedded:
                restore_environment({"HOME": users["HOME"]})
        stop_on_signals()  # Ray has put in a handler of its own
        # Ray gives actors a thread limit, and embedded ones our private HOME. Engines must get neither.
        restored = users if settings.embedded else {"OMP_NUM_THREADS": users["OMP_NUM_THREADS"]}
        pool = Pool(ray, Context(config, str(Path.cwd()), restored, SERVERS_OF_THIS_DRIVER))
        stack.callback(pool.close)
        yield pool


def _connect(ray: Any, options: dict[str, Any], private_home: str | None) -> None:
    """On a loaded machine, Ray gives up on its own head. So that gets another try."""
    for _ in range(START_ATTEMPTS if private_home else 1):
        try:
            ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
            return
        except Exception as error:  # its timeout is a bare Exception
            problem = one_line(error, 300)
            ray.shutdown()
            if private_home:
                end_processes_of(private_home)
    if private_home:
        raise UsageError(
            f"Ray did not start in {START_ATTEMPTS} tries; the machine may be overloaded ({problem})"
        )
    raise UsageError(f"cannot reach Ray at {options['address']}: {problem}")
