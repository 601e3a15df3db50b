import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from filelock import FileLock
from helpers import fake_command
from mirrors import write_wheel
from test_regressions import STEADY

from orchestrator.records.config import BackendConfig
from orchestrator.records.result import CellResult
from orchestrator.records.verdict import Compared, Judgement
from orchestrator.worker.releases import newest_installable, newest_release
from orchestrator.workflows.suspects import unwatched


@pytest.fixture
def webhook(project, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(self.server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.env["ORCHESTRATOR_WEBHOOK_URL"] = url = f"http://127.0.0.1:{server.server_port}/hooks/sesame"
        monkeypatch.setenv("ORCHESTRATOR_WEBHOOK_URL", url)
        yield server
        server.shutdown()


def test_a_slow_night_that_a_relaunch_does_not_repeat_raises_no_alarm(project, webhook):
    server = fake_command("--trace", project.trace, "--tpot-ms", 20, "--slow-from", 100, version="1")
    script = '[ -e hiccup ] && rm hiccup && slow="--slower 2"; exec "$@" $slow # {version}'
    server["command"] = ["sh", "-c", script, "sh", *server["command"]]
    project.write_sweep({"mine": server}, {"input_len": [32, 128]}, compare=STEADY, rounds=1)
    command = ("nightly", *project.sweep, "ray.gpus=1", "--summary", "night.md")
    assert "now the baseline" in project.cli(*command).stdout

    (project.folder / "hiccup").touch()
    summary = project.cli(*command, "backends.mine.version='2'").stdout
    assert summary.startswith("## Nightly mine: no regression")
    assert "Check of mine@1 and mine@2 in turn" in summary
    assert project.lengths_measured()[2:] == [[128]] * 4
    assert webhook.posts[1:] == [summary] == [(project.folder / "night.md").read_text()]
    assert [row["backend"] for row in project.export()] == ["mine@2"] * 2  # the check is never `latest`


def test_a_time_budget_ends_the_night_cleanly_and_a_part_is_no_baseline(project, webhook):
    project.write_sweep(
        {"<!channel>": fake_command("--trace", project.trace, "--hold-at", 64)}, {"input_len": [32, 64]}
    )
    (project.trace / "hold").touch()
    summary = project.cli("nightly", *project.sweep, "ray.gpus=1", "timeouts.sweep_s=15", code=1).stdout
    assert project.lengths_measured() == [[32, 64]]
    assert all(words in summary for words in ("1 of 2 cells", "time budget", "no baseline yet"))
    assert "<!channel>" not in webhook.posts[0]
    project.assert_whole(["ok"])


def test_the_newest_release_is_the_newest_whose_dependencies_exist(tmp_path, monkeypatch):
    write_wheel(tmp_path, "vllm", "0.1")
    write_wheel(tmp_path, "vllm", "0.2", requires=["absent==1"])
    for name, value in {"UV_FIND_LINKS": tmp_path, "UV_OFFLINE": 1, "UV_CACHE_DIR": tmp_path / "uv"}.items():
        monkeypatch.setenv(name, str(value))
    backend = BackendConfig(kind="vllm", packages=("vllm=={version}",))
    assert (newest_release(backend, ""), newest_installable(backend, [], "")) == ("0.2", "0.1")
    assert newest_installable(backend, ["absent"], "") == "0.2"


def test_a_cell_that_the_baseline_measured_and_tonight_did_not_is_a_gap():
    ok = CellResult(backend="vllm", status="ok")
    missing = Judgement(metric="status", verdict="incomparable", reason="missing")
    judged = Judgement(metric="mean_ttft_ms", verdict="inconclusive", change_pct=20.0)
    compared = [Compared(ok, None, [missing]), Compared(None, ok, [missing]), Compared(ok, ok, [judged])]
    assert unwatched(compared) == ["missing"]


def test_a_night_never_overlaps_the_last_and_says_so(project, webhook, quick_cli):
    project.write_sweep({"mine": fake_command()})
    webhook.status = 404
    with FileLock(project.folder / "runs/nightly-mine.lock"):
        said = quick_cli("nightly", *project.sweep, code=2).err
    assert ("still running" in said, "HTTP 404" in said, "sesame" in said) == (True, True, False)
    assert "still running" in webhook.posts[0]
