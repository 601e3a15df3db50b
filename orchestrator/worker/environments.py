"""Finds or builds the Python environment of an engine."""

import hashlib
import json
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.engines.containers import is_contained
from orchestrator.records.config import Prune
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Setup
from orchestrator.text import one_line
from orchestrator.worker.cache import MARKER, built_once, find_built, in_use, prune
from orchestrator.worker.installer import VENV, install, link_interpreter
from orchestrator.worker.interpreters import ensure_interpreter, version_of

ENVS, COMPILED, BORROWED, SNAPSHOTS = "envs", "compiled", "borrowed", "checkouts"
_SOURCE_SUFFIXES = (".py", ".toml", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".rs")
# The first of two copies on the path is the one that gets imported.
LIST_PACKAGES = (
    "import importlib.metadata as m, json;"
    "print(json.dumps([(d.metadata['Name'], d.version) for d in m.distributions()][::-1]))"
)


def ensure_python(setup: Setup, cache_dir: Path) -> str:
    backend = setup.backend
    if is_contained(backend):
        return str(backend.python)
    if backend.python:
        found = shutil.which(backend.python)
        if not found:
            raise LaunchError(
                f"`python` of the backend is not a program on {platform.node()}: {backend.python}"
            )
        return found
    if not backend.version:
        return sys.executable
    packages, excludes = _requirements(setup)
    marked = find_built(cache_dir / ENVS, _label(setup), _recipe(setup))
    if marked and not cached_environment(setup, cache_dir):  # a copy that was cut short
        (marked / MARKER).unlink(missing_ok=True)
    folder = built_once(
        cache_dir / ENVS,
        _label(setup),
        _recipe(setup),
        lambda folder: install(backend, packages, excludes, folder, cache_dir),
    )
    python, version = folder / VENV / "bin/python", built_for(folder)
    if version_of(python) != version:  # the folder comes from another path, or another machine
        with FileLock(f"{folder}.lock"):
            link_interpreter(folder, ensure_interpreter([version], cache_dir))
    return str(python)


def with_lenders(setup: Setup) -> list[Setup]:
    """A setup for each environment that this one needs, its own first."""
    lender = setup.backend.lender
    if not lender:
        return [setup]
    return [setup, *with_lenders(replace(setup, backend=lender, backend_name=lender.kind))]


def ours_to_install(setups: Iterable[Setup]) -> list[Setup]:
    """A setup for each environment that these need us to build."""
    return [one for setup in setups for one in with_lenders(setup) if one.backend.is_ours_to_install]


def cached_environment(setup: Setup, cache_dir: Path) -> Path | None:
    """The folder of the backend's version, if that is installed."""
    folder = find_built(cache_dir / ENVS, _label(setup), _recipe(setup))
    return folder if folder and any(folder.glob(f"{VENV}/lib/python3.*")) else None


def built_for(folder: Path) -> str:
    """The version of Python that an environment's packages need."""
    return next(folder.glob(f"{VENV}/lib/python3.*")).name.removeprefix("python")


def _requirements(setup: Setup) -> tuple[list[str], list[str]]:
    """What to install, and what to leave out."""
    engine = engine_for(setup.backend.kind)
    return engine.packages(setup.backend), sorted(engine.excludes(setup))


def _recipe(setup: Setup) -> list[object]:
    """Holds nothing of where the folder or our own Python is, so that it can be moved."""
    backend = setup.backend
    packages, excludes = _requirements(setup)
    # A package on disk may change under the same name.
    wheels: list[object] = [Path(name).stat().st_mtime_ns for name in packages if Path(name).is_file()]
    wheels += [_digest(Path(name)) for name in packages if Path(name).is_absolute() and Path(name).is_dir()]
    settings = [backend.overrides, backend.build_env, backend.python_versions, backend.packages_as_of]
    return [packages, wheels, excludes, *settings, platform.machine()]


def _digest(source: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(source.rglob("*")):
        is_generated = any(part.startswith(".") or part == "build" for part in file.relative_to(source).parts)
        if file.suffix in _SOURCE_SUFFIXES and not is_generated:
            digest.update(file.name.encode() + file.read_bytes())
    return digest.hexdigest()


@contextmanager
def engine_caches(setup: Setup, python: str, packages: dict[str, str], cache_dir: Path) -> Iterator[Path]:
    """The folder for what this engine compiles. Neither it nor the environment is pruned meanwhile."""
    recipe: list[object] = [python, packages]
    if setup.backend.revision:  # a checkout may edit a kernel that is compiled on first use
        recipe.append(setup.backend.revision)
    if is_contained(setup.backend):  # two images may list the same packages
        recipe.append(setup.backend.launcher)
    compiled = built_once(cache_dir / COMPILED, _label(setup), recipe, lambda _: None)
    built = [folder for folder in Path(python).parents if folder.parent == cache_dir / ENVS]
    with ExitStack() as stack:
        for folder in (compiled, *built):
            stack.enter_context(in_use(folder))
        yield compiled


def prune_engines(settings: Prune, cache_dir: Path) -> None:
    if settings.after_days:
        for parent in (ENVS, COMPILED, BORROWED, SNAPSHOTS):
            prune(cache_dir / parent, settings.after_days * 86_400, settings.keep)


def _label(setup: Setup) -> str:
    backend = setup.backend
    return f"{backend.kind}-{Path((backend.version or 'own').partition('?')[0]).name}"


def installed_packages(python: str, env: dict[str, str]) -> dict[str, str]:
    listing = subprocess.run(
        [python, "-c", LIST_PACKAGES], env=env, capture_output=True, text=True, check=False
    )
    if listing.returncode or not listing.stdout:
        raise LaunchError(f"{python} does not work as a Python: {one_line(listing.stderr)}")
    return parse_packages(listing.stdout.splitlines()[-1])


def parse_packages(listing: str) -> dict[str, str]:
    found = json.loads(listing)
    return dict(sorted({name.lower().replace("_", "-"): version for name, version in found if name}.items()))
