"""Packages that an engine takes from another backend's environment."""

import subprocess
import sys

import pytest
from helpers import FAKE_VLLM_PATH, fake_vllm

from orchestrator.config.catalog import Catalog
from orchestrator.records.failure import LaunchError
from orchestrator.worker.runtime import engine_runtime, ensure_engine
from orchestrator.workflows.planning import plan_for


def install(folder, name, version, modules, listed_in):
    info = folder / f"{name}-{version}.dist-info"
    files = {f"{info.name}/METADATA": f"Name: {name}\nVersion: {version}\n"}
    files |= dict.fromkeys(modules, f"VERSION = {version}")
    listings = {"RECORD": "".join(f"{path},,\n" for path in files), "top_level.txt": "listed\n"}
    if listed_in:
        files[f"{info.name}/{listed_in}"] = listings[listed_in]
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def borrowing(project, names):
    backends = {}
    for version in (1, 2):
        folder = project.folder / f"site{version}"
        install(folder, "Blas_Lib", version, ["vendor/__init__.py", "vendor/blas.py"], "RECORD")
        install(folder, "fft", version, ["vendor/__init__.py", "vendor/fft.py"], "RECORD")
        install(folder, "named", version, ["listed/__init__.py"], "top_level.txt")
        install(folder, "bare", version, ["bare.py"], None)
        install(folder, "edited", version, ["edited/__init__.py"], "RECORD")
        (folder / "clone/edited").mkdir(parents=True)
        (folder / "clone/edited/__init__.py").write_text(f"VERSION = 'clone{version}'")
        backends[version] = fake_vllm(env={"PYTHONPATH": f"{folder}/clone:{folder}:{FAKE_VLLM_PATH}"})
    project.write_sweep({"mixed": backends[2] | {"borrowed": names, "lender": backends[1]}})
    return plan_for(["+sweep=mine"], Catalog(project.folder)).groups[0].setup


def test_borrowed_packages_replace_their_own_files_and_no_others(project):
    setup = borrowing(project, ["Blas_Lib", "named", "bare", "edited"])
    code = "import vendor.blas as a, vendor.fft as b, listed as c, bare as d, edited as e\n"
    code += "print(a.VERSION, b.VERSION, c.VERSION, d.VERSION, e.VERSION)"
    with engine_runtime(setup, sys.executable, project.folder / "cache") as runtime:
        imported = subprocess.check_output([sys.executable, "-c", code], env=runtime.variables, text=True)
    assert imported.split() == ["1", "2", "1", "1", "clone1"]
    assert [runtime.packages[name] for name in ("blas-lib", "fft", "named", "bare")] == ["1", "2", "1", "1"]


def test_a_package_that_the_lender_lacks_is_named_when_the_node_is_prepared(project):
    with pytest.raises(LaunchError, match=r"cannot borrow absent.*no such package"):
        ensure_engine(borrowing(project, ["absent"]), project.folder / "cache")
