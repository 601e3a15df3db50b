"""A real MLflow server, behind a proxy that fails on demand."""

import http.client
import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import Project, eventually, fake_vllm, free_port

from orchestrator.errors import UsageError
from orchestrator.load.target import Target
from orchestrator.store.location import refuse_misplaced_artifacts
from orchestrator.worker.process import GuardedProcess


class Proxy(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def forward(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        fault = self.server.fault(self.command, self.path, body)
        if isinstance(fault, int):
            return self.send_error(fault)
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        content = reply.read()
        if fault == "no reply":
            return None
        self.send_response(reply.status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content)

    do_GET = do_POST = do_PUT = forward


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    shutil.copy(Project.empty_database, folder / "mlflow.db")
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--allowed-hosts", "127.0.0.1:*"]
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with GuardedProcess(command, env, str(folder), 0), ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.upstream_port, proxy.direct = port, f"http://127.0.0.1:{port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        eventually(lambda: Target(proxy.direct).get_json("/api/2.0/mlflow/experiments/get?experiment_id=0"))
        yield proxy
        proxy.shutdown()


@pytest.fixture
def remote(project, proxy):
    project.env |= {
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{proxy.server_port}",
        "MLFLOW_TRACKING_TOKEN": "open-sesame",
    }
    project.store_uri = proxy.direct
    project.write_sweep({"fake": fake_vllm(trace=str(project.trace))}, {"input_len": [32, 64, 128]})
    yield project
    client, runs = project.mlflow()
    for run in runs:
        client.delete_run(run.info.run_id)


def test_a_server_that_takes_no_artifacts_is_found_out_before_any_launch(remote, proxy):
    proxy.fault = lambda method, *_: 403 if method == "PUT" else None
    said = remote.run("ray.gpus=1", code=2).stderr
    assert ("cannot write to MLflow" in said, "open-sesame" in said) == (True, False)
    assert (remote.engines(), remote.mlflow()[1], list(remote.folder.glob("runs/sweeps/*"))) == ([], [], [])


def test_requests_that_took_effect_but_got_no_reply_log_nothing_twice(remote, proxy):
    faults = [("runs/create", b"orchestrator.cell"), ("runs/log-batch", b"output_throughput")]

    def fault(_, path, body):
        if faults and path.endswith(faults[0][0]) and faults[0][1] in body:
            faults.pop(0)
            return "no reply"
        return None

    proxy.fault = fault
    assert "MLflow takes results again" in remote.run("ray.gpus=1").stderr
    assert not faults
    remote.assert_whole(["ok"] * 3)


def test_with_mlflow_gone_the_sweep_finishes_and_resume_only_publishes(remote, proxy):
    proxy.fault = lambda *_: 503 if remote.engines() else None
    result = remote.run("ray.gpus=1", "timeouts.mlflow_s=1", code=1)
    assert (result.stdout.count(" ok "), "MLflow lacks part" in result.stderr) == (3, True)
    proxy.fault = lambda *_: None
    assert remote.cli("resume").stdout == result.stdout
    assert len(remote.engines()) == 1
    remote.assert_whole(["ok"] * 3)


def test_a_remote_servers_own_artifact_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="does not share"):
        refuse_misplaced_artifacts("https://mlflow.example.com", "/no/such/folder/1/run/artifacts")
    refuse_misplaced_artifacts("https://mlflow.example.com", f"{tmp_path}/1/run/artifacts")
