import json
import os
import runpy
import sys

import pytest
from helpers import ROOT, Project, put_empty_database
from hypothesis import settings
from installing import install
from mirrors import running_mirror

from orchestrator import known_secrets
from orchestrator.cli.main import main
from orchestrator.store.location import PRIVATE_MLFLOW

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# They start in this order, so that no worker is left alone with one at the end. The rest follow by name.
SLOWEST_FILES = [
    "test_faults",
    "test_cluster",
    "test_real_sglang",
    "test_real_kvpress",
    "test_explain",
    "test_failures",
    "test_nothing_hangs",
    "test_true_figures",
    "test_chaos",
    "test_install",
    "test_regressions",
    "test_shared_gpus",
    "test_forking",
    "test_prepare",
    "test_sweep",
    "test_docs",
    "test_nightly",
    "test_workloads",
]


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "OMP_NUM_THREADS"):
        os.environ.pop(name, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process compiles the package again
    os.environ.update(PRIVATE_MLFLOW, ORCHESTRATOR_CACHE_DIR=str(tmp_path_factory.mktemp("cache")))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(
        f"GPU-{os.getpid()}-{number}" for number in range(8)
    )  # no real card, and none that another test process has
    from mlflow import MlflowClient

    Project.empty_database = tmp_path_factory.mktemp("mlflow") / "empty.db"
    MlflowClient(f"sqlite:///{Project.empty_database}").search_experiments()


@pytest.fixture(scope="session")
def installed_python(tmp_path_factory):
    """Has the project's wheel, with its extra for clusters."""
    return install(tmp_path_factory.mktemp("installed"), "wheel")


@pytest.fixture(scope="session")
def sample_runs(tmp_path_factory):
    """An output_dir with the notebooks' sample."""
    folder = tmp_path_factory.mktemp("sample") / "runs"
    put_empty_database(folder)
    return runpy.run_path(ROOT / "notebooks/sample.py")["unpack"](folder)


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests(monkeypatch):
    monkeypatch.setattr(known_secrets, "_remembered", set())
    monkeypatch.setattr(known_secrets, "_key_variables", set())
    known_secrets.remember_secrets()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def mirror(project):
    """The project's only package index and model hub. It gets a cache_dir of its own."""
    with running_mirror(project.folder / "mirror") as mirror:
        project.env |= mirror.env | {"ORCHESTRATOR_CACHE_DIR": str(project.folder / "cache")}
        yield mirror


@pytest.fixture
def quick_cli(capsys, monkeypatch, tmp_path):
    """The command line in this process, for verbs that start nothing."""

    def call(*arguments, code=0):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["orchestrator"])
        returned = main(list(map(str, arguments)))
        captured = capsys.readouterr()
        assert returned == code, captured.err
        return captured

    return call


@pytest.fixture
def plan(quick_cli):
    return lambda *arguments: json.loads(quick_cli("plan", "--format", "json", *arguments).out)
