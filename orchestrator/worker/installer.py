"""Installs an engine with the packages of its own time, so that a version means the same next year."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

from uv import find_uv_bin

from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.failure import LaunchError
from orchestrator.text import one_line
from orchestrator.worker.interpreters import ensure_interpreter
from orchestrator.worker.process import GuardedProcess
from orchestrator.worker.releases import UV_UNSATISFIABLE, find_release, python_candidates, resolver_options

CANNOT_INSTALL = "cannot install the engine"
VENV, _PACKAGES_DAY = "venv", "packages-as-of.txt"
# A release may be out before a package that it needs, and an override may need later ones.
DAYS_AFTER_RELEASE = (1, 8, 64, 512)
_PINNED_NAME = re.compile(r"([\w.-]+)\s*(?:\[.*])?\s*==")


def install(
    backend: BackendConfig, packages: list[str], excludes: Sequence[str], folder: Path, cache_dir: Path
) -> None:
    try:
        release = find_release(backend, CANNOT_INSTALL)
    except UsageError as error:
        raise LaunchError(f"{error}; {install_advice(backend)}") from None
    candidates = python_candidates(backend)
    link_interpreter(
        folder, ensure_interpreter(candidates[candidates.index(release.python_version) :], cache_dir)
    )

    command = ["pip", "install", "--python", VENV, *resolver_options(backend, excludes, folder)]
    for cutoff in _cutoffs(backend, release.published):
        dated = [*command, *_date_options(cutoff, [*packages, *backend.overrides])]
        code, log = _uv(folder, backend.build_env, *dated, "--dry-run", "--", *packages)
        if code != UV_UNSATISFIABLE:
            break
    _require(code, log)
    (folder / _PACKAGES_DAY).write_text(str(min(cutoff or datetime.now(UTC), datetime.now(UTC)).date()))
    dated.append("--compile-bytecode")
    _require(*_uv(folder, backend.build_env, *dated, "--", *packages))
    # Triton imports setuptools without declaring it, and before Python 3.12 no engine did either.
    if any(folder.glob(f"{VENV}/lib/*/site-packages/triton")):
        _require(*_uv(folder, {}, *dated, "setuptools"))


def packages_day(folder: Path) -> str:
    """The last day from which an environment took packages."""
    file = folder / _PACKAGES_DAY
    return file.read_text() if file.exists() else "an unknown day"


def install_advice(backend: BackendConfig) -> str:
    if " @ http" in backend.packages[0]:
        return "if that address is out of reach, name another build in the backend's `packages`"
    return "check the version; for a node without a network, run `prepare` on one that has it"


def link_interpreter(folder: Path, interpreter: str) -> None:
    """Makes the environment, or points one that was moved at another interpreter."""
    options = ["--no-project", "--relocatable", "--allow-existing", "--python", interpreter]
    _require(*_uv(folder, {}, "venv", *options, VENV))


def _cutoffs(backend: BackendConfig, published: datetime | None) -> Iterator[datetime | None]:
    """The first at which the packages resolve is taken. None allows the newest."""
    if backend.packages_as_of:
        yield datetime.combine(backend.packages_as_of, time.max, UTC)
        return
    if published:
        yield from (published + timedelta(days) for days in DAYS_AFTER_RELEASE)
    yield None


def _date_options(cutoff: datetime | None, requirements: list[str]) -> list[str]:
    """A package that is pinned by name may be of any date."""
    if cutoff is None:
        return []
    options = [f"--exclude-newer={cutoff.isoformat()}"]
    for pinned in filter(None, map(_PINNED_NAME.match, requirements)):
        options.append(f"--exclude-newer-package={pinned[1]}=false")
    return options


def _uv(folder: Path, env: dict[str, str], *arguments: str) -> tuple[int | None, str]:
    command = [find_uv_bin(), "--quiet", *arguments]
    with GuardedProcess(command, {**os.environ, **env}, str(folder), grace_s=0) as uv:
        return uv.wait(None), uv.log()


def _require(code: int | None, log: str) -> None:
    if code:
        raise LaunchError(f"{CANNOT_INSTALL}: {one_line(log)}")
