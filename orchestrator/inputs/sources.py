"""What `name@version` installs: a release, a wheel, or a commit, which a git ref may name."""

import re
from pathlib import Path

from msgspec.structs import replace

from orchestrator.engines.builds import COMMIT, is_git_ref
from orchestrator.errors import UsageError
from orchestrator.inputs.revisions import remote_commit
from orchestrator.records.config import BackendConfig

RELEASE = re.compile(r"v?(\d[\w.+!-]*)")


def with_source(backend: BackendConfig, label: str) -> BackendConfig:
    """The first of `packages` is the engine itself."""
    version = str(backend.default_version or "") if backend.version is None else backend.version
    if version.partition("?")[0].endswith(".whl"):
        if "://" not in version:
            version = str(Path(version).expanduser().absolute())
            if not Path(version).is_file():
                raise UsageError(f"backend '{label}': there is no wheel at {version}")
        return replace(backend, version=version, packages=("{version}", *backend.packages[1:]))
    if is_git_ref(version) and backend.repository:
        commit = remote_commit(backend.repository, version, label)
        if not commit:
            return replace(backend, version=version)
        version = commit
    if COMMIT.fullmatch(version) and backend.repository:
        url, hash_sign, folder = backend.repository.partition("#")
        source = f"{distribution_of(backend)} @ git+{url}@{{version}}{hash_sign}{folder}"
        return replace(backend, version=version, packages=(source, *backend.packages[1:]))
    release = RELEASE.fullmatch(version)
    if not release or is_git_ref(version):
        example = f"{label.partition('@')[0]}@{backend.default_version}"
        raise UsageError(
            f"backend '{label}': expected a release, as in {example}, or a commit's hash, a branch, "
            "pr/NUMBER, a ./checkout or a .whl"
        )
    return replace(backend, version=release[1], build_env={})


def names_a_checkout(version: str) -> bool:
    return version.startswith((".", "/", "~")) and not version.endswith(".whl")


def installed_commit(backend: BackendConfig) -> str | None:
    is_commit = backend.is_ours_to_install and backend.repository and COMMIT.fullmatch(backend.version or "")
    return backend.version if is_commit else None


def distribution_of(backend: BackendConfig) -> str:
    return re.split(r"[=<> @]", backend.packages[0])[0] if backend.packages else backend.kind
