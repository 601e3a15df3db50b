"""Finds or builds the Python environment of an engine."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from uv import find_uv_bin

from orchestrator.config.schema import Prune
from orchestrator.engines import engine_for
from orchestrator.errors import LaunchError, one_line
from orchestrator.plan.records import Setup
from orchestrator.plan.sources import resolver_options
from orchestrator.worker.cache import built_once, in_use, prune
from orchestrator.worker.process import GuardedProcess

ENVS, COMPILED = "envs", "compiled"
# The first of two copies on the path is the one that gets imported.
_LIST_PACKAGES = (
    "import importlib.metadata as m, json;"
    "print(json.dumps([(d.metadata['Name'], d.version) for d in m.distributions()][::-1]))"
)


def ensure_python(setup: Setup, cache_dir: Path) -> str:
    backend = setup.backend
    if backend.python:
        if not (found := shutil.which(backend.python)):
            raise LaunchError(
                f"`python` of the backend is not a program on {platform.node()}: {backend.python}"
            )
        return found
    if not backend.version:
        return sys.executable
    packages = [package.replace("{version}", backend.version) for package in backend.packages]
    excludes = sorted(engine_for(backend.kind).excludes(setup))

    def build(folder: Path) -> None:
        _uv(folder, {}, "venv", "--no-project", "--python", sys.executable, "venv")
        options = ["--python", "venv", "--compile-bytecode", *resolver_options(backend, excludes, folder)]
        _uv(folder, backend.build_env, "pip", "install", *options, "--", *packages)

    # A wheel on disk may be built again under the same name.
    wheels = [Path(package).stat().st_mtime_ns for package in packages if Path(package).is_file()]
    recipe = [
        packages,
        wheels,
        excludes,
        backend.overrides,
        backend.build_env,
        sys.version,
        sys.base_prefix,
        platform.machine(),
    ]
    return str(built_once(cache_dir / ENVS, _label(setup), recipe, build) / "venv/bin/python")


@contextmanager
def engine_caches(setup: Setup, python: str, packages: dict[str, str], cache_dir: Path) -> Iterator[Path]:
    """The folder for what this engine compiles. Neither it nor the environment is pruned meanwhile."""
    compiled = built_once(cache_dir / COMPILED, _label(setup), [python, packages], lambda _: None)
    built = [folder for folder in Path(python).parents if folder.parent == cache_dir / ENVS]
    with ExitStack() as stack:
        for folder in (compiled, *built):
            stack.enter_context(in_use(folder))
        yield compiled


def prune_engines(settings: Prune, cache_dir: Path) -> None:
    if settings.after_days:
        for parent in (ENVS, COMPILED):
            prune(cache_dir / parent, settings.after_days * 86_400, settings.keep)


def _label(setup: Setup) -> str:
    backend = setup.backend
    return f"{backend.kind}-{Path((backend.version or 'own').partition('?')[0]).name}"


def installed_packages(python: str, env: dict[str, str]) -> dict[str, str]:
    listing = subprocess.run(
        [python, "-c", _LIST_PACKAGES], env=env, capture_output=True, text=True, check=False
    )
    if listing.returncode or not listing.stdout:
        raise LaunchError(f"{python} does not work as a Python: {one_line(listing.stderr)}")
    found = json.loads(listing.stdout.splitlines()[-1])
    return dict(sorted({name.lower().replace("_", "-"): version for name, version in found if name}.items()))


def _uv(folder: Path, env: dict[str, str], *arguments: str) -> None:
    with GuardedProcess(
        [find_uv_bin(), "--quiet", *arguments], {**os.environ, **env}, str(folder), grace_s=0
    ) as uv:
        if uv.wait(None):
            raise LaunchError(f"cannot install the engine: {one_line(uv.log())}")
