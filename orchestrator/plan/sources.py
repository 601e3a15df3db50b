"""What `name@version` installs: a release, a wheel or a commit. Also lists the versions between two."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from uv import find_uv_bin

from orchestrator.config.schema import BackendConfig
from orchestrator.errors import UsageError, one_line

_RELEASE = re.compile(r"v?(\d[\w.+!-]*)")
_COMMIT = re.compile(r"[0-9a-f]{7,40}")
_NO_LIST = "cannot list the versions between the two; give --versions"


def with_source(backend: BackendConfig, label: str) -> BackendConfig:
    """The first of `packages` is the engine itself."""
    version = (backend.default_version if backend.version is None else backend.version) or ""
    if version.partition("?")[0].endswith(".whl"):
        if "://" not in version and not Path(version := str(Path(version).expanduser().absolute())).is_file():
            raise UsageError(f"backend '{label}': there is no wheel at {version}")
        return replace(backend, version=version, packages=("{version}", *backend.packages[1:]))
    if _COMMIT.fullmatch(version) and backend.repository:
        url, hash_sign, folder = backend.repository.partition("#")
        source = f"{_distribution(backend)} @ git+{url}@{{version}}{hash_sign}{folder}"
        return replace(backend, version=version, packages=(source, *backend.packages[1:]))
    if not (release := _RELEASE.fullmatch(version)):
        example = f"{label.partition('@')[0]}@{backend.default_version}"
        raise UsageError(
            f"backend '{label}': expected a release, as in {example}, or a commit's hash or a .whl"
        )
    return replace(backend, version=release[1], build_env={})


def versions_between(backend: BackendConfig, good: str, bad: str, scratch_dir: str) -> list[str]:
    """Oldest first, without the two ends."""
    if _COMMIT.fullmatch(good) and _COMMIT.fullmatch(bad) and backend.repository:
        url = backend.repository.partition("#")[0]
        _output(["git", "clone", "--quiet", "--bare", "--filter=tree:0", "--", url, scratch_dir], _NO_LIST)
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
    return _resolve(backend, failure, [_distribution(backend) + limits], "--no-deps")


def newest_installable(backend: BackendConfig, excludes: Sequence[str], failure: str) -> str:
    """A release may be out before its dependencies are, or need another Python."""
    wanted = [re.sub(r"==\{version}", "", package) for package in backend.packages]
    with tempfile.TemporaryDirectory() as folder:
        return _resolve(backend, failure, wanted, *resolver_options(backend, excludes, Path(folder)))


def resolver_options(backend: BackendConfig, excludes: Sequence[str], folder: Path) -> list[str]:
    options = []
    for name, lines in (("excludes", excludes), ("overrides", backend.overrides)):
        (folder / f"{name}.txt").write_text("\n".join(lines))
        options += [f"--{name}", str(folder / f"{name}.txt")]
    return options


def _resolve(backend: BackendConfig, failure: str, wanted: list[str], *options: str) -> str:
    command = [find_uv_bin(), "pip", "compile", "--quiet", "--no-header", "--no-annotate", *options]
    command += ["--python", sys.executable, "--upgrade", "-"]  # --upgrade: not from uv's cache of the index
    pins = dict(
        line.partition("==")[::2] for line in _output(command, failure, "\n".join(wanted)).splitlines()
    )
    name = re.sub(r"[-_.]+", "-", _distribution(backend).partition("[")[0]).lower()  # as uv prints it
    if not pins.get(name):
        raise UsageError(f"{failure} (the first of its packages is not a release)")
    return pins[name]


def _distribution(backend: BackendConfig) -> str:
    return re.split(r"[=<> @]", backend.packages[0])[0] if backend.packages else backend.kind


def _output(command: list[str], failure: str, given: str = "") -> str:
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UsageError(f"{failure} ({one_line(done.stderr, 300)})")
    return done.stdout
