"""What an engine's launches have in common on a node: variables, packages, plugins and compile caches."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.engines import engine_for
from orchestrator.engines.containers import is_contained
from orchestrator.records.plan import Setup
from orchestrator.worker.borrowing import Interpreter, borrowed_folder
from orchestrator.worker.cache import built_once
from orchestrator.worker.environments import engine_caches, ensure_python, installed_packages, with_lenders
from orchestrator.worker.launcher import packages_in_image
from orchestrator.worker.snapshots import snapshot_folder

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


@dataclass(frozen=True)
class Runtime:
    variables: dict[str, str]
    packages: dict[str, str]
    compiled: Path | None


@contextmanager
def engine_runtime(setup: Setup, python: str, cache_dir: Path) -> Iterator[Runtime]:
    """`python` is empty for a backend whose command line is the user's."""
    variables = _variables(setup, python, cache_dir)
    if not python:
        yield Runtime(variables, {}, None)
        return
    if is_contained(setup.backend):
        packages = packages_in_image(setup.backend, variables, cache_dir)
    else:
        packages = installed_packages(python, variables)
    with engine_caches(setup, python, packages, cache_dir) as compiled:
        caches = {variable: str(compiled / variable.lower()) for variable in _COMPILE_CACHES}
        yield Runtime(caches | variables, packages, compiled)


def ensure_engine(setup: Setup, cache_dir: Path) -> str:
    """Its Python, with all that goes on its path in place, or with its image fetched."""
    python = ensure_python(setup, cache_dir)
    variables = _variables(setup, python, cache_dir)
    if is_contained(setup.backend):
        packages_in_image(setup.backend, variables, cache_dir)
    return python


def working_folder(cwd: str) -> str | None:
    """The driver's, where this node has it."""
    return cwd if Path(cwd).is_dir() else None


def _variables(setup: Setup, python: str, cache_dir: Path) -> dict[str, str]:
    engine = engine_for(setup.backend.kind)
    inherited = {} if is_contained(setup.backend) else dict(os.environ)
    env = inherited | _PRIVATE | {"PYTHONUNBUFFERED": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if not setup.gpus:
        env["CUDA_VISIBLE_DEVICES"] = ""
    if python:
        # PYTHONSAFEPATH: a checkout in the working folder must not replace the version under test.
        env["PYTHONSAFEPATH"] = "1"
        if not is_contained(setup.backend):
            env["PATH"] = f"{Path(python).parent}{os.pathsep}{env.get('PATH', '')}"
        if not setup.backend.python and setup.backend.version:
            env.pop("PYTHONPATH", None)
    env |= setup.backend.variables
    env |= engine.environment(setup)
    if setup.backend.checkout:
        _put_first(snapshot_folder(setup.backend, Interpreter(python, env), cache_dir), env)
    if setup.backend.borrowed:
        _put_first(_borrow(setup, Interpreter(python, env), cache_dir), env)
    added_files = engine.added_files(setup)
    if added_files:
        folder = built_once(
            cache_dir / "plugins", setup.backend.kind, added_files, lambda to: _write(added_files, to)
        )
        _put_first(folder, env)
    return env


def _borrow(setup: Setup, borrower: Interpreter, cache_dir: Path) -> Path:
    lending = with_lenders(setup)[1]
    python = ensure_python(lending, cache_dir)
    lender = Interpreter(python, _variables(lending, python, cache_dir))
    return borrowed_folder(setup.backend.borrowed, lender, borrower, cache_dir)


def _put_first(folder: Path, env: dict[str, str]) -> None:
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), env.get("PYTHONPATH")]))


def _write(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
