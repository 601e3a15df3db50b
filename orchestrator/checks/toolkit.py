"""Whether a node has the compilers and libraries that an engine needs when it starts on a GPU."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from orchestrator.checks.records import Check
from orchestrator.engines.builds import OLDEST_DRIVER, Build, dotted, release_of
from orchestrator.worker.gpus import Card

Variables = dict[str, str]  # as the engine will get them
_PRINT_HEADERS = "import sysconfig; print(sysconfig.get_config_var('INCLUDEPY'))"
_LOAD_LIBRARY = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
_CPP20_HEADERS = ("-include", "concepts", "-include", "ranges")


def compiler_check(python: str | None, env: Variables) -> Check:
    """Triton builds a small C extension for each kernel that it launches."""
    path = env.get("PATH")
    compilers = shlex.split(env.get("CC", ""))[:1] or ["gcc", "clang"]
    if not any(shutil.which(compiler, path=path) for compiler in compilers):
        missing = "there is no C compiler, which Triton needs"
        return Check("toolkit", missing, "install gcc and g++ (Debian: build-essential), or set CC")
    headers = python and _output([python, "-c", _PRINT_HEADERS], env)
    if headers and not Path(headers, "Python.h").exists():
        missing = f"there is no Python.h in {headers}, which Triton needs"
        return Check("toolkit", missing, "install Python's headers (Debian: python3-dev)")
    return Check("toolkit", "a C compiler and Python's headers are there")


def cpp20_check(engine_name: str, env: Variables) -> Check:
    compiler = env.get("CXX", "c++")
    command = [*shlex.split(compiler), "-std=c++20", "-E", *_CPP20_HEADERS, "-x", "c++", "/dev/null"]
    if _output(command, env) is None:
        missing = f"{engine_name} compiles kernels as C++20, which `{compiler}` does not"
        return Check("toolkit", missing, "install g++ 10 or later or load its module, and point CXX at it")
    return Check("toolkit", f"`{compiler}` compiles C++20")


def library_check(engine_name: str, library: str, package: str, env: Variables) -> Check:
    if not _can_load(library, env):
        remedy = f"install it (Debian: {package}), or add its folder to LD_LIBRARY_PATH"
        return Check("toolkit", f"{engine_name} needs {library}, which is not here", remedy)
    return Check("toolkit", f"{library} is there")


def nvcc_check(engine_name: str, build: Build, card: Card, env: Variables) -> Check:
    """It is looked for where PyTorch and the engines look."""
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    on_path = shutil.which("nvcc", path=env.get("PATH"))
    nvcc = f"{home}/bin/nvcc" if home else on_path or "/usr/local/cuda/bin/nvcc"
    remedy = f"install the toolkit of CUDA {build.cuda_major} or load its module, and point CUDA_HOME at it"
    version = release_of((_output([nvcc, "--version"], env) or "").partition("release ")[2])
    if not version:
        return Check(
            "toolkit", f"{engine_name} compiles kernels with nvcc, and there is none at {nvcc}", remedy
        )
    found = f"{engine_name} compiles kernels with nvcc {dotted(version)}"
    if card.cuda and version[0] > card.cuda[0]:
        return Check("toolkit", f"{found}, but the driver supports only CUDA {dotted(card.cuda)}", remedy)
    if version[0] < min(OLDEST_DRIVER):
        return Check("toolkit", f"{found}, which is too old", remedy)
    # What it compiles links its own runtime. The engine brings only that of its own CUDA.
    runtime = f"libcudart.so.{version[0]}"
    if version[0] != build.cuda_major and not _can_load(runtime, env):
        return Check("toolkit", f"{found}, whose {runtime} is not on LD_LIBRARY_PATH", f"add it, or {remedy}")
    return Check("toolkit", found)


def _can_load(library: str, env: Variables) -> bool:
    return _output([sys.executable, "-I", "-S", "-c", _LOAD_LIBRARY, library], env) is not None


def _output(command: Sequence[str], env: Variables) -> str | None:
    """None if it fails."""
    try:
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
