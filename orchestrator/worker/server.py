"""Brings a launch's server up, ready to generate, and takes it down again."""

import os
import random
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.engines import engine_for
from orchestrator.engines.base import Site
from orchestrator.engines.command import fill
from orchestrator.engines.containers import is_contained
from orchestrator.load.target import Target
from orchestrator.records.config import Config
from orchestrator.records.failure import Cause, LaunchError
from orchestrator.records.plan import PROFILE_REPEAT, Launch, Setup
from orchestrator.worker.cache import built_once
from orchestrator.worker.claims import take
from orchestrator.worker.fork_servers import address_of
from orchestrator.worker.gpus import visible_gpus
from orchestrator.worker.launcher import STOP_GRACE_S, behind_launcher, model_mounts, plugin_mounts
from orchestrator.worker.process import GuardedProcess
from orchestrator.worker.provenance import describe_environment
from orchestrator.worker.running_code import RunningCode, running_code
from orchestrator.worker.runtime import engine_runtime, ensure_engine, working_folder
from orchestrator.worker.weights import ensure_model

PORTS = range(20_000, 32_000)  # below the ephemeral range, which outgoing connections draw from


@dataclass
class Server:
    target: Target
    served_model: str | None  # None until the server has told us
    process: GuardedProcess | None = None
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)  # as it is recorded
    packages: dict[str, str] = field(default_factory=dict)
    code: RunningCode = field(default_factory=RunningCode)
    model_path: str = ""
    trace_dir: str | None = None
    port: int | None = None
    is_first_start: Callable[[], bool] = lambda: False  # ask once, when it is ready
    started_s: float = field(default_factory=time.monotonic)

    def log(self, from_byte: int = 0) -> str:
        return self.process.log(from_byte) if self.process else ""

    def lost_its_port(self) -> bool:
        """Ask once the engine is gone: whoever holds the port then is someone else."""
        return self.port is not None and not _is_free(self.port)

    def check_alive(self, wait_s: float = 0, log_from_byte: int = 0) -> None:
        if self.process and self.process.wait(wait_s) is not None:
            raise LaunchError(f"the engine {self.process.how_it_ended(log_from_byte)}", Cause.ENGINE_EXITED)


def prepare(setup: Setup, config: Config) -> tuple[str, str]:
    """The engine's Python and its model's folder, fetched if need be."""
    if not engine_for(setup.backend.kind).installable:
        return "", setup.model.path
    return ensure_engine(setup, config.cache_path), ensure_model(setup, config.cache_path)


def _is_first_start(setup: Setup, compiled: Path) -> bool:
    """On this node. Such a start fills compile caches, and so says little about later ones."""
    first: list[Path] = []
    recipe = [setup.backend, setup.model.config, setup.compression_args, setup.gpus]
    built_once(compiled / "started", setup.model.name, recipe, first.append)
    return bool(first)


@contextmanager
def serve(launch: Launch, config: Config, cwd: str, fork_servers: str | None = None) -> Iterator[Server]:
    """With the name of the sweep's `fork_servers`, the engine is forked, or else ForkRefused is raised."""
    setup, backend = launch.setup, launch.setup.backend
    engine = engine_for(backend.kind)
    if backend.url:
        yield Server(Target(backend.url, _api_key(setup, dict(os.environ))), backend.served_model)
        return
    python, model_path = prepare(setup, config)
    with ExitStack() as stack:
        port = stack.enter_context(_reserved_port())
        # A container's root may leave files there.
        scratch_dir = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        runtime = stack.enter_context(engine_runtime(setup, python, config.cache_path))
        packages, compiled = runtime.packages, runtime.compiled
        code = running_code(backend, python, runtime.variables) if python else RunningCode()
        code.refuse_edits()
        env = runtime.variables | engine.launch_environment(setup, scratch_dir)
        trace_dir = scratch_dir if launch.repeat == PROFILE_REPEAT else None
        env |= engine.profiler_environment(trace_dir) if trace_dir else {}
        # Two servers can share a port without an error; only ours answers to this name.
        name = f"model-{uuid.uuid4().hex[:12]}"
        cards = visible_gpus().cards() if setup.gpus else []
        site = Site(
            python=python,
            packages=packages,
            model_path=model_path,
            port=port,
            served_model=name,
            version=backend.version or "",
            trace_dir=trace_dir,
            capability=cards[0].capability if cards else None,
        )
        env |= {variable: fill(env[variable], site) for variable in backend.env}
        command = engine.command(launch, site)
        address = None
        if fork_servers:
            address = address_of(fork_servers, setup)
            env |= engine.import_environment(setup, python, env)
        grace_s = engine.stop_grace_s
        if backend.launcher:
            mounts = model_mounts(model_path) | plugin_mounts(config.cache_path)
            mounts |= {scratch_dir: "rw", str(compiled): "rw"}
            command = stack.enter_context(
                behind_launcher(backend, command, env, site, mounts, bool(setup.gpus))
            )
            grace_s = STOP_GRACE_S
        outer_env = dict(os.environ) if is_contained(backend) else env
        process = GuardedProcess(
            command, outer_env, working_folder(cwd), grace_s, engine.fatal_pattern, fork_server=address
        )
        yield Server(
            target=Target(f"http://127.0.0.1:{port}", _api_key(setup, env)),
            served_model=name if engine.installable else backend.served_model,
            process=stack.enter_context(process),
            command=command,
            environment=describe_environment(env, setup),
            packages=packages,
            code=code,
            model_path=model_path,
            trace_dir=trace_dir,
            port=port,
            is_first_start=lambda: bool(compiled and _is_first_start(setup, compiled)),
        )


def _api_key(setup: Setup, env: dict[str, str]) -> str | None:
    backend = setup.backend
    if backend.api_key_env and not env.get(backend.api_key_env):
        raise LaunchError(
            f"the variable {backend.api_key_env}, named by api_key_env, is not set on this node"
        )
    variable = backend.api_key_env or ("" if backend.url else "VLLM_API_KEY")
    given = backend.args.get("api_key") or env.get(variable, "")
    key = str(given[0] if isinstance(given, list) else given).strip()
    if not (key.isascii() and key.isprintable()):
        raise LaunchError("the API key has characters that a header cannot carry")
    return key or None


@contextmanager
def _reserved_port() -> Iterator[int]:
    """An engine binds its port late, so a named socket keeps other workers off it meanwhile."""
    with socket.socket(socket.AF_UNIX) as claim:
        for port in random.sample(PORTS, 200):
            if _is_free(port) and take(claim, f"port-{port}"):
                break
        else:
            raise LaunchError(f"no free port between {PORTS.start} and {PORTS.stop}")
        yield port


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
