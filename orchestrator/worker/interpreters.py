"""Finds a Python of the version that an engine needs, whichever runs the orchestrator."""

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from orchestrator.records.failure import LaunchError
from orchestrator.text import one_line
from orchestrator.worker.releases import OWN_PYTHON

PYTHONS = "pythons"


def find_interpreter(versions: list[str], cache_dir: Path) -> str | None:
    """Our own, one that was fetched into `cache_dir`, or one on the PATH."""
    if OWN_PYTHON in versions:
        return sys.executable
    for version in versions:
        # As a range, since uv then passes over a pyenv shim that has no such version behind it.
        following = f"3.{int(version.partition('.')[2]) + 1}"
        found = _uv_python(cache_dir, "find", "--system", "--no-project", f">={version}.0,<{following}.0")
        if not found.returncode:
            return found.stdout.strip()
    return None


def ensure_interpreter(versions: list[str], cache_dir: Path) -> str:
    found = find_interpreter(versions, cache_dir)
    if found:
        return found
    fetching = _uv_python(cache_dir, "install", "--no-bin", versions[0])
    found = find_interpreter(versions, cache_dir)
    if found:
        return found
    raise LaunchError(
        f"cannot install the engine: it needs Python {' or '.join(versions)}, and uv cannot fetch that "
        f"({one_line(fetching.stderr, 200)}); put one on the PATH"
    )


def version_of(python: Path) -> str | None:
    """None if it does not run."""
    command = [str(python), "-I", "-S", "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _uv_python(cache_dir: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    env = os.environ | {"UV_PYTHON_INSTALL_DIR": str(cache_dir / PYTHONS)}
    command = [find_uv_bin(), "python", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)
