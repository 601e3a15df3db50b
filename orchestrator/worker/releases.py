"""Asks the package index, or git, about an engine's versions. It installs nothing."""

import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct
from uv import find_uv_bin

from orchestrator.engines.builds import COMMIT
from orchestrator.errors import UsageError
from orchestrator.inputs.sources import RELEASE, distribution_of
from orchestrator.records.config import BackendConfig
from orchestrator.text import one_line

_NO_LIST = "cannot list the versions between the two; give --versions"
OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
UV_UNSATISFIABLE = 1  # its exit code when no versions fit. A network that fails gives 2


class _Unsatisfiable(UsageError):
    pass


class Found(Struct, frozen=True):
    python_version: str
    published: datetime | None  # None if its source gives no date


def versions_between(backend: BackendConfig, good: str, bad: str, scratch_dir: str) -> list[str]:
    """Oldest first, without the two ends."""
    if COMMIT.fullmatch(good) and COMMIT.fullmatch(bad) and backend.repository:
        url = _clone_history(backend.repository, scratch_dir, _NO_LIST)
        commits = _output(
            ["git", "-C", scratch_dir, "rev-list", "--first-parent", "--reverse", f"{good}..{bad}"], _NO_LIST
        )
        if not commits:
            raise UsageError(f"{bad} does not come after {good} in {url}")
        return commits.split()[:-1]
    if not backend.packages:
        raise UsageError("this backend has no releases to look up; list its versions with --versions")
    # uv knows the user's package indexes, but can only name the newest match. So walk down from the top.
    releases = [bad]
    while releases[-1] != good:
        releases.append(newest_release(backend, _NO_LIST, f">={good},<={releases[-1]},!={releases[-1]}"))
    return releases[-2:0:-1]


def newest_release(backend: BackendConfig, failure: str, limits: str = "") -> str:
    """`failure` begins the message if there is none."""
    return _resolve(backend, failure, [distribution_of(backend) + limits], "--no-deps")


def newest_installable(
    backend: BackendConfig, excludes: Sequence[str], failure: str, limits: str = ""
) -> str:
    """A release may be out before its dependencies are, or need another Python."""
    wanted = [re.sub(r"==\{version}", limits, package) for package in backend.packages]
    with tempfile.TemporaryDirectory() as folder:
        return _resolve(backend, failure, wanted, *resolver_options(backend, excludes, Path(folder)))


def find_release(backend: BackendConfig, failure: str) -> Found:
    """Asks the package index about the backend's version, without installing it."""
    version = backend.version or ""
    pythons = python_candidates(backend)
    if COMMIT.fullmatch(version) and backend.repository:
        return Found(pythons[0], _commit_time(backend.repository, version, failure))
    requirement = backend.packages[0].replace("{version}", version)
    python, files = _files_for_a_python(requirement, pythons, failure)
    if " @ " in requirement and RELEASE.fullmatch(version):  # another build of a release, which has no date
        with suppress(UsageError):
            _, files = _files_for_a_python(f"{distribution_of(backend)}=={version}", [python], failure)
    return Found(python, min((file["upload-time"] for file in files if "upload-time" in file), default=None))


def python_candidates(backend: BackendConfig) -> list[str]:
    """Our own first, if the engine takes it: it is sure to be there."""
    return sorted(backend.python_versions or [OWN_PYTHON], key=lambda version: version != OWN_PYTHON)


def _files_for_a_python(
    requirement: str, pythons: list[str], failure: str
) -> tuple[str, list[dict[str, Any]]]:
    """The first Python that has a wheel, with its wheels. Or else the first that can build the source."""
    sources, refusals = [], []
    for python in pythons:
        command = [*_uv_compile(python), "--no-deps", "--format", "pylock.toml", "-"]
        try:
            packages = tomllib.loads(_output(command, failure, requirement)).get("packages", [{}])
        except _Unsatisfiable as refusal:
            refusals.append(refusal)
            continue
        if "sdist" not in packages[0] or packages[0].get("wheels"):
            return python, packages[0].get("wheels", [])
        sources.append((python, [packages[0]["sdist"]]))
    if not sources:
        raise refusals[0]
    return sources[0]


def _commit_time(repository: str, commit: str, failure: str) -> datetime:
    with tempfile.TemporaryDirectory() as folder:
        _clone_history(repository, folder, failure)
        # A commit of a pull request is on no branch, and is fetched now.
        seconds = _output(["git", "-C", folder, "log", "-1", "--format=%ct", commit], failure)
    return datetime.fromtimestamp(int(seconds), UTC)


def _clone_history(repository: str, folder: str, failure: str) -> str:
    """Commits without their files. Returns the address."""
    url = repository.partition("#")[0]
    _output(["git", "clone", "--quiet", "--bare", "--filter=tree:0", "--", url, folder], failure)
    return url


def resolver_options(backend: BackendConfig, excludes: Sequence[str], folder: Path) -> list[str]:
    options = []
    for name, lines in (("excludes", excludes), ("overrides", backend.overrides)):
        (folder / f"{name}.txt").write_text("\n".join(lines))
        options += [f"--{name}", str(folder / f"{name}.txt")]
    return options


def _resolve(backend: BackendConfig, failure: str, wanted: list[str], *options: str) -> str:
    # --upgrade: not from uv's cache of the index
    command = [*_uv_compile(python_candidates(backend)[0]), "--no-annotate", *options, "--upgrade", "-"]
    pins = dict(
        line.partition("==")[::2] for line in _output(command, failure, "\n".join(wanted)).splitlines()
    )
    name = re.sub(r"[-_.]+", "-", distribution_of(backend).partition("[")[0]).lower()  # as uv prints it
    if not pins.get(name):
        raise UsageError(f"{failure} (the first of its packages is not a release)")
    return pins[name]


def _uv_compile(python_version: str) -> list[str]:
    python = ["--python", sys.executable, "--python-version", python_version]
    return [find_uv_bin(), "pip", "compile", "--quiet", "--no-header", *python]


def _output(command: list[str], failure: str, given: str = "") -> str:
    try:
        done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise UsageError(f"{failure} (install {command[0]})") from None
    if done.returncode:
        kind = _Unsatisfiable if done.returncode == UV_UNSATISFIABLE else UsageError
        raise kind(f"{failure} ({one_line(done.stderr, 300)})")
    return done.stdout
