"""Runs the command line in a fork of a process that has imported its slow libraries."""

import gc
import multiprocessing
import os
import runpy
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import ray_stand_in

# None of the package itself, and no library that reads a test's variables when it is imported.
SLOW_IMPORTS = [
    "alembic.script",
    "hydra",
    "jinja2",
    "mlflow.store.tracking.sqlalchemy_store",
    "pandas",
    "pyarrow.compute",
    "pyarrow.parquet",
    "rich.table",
    "scipy.special",
    "sqlalchemy.dialects.sqlite",
]
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(SLOW_IMPORTS)


def run_quickly(arguments, folder, env, timeout_s):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = Path(scratch, "stdout"), Path(scratch, "stderr")
        process = FORKS.Process(target=_be_the_program, args=(arguments, folder, env, outputs))
        process.start()
        try:
            process.join(timeout_s)
        finally:
            if process.is_alive():
                process.kill()
                process.join()
        stdout, stderr = (output.read_text() for output in outputs)
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _be_the_program(arguments, folder, env, outputs):
    gc.freeze()  # or each collection would copy the memory that the fork shares
    for stream, output in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with output.open("a") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)

    # What a new Python does with PYTHONPATH. The mock of NVML comes in by it.
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()

    sys.modules["ray"] = ray_stand_in
    sys.argv[1:] = arguments
    runpy.run_module("orchestrator", run_name="__main__")
