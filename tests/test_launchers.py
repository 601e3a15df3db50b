"""Engines behind a launcher. A stand-in plays docker: it clears the environment, and has a daemon."""

import json
import socketserver
import subprocess
import sys
import threading

import pytest
from helpers import FAKE_VLLM_PATH, alive, fake_command, fake_vllm

from orchestrator.config.catalog import Catalog
from orchestrator.engines.containers import with_options
from orchestrator.errors import UsageError
from orchestrator.plan.alternation import with_sides_joined
from orchestrator.records.measurement import Outcome
from orchestrator.worker.launch import LaunchRun
from orchestrator.worker.launcher import model_mounts
from orchestrator.workflows.planning import plan_for

# It passes no signal on, as if it had been killed.
CLIENT = """
import json, socket, sys
with socket.create_connection(("127.0.0.1", {port})) as daemon:
    daemon.sendall(json.dumps(sys.argv[sys.argv.index("image:0.26.0") + 1 :]).encode() + b"\\n")
    for line in daemon.makefile():
        print(line, end="", flush=True)
"""


class Container(socketserver.StreamRequestHandler):
    def handle(self):
        command = json.loads(self.rfile.readline())
        output = {"stdout": self.connection, "stderr": self.connection}
        subprocess.run(command, env={"PYTHONPATH": FAKE_VLLM_PATH}, timeout=60, **output)


@pytest.fixture
def docker(tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Container) as daemon:
        threading.Thread(target=daemon.serve_forever, args=(0.01,), daemon=True).start()
        program = tmp_path / "docker"
        program.write_text(f"#!{sys.executable}{CLIENT.format(port=daemon.server_address[1])}")
        program.chmod(0o755)
        yield str(program)
        daemon.shutdown()


def planned(project, backends, **settings):
    project.write_sweep(backends, **settings)
    return plan_for(["+sweep=mine"], Catalog(project.folder))


def test_an_engine_in_a_container_gets_our_settings_and_ends_with_its_launch(project, docker, monkeypatch):
    monkeypatch.setenv("MY_SHELL", "stays outside")
    backend = {
        "kind": "vllm",
        "launcher": [docker, "run", "image:{version}"],
        "python": sys.executable,
        "env": {"MY_SETTING": "inside"},
        "args": {"trace": str(project.trace)},
    }
    plan = planned(project, {"image": backend}, kv_budget="64MiB", grid={"compression": ["fp8"]})
    events = LaunchRun(plan.groups[0], None, (), plan.config, str(project.folder)).run()
    (measured,) = (event.measurement for event in events if isinstance(event, Outcome))
    assert (measured.status, measured.reason, measured.facts.kv_cache_dtype) == ("ok", None, "fp8_e4m3")
    assert measured.facts.kv_capacity_tokens == pytest.approx(plan.groups[0].setup.kv_capacity_tokens, abs=16)
    assert measured.provenance.packages["vllm"] == "0.26.0"
    assert "inside" not in " ".join(measured.provenance.command)
    (engine,) = project.engines()
    assert (engine["env"]["MY_SETTING"], engine["env"].get("MY_SHELL")) == ("inside", None)
    assert not any(map(alive, engine["pids"]))


@pytest.mark.parametrize(
    ("other", "is_ours"),
    [
        (fake_vllm(), True),
        (fake_vllm() | {"launcher": ["nsys", "profile"]}, False),
        (fake_command() | {"command": "sudo docker run image --port {port}"}, False),
    ],
)
def test_only_our_own_processes_are_forked_or_take_turns(project, other, is_ours):
    settings = {"kv_budget": "64MiB", "start": "fork", "alternate_rounds": True, "compare": {"base": "a"}}
    plan = planned(project, {"a": fake_vllm(), "b": other}, **settings)
    assert [group.forks for group in plan.groups] == [is_ours, is_ours]
    assert bool(with_sides_joined(plan, list(plan.groups), ())[0].sides) == is_ours


def test_a_container_gets_its_gpus_and_the_files_that_its_model_links_to(project, tmp_path):
    for name in ("snapshot", "blobs"):
        (tmp_path / name).mkdir()
    (tmp_path / "blobs/1").touch()
    (tmp_path / "snapshot/model.safetensors").symlink_to("../blobs/1")
    words = with_options(["docker", "run", "image"], model_mounts(f"{tmp_path}/snapshot"), ["GPU-a", "GPU-b"])
    assert {f"--volume={tmp_path}/blobs:{tmp_path}/blobs:ro", '--gpus="device=GPU-a,GPU-b"'} < set(
        words[2:-1]
    )
    with pytest.raises(UsageError, match="must not have --gpus"):
        planned(project, {"all": {"kind": "vllm", "launcher": ["docker", "run", "--gpus", "all", "image"]}})
