"""A forked launch is what a plain one would have been, or else it is a plain one."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from helpers import FAKE_VLLM_PATH, FAKES, alive, eventually, fake_command, fake_vllm

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import override
from orchestrator.engines import engine_for
from orchestrator.engines.installable import plugin_files
from orchestrator.errors import UsageError
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Hardware
from orchestrator.store.earlier import implied_overrides
from orchestrator.worker.fork_client import ForkRefused
from orchestrator.worker.fork_servers import ForkServers
from orchestrator.worker.readiness import wait_until_generating, wait_until_listed
from orchestrator.worker.server import serve
from orchestrator.workflows.planning import plan_for

LIBCUDA = """
static int started;
int cuInit(unsigned flags) { started = 1; return 0; }
int cuDeviceGetCount(int *count) { return started ? 0 : 3; }
"""


def spawning_engine(folder, args=None, **env):
    path = f"{FAKES / 'spawning'}:{FAKE_VLLM_PATH}"
    return fake_vllm(env={"PYTHONPATH": path, "IMPORTS": str(folder / "imports"), **env}, **(args or {}))


def imports_in(folder):
    return len((folder / "imports").read_text().split())


class Node:
    def __init__(self, backend):
        words = [
            "model=smollm2-135m",
            "dummy_weights=true",
            "backend=it",
            override("backends.it", backend),
            "start=fork",
        ]
        self.plan = plan_for(words, Catalog(), Hardware(False))
        self.servers = ForkServers(f"test-{os.getpid()}", self.plan.config, ".")

    def import_engine(self):
        return self.servers.start_and_wait(self.plan.groups)

    @contextmanager
    def launch(self, forked=True):
        (launch,) = self.plan.groups
        with serve(launch, self.plan.config, ".", self.servers.name if forked else None) as server:
            wait_until_listed(server, launch.setup, time.monotonic() + 60)
            yield server

    def children_saw(self, forked=True):
        with self.launch(forked) as server:
            self.log = server.log()
        return json.loads(re.search("children saw (.*)", self.log)[1])


@pytest.fixture
def node(tmp_path):
    made = []

    def make(args=None, **env):
        made.append(Node(spawning_engine(tmp_path, args, **env)))
        return made[-1]

    yield make
    for one in made:
        one.servers.close()


def test_an_engine_is_imported_once_and_its_processes_see_what_spawned_ones_do(node, tmp_path):
    here = node(MODE="a")
    assert here.import_engine() is None
    first, second = here.children_saw(), here.children_saw()
    assert imports_in(tmp_path) == 1
    assert "imported the engine" in here.log
    assert first == second == here.children_saw(forked=False)
    assert imports_in(tmp_path) == 1 + 3
    assert [(seen["is_my_child"], seen["exit_code"], seen["state"]) for seen in first] == [
        (True, 1, []),
        (True, 2, []),
    ]


@pytest.mark.parametrize("variable", ["MODE", "OMP_NUM_THREADS"], ids=["read by Python", "read natively"])
def test_a_variable_that_acts_at_import_gets_an_import_of_its_own(node, tmp_path, monkeypatch, variable):
    here = node(FOR_CHILDREN=json.dumps({variable: "3"}))
    here.import_engine()
    assert here.children_saw() == here.children_saw(forked=False)
    assert imports_in(tmp_path) == 1 + 2 + 3

    monkeypatch.setenv(variable, "4")
    with pytest.raises(ForkRefused, match=f"another value of {variable}"):
        here.children_saw()


def test_a_launch_gets_its_own_variables(node, tmp_path, monkeypatch):
    here = node({"trace": str(tmp_path)}, MY_PORT="{port}")
    monkeypatch.setenv("GONE", "1")
    here.import_engine()
    monkeypatch.delenv("GONE")
    with here.launch() as server:
        env = json.loads(next(tmp_path.glob("*.start")).read_text())["env"]
    assert (env["MY_PORT"], "GONE" in env) == (str(server.port), False)


@pytest.mark.parametrize("freezes", ["", "yes"])
def test_a_running_engines_heap_is_frozen_only_if_it_froze_it(node, tmp_path, freezes):
    here = node({"trace": str(tmp_path)}, FREEZES=freezes)
    here.import_engine()
    with here.launch() as server:
        wait_until_generating(server, SimpleNamespace(probe=lambda *_: None), here.plan.cells, 0)
        server.target.get("/health")
        os.kill(int(next(tmp_path.glob("*.start")).stem), signal.SIGUSR1)
        assert eventually(lambda: re.search(r"frozen: (\w+)", server.log()))[1] == str(bool(freezes))


def test_an_import_that_starts_a_thread_is_not_forked(node):
    assert "threads, which do not survive a fork: reporter" in node(FAULT="thread").import_engine()


def test_an_engine_with_a_plugin_of_others_is_not_forked(node, tmp_path):
    for name, text in plugin_files("vllm.general_plugins", "kernels", "").items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    here = node(PYTHONPATH=f"{FAKE_VLLM_PATH}:{tmp_path}")
    assert "before the engine's models do: kernels" in here.import_engine()


def test_a_sweep_from_before_forking_is_resumed_as_it_began():
    workload = {"steady_state": "auto", "prompts": "p.txt"}
    config = {"workload": workload, "grid": {}, "alternate_rounds": True, "serving_bound": True}
    assert implied_overrides(config) == ["start=plain", "workload.steady_state=false"]
    assert implied_overrides(config | {"start": "auto"}) == []


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_import_may_load_cuda_but_not_start_it(node, tmp_path):
    library = str(tmp_path / "libcuda.so.1")
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, "-xc", "-"]
    subprocess.run(build, input=LIBCUDA, text=True, check=True)
    assert node(LIBCUDA=library).import_engine() is None
    assert "starts CUDA" in node(LIBCUDA=library, FAULT="cuda").import_engine()


def test_a_failed_import_and_a_failed_launch_give_their_root_causes(node):
    assert "FileNotFoundError" in node(IMPORTS="/no/such/folder/imports").import_engine()
    here = node(FAULT="fork")
    here.import_engine()
    with pytest.raises(LaunchError, match=r"exited with code 1: .*Cannot re-initialize CUDA"):
        here.children_saw()


@pytest.mark.parametrize("ending", ["stop", "server killed"])
def test_no_process_outlives_its_launch_or_its_fork_server(node, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(type(engine_for("vllm")), "stop_grace_s", 1.0)
    (tmp_path / "deaf").touch()
    here = node({"daemon_child": True, "trace": str(tmp_path)})
    here.import_engine()
    with here.launch() as server:
        pids = server.process.descendants()
        if ending == "server killed":
            psutil.Process(int((tmp_path / "imports").read_text())).kill()
            eventually(lambda: not any(map(alive, pids)), 10)
            with pytest.raises(LaunchError, match="killed by signal"):
                server.check_alive(10)
    assert len(pids) >= 3
    assert not any(map(alive, pids))
    here.servers.close()
    assert not alive(int((tmp_path / "imports").read_text()))


@pytest.mark.skipif(os.geteuid(), reason="needs root, to be another user")
def test_another_user_gets_no_answer(node):
    here = node()
    here.import_engine()
    (address,) = here.servers._processes
    script = (
        "import os, socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); os.setuid(65534);"
        f"s.connect({address!r}); s.settimeout(10); print(s.recv(100))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "b''\n"


def forks(*overrides, has_gpu=False):
    plan = plan_for(["model=smollm2-135m", "kv_budget=1GiB", *overrides], Catalog(), Hardware(has_gpu))
    return [group.forks for group in plan.groups]


def test_forking_is_the_default_only_where_it_has_been_shown_equal():
    assert forks("backend=sglang") == [True]
    assert forks("backend=sglang", "kv_budget=null") == [False]
    assert forks("backend=vllm") == forks("backend=vllm", has_gpu=True) == [False]
    assert forks("backend=[vllm,sglang]", "start=fork", has_gpu=True) == [True, False]
    assert forks("backend=sglang", "start=plain") == [False]


def test_start_up_is_compared_only_between_plain_starts():
    versions = "backend=[sglang@0.5.15,sglang@0.5.16]"
    assert forks(versions, "compare.startup=true") == [False, False]
    with pytest.raises(UsageError, match="start=plain"):
        forks(versions, "compare.metrics=[startup_s]", "start=fork")


def test_a_backend_that_is_compared_with_a_command_starts_plainly_too():
    command = override("backends.mine", fake_command())
    assert forks("backend=[sglang,mine]", command, "compare.base=sglang") == [False, False]


def test_a_sweep_records_how_it_started_and_gives_no_forked_start_as_a_users_wait(project):
    project.is_quick = False  # the fork server must end with Ray's actor
    project.write_sweep(
        {"it": spawning_engine(project.folder)}, {"compression": [1, 2]}, launches=2, start="fork"
    )
    project.run()
    rows = project.export()
    assert [(row["status"], row["start"], row["startup_s"]) for row in rows] == [("ok", "fork", None)] * 2
    assert all(row["ready_s"] > 0 for row in rows)
    assert imports_in(project.folder) == 1
    assert not alive(int((project.folder / "imports").read_text()))


@pytest.mark.parametrize(("fault", "said"), [("thread", "starts threads"), ("fork", "re-initialize CUDA")])
def test_when_one_side_cannot_be_forked_both_start_plainly(project, fault, said):
    backends = {"old": spawning_engine(project.folder, FAULT=fault), "new": spawning_engine(project.folder)}
    compare = {"metrics": ["kv_capacity_tokens"]}
    project.write_sweep(backends, launches=1, compare=compare, start="fork")
    assert re.search(f"launches start plainly from here on: .*{said}", project.run().stderr)
    rows = project.export()
    assert [(row["status"], row["start"]) for row in rows] == [("ok", "plain")] * 2
    assert all(row["startup_s"] == row["ready_s"] for row in rows)


def test_a_backend_that_asks_for_a_fork_gets_no_plain_start_in_its_place(project):
    project.write_sweep({"it": spawning_engine(project.folder, FAULT="thread") | {"start": "fork"}})
    project.run(code=1)
    (row,) = project.export()
    assert (row["cause"], "cannot be forked" in row["reason"]) == ("setup", True)
