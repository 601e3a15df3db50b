"""Open the MLflow UI on the results."""

import os
import re
import socket
import sys
import webbrowser

from orchestrator.cli.arguments import Parser
from orchestrator.errors import UsageError
from orchestrator.load.target import Target
from orchestrator.store.location import CLASSIC_UI, EXPERIMENT, PRIVATE_MLFLOW, VIEW, VIEW_TAG, existing_store
from orchestrator.store.relocation import at_its_place
from orchestrator.terminal import show
from orchestrator.worker.process import GuardedProcess


def main(argv: list[str]) -> int:
    parser = Parser("ui", __doc__)
    parser.add_argument("--port", type=int, default=5000)
    arguments = parser.parse(argv)
    store = at_its_place(existing_store(arguments.config().output_dir))
    if store.uri.startswith("http"):
        _open(store.uri)
        return 0
    try:
        socket.create_server(("127.0.0.1", arguments.port)).close()
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot use port {arguments.port} ({error}); choose another with --port") from None

    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(arguments.port)]
    command += ["--workers", "1", "--no-serve-artifacts", "--default-artifact-root", str(store.artifact_root)]
    settings = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    settings["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    target = Target(f"http://127.0.0.1:{arguments.port}")
    with GuardedProcess(command, {**os.environ, **PRIVATE_MLFLOW, **settings}, None, grace_s=5) as server:
        while server.wait(0.2) is None:
            if _answers(target):
                _open(target.url + _first_page(target))
                server.wait(None)
        raise UsageError(f"the MLflow server {server.how_it_ended()}")


def _first_page(target: Target) -> str:
    route = f"/api/2.0/mlflow/experiments/get-by-name?experiment_name={EXPERIMENT}"
    found = target.get_json(route).get("experiment")
    if not found:
        return ""
    has_view = any(tag["key"] == VIEW_TAG for tag in found.get("tags", ()))
    page = f"/#/experiments/{found['experiment_id']}/runs?{CLASSIC_UI}"
    return f"{page}&viewStateShareKey={VIEW}" if has_view else page


def _answers(target: Target) -> bool:
    try:
        return bool(target.get("/health"))
    except OSError:
        return False


def _open(url: str) -> None:
    show(url)
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY") or os.environ.get("BROWSER"):
        webbrowser.open(re.sub(r"//[^/]*@", "//", url))  # its arguments are public, so without credentials
