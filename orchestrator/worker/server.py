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
from orchestrator.load.target import Target
from orchestrator.records.config import Config
from orchestrator.records.failure import Cause, LaunchError
from orchestrator.records.plan import PROFILE_REPEAT, Launch, Setup
from orchestrator.worker.cache import built_once
from orchestrator.worker.claims import take
from orchestrator.worker.environments import engine_caches, ensure_python, installed_packages
from orchestrator.worker.gpus import visible_gpus
from orchestrator.worker.process import GuardedProcess
from orchestrator.worker.provenance import describe_environment
from orchestrator.worker.weights import ensure_model

PORTS = range(20_000, 32_000)  # below the ephemeral range, which outgoing connections draw from
_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
# By default these are shared between versions, and some lie in /tmp.
_COMPILE_CACHES = (
    "VLLM_CACHE_ROOT",
    "SGLANG_CACHE_DIR",
    "SGLANG_JIT_CACHE_DIR",
    "SGLANG_DG_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "TVM_FFI_CACHE_DIR",
)


@dataclass
class Server:
    target: Target
    served_model: str | None  # None until the server has told us
    process: GuardedProcess | None = None
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)  # as it is recorded
    packages: dict[str, str] = field(default_factory=dict)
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
    return ensure_python(setup, config.cache_path), ensure_model(setup, config.cache_path)


def _is_first_start(setup: Setup, compiled: Path) -> bool:
    """On this node. Such a start fills compile caches, and so says little about later ones."""
    first: list[Path] = []
    recipe = [setup.backend, setup.model.config, setup.compression_args, setup.gpus]
    built_once(compiled / "started", setup.model.name, recipe, first.append)
    return bool(first)


@contextmanager
def serve(launch: Launch, config: Config, cwd: str) -> Iterator[Server]:
    setup, backend = launch.setup, launch.setup.backend
    engine = engine_for(backend.kind)
    if backend.url:
        yield Server(Target(backend.url, _api_key(setup, dict(os.environ))), backend.served_model)
        return
    python, model_path = prepare(setup, config)
    with ExitStack() as stack:
        port = stack.enter_context(_reserved_port())
        scratch_dir = stack.enter_context(tempfile.TemporaryDirectory())
        env = _environment(setup, python, scratch_dir)
        trace_dir = scratch_dir if launch.repeat == PROFILE_REPEAT else None
        env |= engine.profiler_environment(trace_dir) if trace_dir else {}
        packages = installed_packages(python, env) if python else {}
        compiled = python and stack.enter_context(engine_caches(setup, python, packages, config.cache_path))
        if compiled:
            env = {variable: str(compiled / variable.lower()) for variable in _COMPILE_CACHES} | env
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
        working_dir = cwd if Path(cwd).is_dir() else None
        process = GuardedProcess(command, env, working_dir, engine.stop_grace_s, engine.fatal_pattern)
        yield Server(
            target=Target(f"http://127.0.0.1:{port}", _api_key(setup, env)),
            served_model=name if engine.installable else backend.served_model,
            process=stack.enter_context(process),
            command=command,
            environment=describe_environment(env, setup),
            packages=packages,
            model_path=model_path,
            trace_dir=trace_dir,
            port=port,
            is_first_start=lambda: bool(compiled and _is_first_start(setup, compiled)),
        )


def _environment(setup: Setup, python: str, scratch_dir: str) -> dict[str, str]:
    env = dict(os.environ) | _PRIVATE | {"PYTHONUNBUFFERED": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if not setup.gpus:
        env["CUDA_VISIBLE_DEVICES"] = ""
    if python:
        # PYTHONSAFEPATH: a checkout in the working folder must not replace the version under test.
        env |= {"PATH": f"{Path(python).parent}{os.pathsep}{env.get('PATH', '')}", "PYTHONSAFEPATH": "1"}
        if not setup.backend.python and setup.backend.version:
            env.pop("PYTHONPATH", None)
    env |= {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in setup.backend.env.items()}
    for name, value in engine_for(setup.backend.kind).environment(setup, scratch_dir).items():
        env[name] = os.pathsep.join(filter(None, [value, env.get(name)])) if name == "PYTHONPATH" else value
    return env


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
