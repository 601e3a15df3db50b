"""What the driver waits on has a deadline, and what it leaves behind is nothing."""

import os
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import psutil
import pytest
from helpers import alive, can_unshare, eventually, fake_vllm, finish
from scripted import HEAD, chunk, scripted

from orchestrator.cluster import session
from orchestrator.errors import UsageError
from orchestrator.load import target as target_module
from orchestrator.worker.process import GuardedProcess
from orchestrator.workflows.delivery import Delivery


@pytest.fixture
def held_up(project):
    """Starts a sweep, and returns when it is held up in its second cell."""
    project.write_sweep({"fake": fake_vllm(trace=str(project.trace), hold_at=64)}, {"input_len": [32, 64]})
    (project.trace / "hold").touch()
    drivers = []

    def start(*overrides):
        drivers.append(project.start(*project.sweep, "ray.gpus=1", *overrides))
        eventually(lambda: project.lengths_measured() == [[32, 64]])
        return drivers[0]

    yield start
    for driver in drivers:
        driver.kill()


def test_a_frozen_worker_is_replaced(project, held_up):
    driver = held_up("timeouts.stall_s=3")
    worker = psutil.Process(project.engines()[0]["pids"][0]).parents()[2]
    worker.suspend()
    (project.trace / "hold").unlink()
    assert "the worker did not answer" in finish(driver).stderr
    assert not alive(worker.pid)
    project.assert_whole(["ok", "ok"])


def test_a_hangup_ends_the_sweep_and_ray_as_sigterm_does(project, held_up):
    driver = held_up()
    descendants = psutil.Process(driver.pid).children(recursive=True)
    driver.send_signal(signal.SIGHUP)
    finish(driver, code=130)
    project.assert_whole(["ok"])
    eventually(lambda: not any(alive(process.pid) for process in descendants), timeout_s=10)


@pytest.mark.parametrize("timeouts", [1, 2])
def test_a_ray_that_is_slow_to_start_gets_another_try_and_then_a_message(tmp_path, timeouts):
    agents = []

    def init(**_):
        if len(agents) < timeouts:
            agents.append(
                subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)", f"{tmp_path}/session"])
            )
            raise Exception("The current node timed out during startup.")

    connect = partial(session._connect, SimpleNamespace(init=init, shutdown=lambda: None), {}, str(tmp_path))
    if timeouts == 1:
        connect()
    else:
        with pytest.raises(UsageError, match=r"Ray did not start in 2 tries.*timed out"):
            connect()
    assert [agent.wait(10) for agent in agents] == [-signal.SIGKILL] * timeouts


def test_a_page_that_never_ends_is_given_up(monkeypatch):
    monkeypatch.setattr(target_module, "GET_TIMEOUT_S", 0.5)
    with (
        scripted(HEAD, *[chunk(b"vllm:x 1\n"), 0.05] * 200) as target,
        pytest.raises(TimeoutError, match="no whole reply"),
    ):
        target.get("/metrics")


def test_a_long_log_takes_bounded_room_and_keeps_its_two_ends():
    script = "echo first; yes $(printf %01000d 0) | head -n 300000; echo last; sleep 60"
    with GuardedProcess(["sh", "-c", script], os.environ, None, grace_s=0) as process:
        eventually(lambda: process.log().endswith("last\n"))
        eventually(lambda: 512 * os.fstat(process._log.fileno()).st_blocks < 80 * 2**20, timeout_s=10)
        assert process.log().startswith("first\n")
        assert "\0" not in process.log(from_byte=10 * 2**20)


@pytest.mark.skipif(not can_unshare(), reason="needs mount namespaces")
def test_a_log_fills_no_disk_and_a_disk_that_is_full_is_named(project):
    fills_it = {
        "kind": "command",
        "command": [
            "sh",
            "-c",
            'head -c 300M /dev/zero >"$TMPDIR/x"; e=$?; rm "$TMPDIR/x"; exit $e # {port}',
        ],
    }
    project.write_sweep({"chatty": fake_vllm(log_mib=300), "greedy": fills_it})
    project.env["TMPDIR"] = str(project.trace)
    small_tmpdir = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=100m none "$TMPDIR" && exec "$@"',
        "sh",
    ]
    project.run("ray.gpus=1", wrapper=small_tmpdir, code=1)
    assert [(row["status"], row["cause"]) for row in project.export()] == [
        ("ok", None),
        ("failed", "disk_full"),
    ]


def test_a_webhook_that_redirects_is_a_failure(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(302)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ORCHESTRATOR_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/hook")
        problems = Delivery().deliver("summary", None)
        server.shutdown()
    assert ["HTTP 302, a redirect" in problem for problem in problems] == [True]
