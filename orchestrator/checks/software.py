"""Whether a node has what an engine needs to be installed."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from msgspec.structs import replace

from orchestrator.checks.records import Check
from orchestrator.engines import engine_for
from orchestrator.engines.builds import Build, build_of, dotted, release_of
from orchestrator.errors import UsageError
from orchestrator.records.config import BackendConfig
from orchestrator.records.plan import Setup
from orchestrator.worker.environments import built_for, cached_environment, installed_packages
from orchestrator.worker.installer import VENV, install_advice, packages_day
from orchestrator.worker.interpreters import find_interpreter, version_of
from orchestrator.worker.releases import find_release, python_candidates

_FIND_MODULE = "import importlib.util, sys; print(bool(importlib.util.find_spec(sys.argv[1])))"


def standard_build(backend: BackendConfig) -> Build | None:
    """Of a release from the package index. Other builds may be for any CUDA."""
    if not (backend.is_ours_to_install and backend.is_standard_build):
        return None
    return build_of(engine_for(backend.kind).builds, backend.version or "")


def installed_build(backend: BackendConfig, python: str) -> Build | None:
    """Of an environment that is there already. Its PyTorch tells which CUDA it is for."""
    packages = installed_packages(python, _with_its_path(backend))
    known = build_of(engine_for(backend.kind).builds, packages.get(backend.kind, ""))
    in_torch = re.search(r"\+cu(\d+)\d$", packages.get("torch", ""))
    runtime = packages.get("nvidia-cuda-runtime-cu12") or packages.get("nvidia-cuda-runtime") or ""
    cuda = (int(in_torch[1]),) if in_torch else release_of(runtime)
    if not (known and cuda):
        return None
    return replace(known, cuda_major=cuda[0], glibc=(), runs_on_blackwell=True)


def _with_its_path(backend: BackendConfig) -> dict[str, str]:
    path = {"PYTHONPATH": str(backend.env["PYTHONPATH"])} if "PYTHONPATH" in backend.env else {}
    return os.environ | path


def _has_engine(backend: BackendConfig, python: str) -> bool:
    """Without importing it."""
    module = engine_for(backend.kind).module or "sys"
    command = [python, "-c", _FIND_MODULE, module]
    try:
        found = subprocess.run(command, env=_with_its_path(backend), capture_output=True, check=False)
    except OSError:
        return False
    return found.stdout.splitlines()[-1:] == [b"True"]


def glibc_check(engine_name: str, build: Build) -> Check | None:
    here = release_of(platform.libc_ver()[1])
    if not (here and build.glibc):
        return None
    found = f"{engine_name} needs glibc {dotted(build.glibc)}, and this system has {dotted(here)}"
    if here >= build.glibc:
        return Check("glibc", found)
    return Check("glibc", found, "run in a container of a newer Linux, or use an older release")


def launcher_check(backend: BackendConfig, engine_name: str) -> Check | None:
    if not backend.launcher:
        return None
    program = str(backend.launcher[0])
    found = shutil.which(program)
    if found:
        return Check("engine", f"{engine_name} runs behind {found}")
    missing = f"the launcher of {engine_name} is not a program: {program}"
    return Check("engine", missing, "install it on this node, or give its whole path")


def interpreter_check(setup: Setup, engine_name: str, cache_dir: Path) -> tuple[Check, str | None]:
    """Also returns the interpreter, if it is on this node."""
    backend = setup.backend
    if backend.python:
        found = shutil.which(backend.python)
        if found and _has_engine(backend, found):
            return Check("python", f"{engine_name} runs on {found}"), found
        what = "is no Python with that engine" if found else "is not a program"
        missing = f"`python` of {engine_name} {what}: {backend.python}"
        return Check("python", missing, "correct the path, or give a version in its place"), None
    if not backend.version:
        return Check("python", f"{engine_name} is installed beside the orchestrator"), sys.executable
    versions = python_candidates(backend)
    folder = cached_environment(setup, cache_dir)
    if folder:
        versions, own = [built_for(folder)], folder / VENV / "bin/python"
        if version_of(own) == versions[0]:
            return Check("python", f"{engine_name} runs on Python {versions[0]}"), str(own)
    found = find_interpreter(versions, cache_dir)
    if found:
        return Check("python", f"{engine_name} runs on Python {version_of(Path(found))}"), found
    if folder:
        missing = f"{engine_name} was installed for Python {versions[0]}, which is not here"
        return Check("python", missing, f"put one on the PATH, or delete {folder}"), None
    return Check("python", f"{engine_name} needs Python {versions[0]}, which uv will fetch"), None


def engine_check(setup: Setup, engine_name: str, cache_dir: Path) -> Check:
    folder = cached_environment(setup, cache_dir)
    if folder:
        return Check("engine", f"{engine_name} is in cache_dir, with the packages of {packages_day(folder)}")
    try:
        published = find_release(
            setup.backend, f"{engine_name} is not in cache_dir, and cannot be had"
        ).published
    except UsageError as error:
        return Check("engine", str(error), install_advice(setup.backend))
    day = setup.backend.packages_as_of or (published and published.date())
    if not day:
        return Check("engine", f"{engine_name} will get today's packages, as its source gives no date")
    return Check("engine", f"{engine_name} can be had, and gets the packages of {day} if those resolve")
