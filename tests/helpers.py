"""Drives the real command line against the fake engine."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path

import psutil
import yaml
from fake_engine import Engine
from quick_start import run_quickly

from orchestrator.cli.main import main

ROOT = Path(__file__).resolve().parent.parent
FAKES = ROOT / "tests/fakes"
FAKE_VLLM_PATH = f"{FAKES}:{FAKES / 'installed'}"  # the second names its release
WITHOUT_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
RECORDINGS = ROOT / "tests/recordings"


def fake_vllm(tensor_parallel=None, env=None, **args):
    """A backend that goes through the real vLLM adapter."""
    env = {"PYTHONPATH": FAKE_VLLM_PATH, **(env or {})}
    return {
        "kind": "vllm",
        "python": sys.executable,
        "env": env,
        "args": args,
        "tensor_parallel": tensor_parallel,
    }


def fake_command(*flags, **settings):
    command = [sys.executable, str(FAKES / "fake_engine.py"), "--port", "{port}", *map(str, flags)]
    return {"kind": "command", "command": command, **settings}


@contextmanager
def running_engine(*flags):
    with Engine(list(map(str, flags))) as engine:
        engine.url = f"http://127.0.0.1:{engine.server_port}"
        threading.Thread(target=engine.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield engine
        finally:
            engine.shutdown()


class Project:
    """A user's working folder, with one sweep of their own.

    While `is_quick`, `cli` and `run` fork a warm process and use a stand-in for Ray, at a fifth of the
    cost. `start`, a `wrapper` and another `python` always get a new process and the real Ray.
    """

    empty_database = None  # MLflow takes seconds to make one

    def __init__(self, folder, python=sys.executable):
        self.folder, self.python = folder, str(python)
        self.is_quick = self.python == sys.executable
        self.trace = folder / "trace"
        self.trace.mkdir()
        self.env = dict(os.environ)
        self.store_uri = f"sqlite:///{folder}/runs/mlflow.db"
        self.sweep = ["--config-dir", str(folder), "+sweep=mine"]

    def write_sweep(self, backends, grid=None, workload=None, **settings):
        sweep = {
            "name": "mine",
            "grid": {"model": ["smollm2-135m"], "backend": list(backends), "input_len": [64], **(grid or {})},
            "workload": {"output_len": 8, "requests": 4, **(workload or {})},
            "backends": backends,
            "dummy_weights": True,
            "rounds": 2,
            "compare": {"base": None, "compression": False},
            **settings,
        }
        (self.folder / "sweep").mkdir(exist_ok=True)
        if self.empty_database and not (self.folder / "runs").exists():
            put_empty_database(self.folder / "runs")
        (self.folder / "sweep/mine.yaml").write_text(yaml.safe_dump(sweep, sort_keys=False))

    def start(self, *arguments, wrapper=()):
        command = [*wrapper, self.python, "-m", "orchestrator", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
        return subprocess.Popen(command, cwd=self.folder, env=self.env, preexec_fn=heed_ctrl_c, **pipes)

    def cli(self, *arguments, code=0, wrapper=(), timeout_s=240):
        if self.is_quick and not wrapper:
            return checked(run_quickly(list(map(str, arguments)), self.folder, self.env, timeout_s), code)
        return finish(self.start(*arguments, wrapper=wrapper), code, timeout_s)

    def run(self, *overrides, **options):
        return self.cli(*self.sweep, *overrides, **options)

    def export(self, sweep="latest"):
        with redirect_stdout(io.StringIO()) as output:  # in this process, to import MLflow only once
            assert main(["export", sweep, "--format", "json", f"output_dir={self.folder}/runs"]) == 0
        return json.loads(output.getvalue())

    def engines(self):
        """What each fake engine saw at its start, and the requests that it got."""
        found = []
        for start in self.trace.glob("*.start"):
            log = start.with_suffix(".requests")
            lines = log.read_text().split("\n")[:-1] if log.exists() else []
            text = start.read_text()
            if text:
                found.append(json.loads(text) | {"requests": [json.loads(line) for line in lines]})
        return sorted(found, key=lambda engine: engine["started_s"])

    def mlflow(self):
        from mlflow import MlflowClient

        client = MlflowClient(self.store_uri)
        return client, client.search_runs([client.get_experiment_by_name("orchestrator").experiment_id])

    def assert_whole(self, statuses):
        """Its only sweep has these cells, each logged once, and has left nothing running."""
        client, runs = self.mlflow()
        cells = sorted(
            (r for r in runs if "orchestrator.cell" in r.data.tags),
            key=lambda r: int(r.data.tags["orchestrator.cell"]),
        )
        assert ([run.data.tags["status"] for run in cells], len(runs)) == (statuses, len(statuses) + 1)
        assert "RUNNING" not in {run.info.status for run in runs}
        for run in cells:
            logged = client.get_metric_history(run.info.run_id, "output_throughput")
            assert len(logged) == (run.data.tags["status"] == "ok")
        eventually(lambda: not any(alive(pid) for engine in self.engines() for pid in engine["pids"]), 30)

    def lengths_measured(self):
        """By each engine, without the probe that shows it is ready."""
        return [list(dict.fromkeys(len(r["prompt"]) for r in e["requests"][1:])) for e in self.engines()]


def put_empty_database(output_dir):
    output_dir.mkdir(exist_ok=True)
    shutil.copy(Project.empty_database, output_dir / "mlflow.db")


def give_gpus(project, **cards):
    """Through a mock of NVML. A card has a name, and any of pids, gib, driver, cuda and capability."""
    file = project.folder / "gpus.json"
    by_uuid = {f"GPU-{os.getpid()}-{uuid}": card for uuid, card in cards.items()}
    file.with_suffix(".new").write_text(json.dumps(by_uuid))
    file.with_suffix(".new").replace(file)
    project.env |= {"FAKE_GPUS": str(file), "CUDA_VISIBLE_DEVICES": ",".join(by_uuid)}
    paths = [str(ROOT / "tests/fake_nvml"), os.environ.get("PYTHONPATH")]
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def finish(process, code=0, timeout_s=240):
    try:
        stdout, stderr = process.communicate(timeout=timeout_s)
    finally:
        process.kill()
    return checked(subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr), code)


def checked(done, code):
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def worker_of(engine_pid):
    """The Ray actor that holds this engine's log. A forked engine is no descendant of it."""
    log = Path(f"/proc/{engine_pid}/fd/1").stat()
    for process in psutil.process_iter(["cmdline"]):
        if "".join(process.info["cmdline"] or ()).startswith("ray::"):
            for file in Path(f"/proc/{process.pid}/fd").glob("*"):
                with suppress(OSError):
                    if os.path.samestat(file.stat(), log):
                        return process
    raise AssertionError("no worker has this engine")


def can_unshare():
    return all(map(shutil.which, ("unshare", "ip"))) and not subprocess.call(["unshare", "-rnm", "true"])


def one(rows, **wanted):
    (row,) = (row for row in rows if wanted.items() <= row.items())
    return row


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition, timeout_s=90):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.05)
    return result
