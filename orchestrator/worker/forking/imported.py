"""Imports an engine, and knows when a fork of this process can stand in for a new one."""

import ctypes
import importlib
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from typing import Any

# The loader, the interpreter and native libraries read these as they start, where we cannot see it.
_READ_NATIVELY = re.compile(
    r"(LD|GLIBC|MALLOC|TCMALLOC|OMP|GOMP|KMP|MKL|OPENBLAS|DNNL|ONEDNN|ATEN|TORCH|PYTORCH|LC)_|PYTHON|LANG$"
)
# The first acts when CUDA starts, which the import must not do. Ray sets the others in its workers.
_HARMLESS = re.compile(r"CUDA_VISIBLE_DEVICES$|RAY_|PYTHONBREAKPOINT$")


@dataclass(frozen=True)
class Imported:
    variables_before: dict[str, str]
    variables_after: dict[str, str]
    variables_read: set[str]
    cores: set[int]

    def why_unfit(self, variables: Mapping[str, str], cores: Sequence[int]) -> str | None:
        """For a process that would have started with these."""
        if set(cores) != self.cores:
            return "it has other cores than the import had"
        differing = [
            name
            for name in sorted({*variables, *self.variables_before})
            if self._acts_at_import(name)
            and variables.get(name) not in (self.variables_before.get(name), self.variables_after.get(name))
        ]
        return f"the import had another value of {', '.join(differing)}" if differing else None

    def _acts_at_import(self, variable: str) -> bool:
        was_read = variable in self.variables_read or _READ_NATIVELY.match(variable)
        return bool(was_read and not _HARMLESS.match(variable))

    def become_new_process(self, variables: Mapping[str, str]) -> None:
        """In a fork: as if it had started with these variables, and then done the import."""
        os.environ.clear()
        os.environ.update(variables)
        for name in self.variables_before.keys() - self.variables_after.keys():
            os.environ.pop(name, None)
        os.environ.update(self.variables_after.items() - self.variables_before.items())
        numpy_random = sys.modules.get("numpy.random")
        if numpy_random:
            numpy_random.seed()  # Python's own generator does so by itself


def import_engine(modules: Sequence[str]) -> Imported:
    before = dict(os.environ)
    with _variables_read() as read:
        for module in modules:
            _import_if_present(module)
    return Imported(before, dict(os.environ), read, os.sched_getaffinity(0))


def why_unforkable(engine_package: str, safe_plugins: Sequence[str]) -> str | None:
    plugins = sorted(_plugins_of_others(engine_package) - set(safe_plugins))
    if plugins:
        return f"a plugin may need to load before the engine's models do: {', '.join(plugins)}"
    if _has_started_cuda():
        return "importing the engine starts CUDA, which does not survive a fork"
    threads = [thread.name for thread in threading.enumerate() if thread is not threading.main_thread()]
    if threads:
        return f"importing the engine starts threads, which do not survive a fork: {', '.join(threads)}"
    return None


def _plugins_of_others(engine_package: str) -> set[str]:
    prefix = f"{engine_package}."
    entries = (entry for found in metadata.distributions() for entry in found.entry_points)
    return {
        entry.name
        for entry in entries
        if entry.group.startswith(prefix) and not entry.value.startswith(prefix)
    }


def _import_if_present(module: str) -> None:
    """Modules come and go between releases. One that is left out only makes a start slower."""
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise


@contextmanager
def _variables_read() -> Iterator[set[str]]:
    names: set[str] = set()
    environ_class: Any = type(os.environ)
    look_up = environ_class.__getitem__

    def look_up_and_note(environ: Any, name: Any) -> Any:
        names.add(os.fsdecode(name))
        return look_up(environ, name)

    environ_class.__getitem__ = look_up_and_note
    try:
        yield names
    finally:
        environ_class.__getitem__ = look_up


def _has_started_cuda() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    # Until cuInit has been called, this answers with an error.
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)
