"""The environment in which Ray starts without contacting anything but loopback."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or else `ray start` reports that reporting is off
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or else `uv run` makes Ray copy the working folder
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, also on Linux
NORMAL_PRIORITY = {"RAY_worker_niceness": "0"}  # an unprivileged process cannot take niceness back
# Or else some releases hide a node's GPUs from the tasks that only look at them.
GPUS_VISIBLE = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
MAX_TEMP_DIR_CHARS = 20  # Ray adds about 85, and a socket's path ends at 107
_TOKEN = secrets.token_hex(32)  # a process keeps the first token that Ray reads, also for its next head


@contextmanager
def private_head() -> Iterator[dict[str, str]]:
    """Variables for a Ray head on this machine.

    Even with usage stats off, a head asks cloud metadata addresses where it runs, unless its HOME holds
    a cluster config. So it gets a HOME of its own.
    """
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= MAX_TEMP_DIR_CHARS else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").mkdir(mode=0o700)
        Path(home, ".ray/auth_token").touch(mode=0o600)
        Path(home, ".ray/auth_token").write_text(_TOKEN)  # or Ray makes one, and says so
        try:
            yield {
                "HOME": home,
                "RAY_TMPDIR": home,
                **QUIET,
                **LOOPBACK_ONLY,
                **NORMAL_PRIORITY,
                **GPUS_VISIBLE,
            }
        finally:
            end_processes_of(home)


def end_processes_of(home: str) -> None:
    """What is left of the head with this folder. A start that was cut short leaves its agents running."""
    for process in psutil.process_iter(["cmdline"]):
        if any(f"{home}/" in word for word in process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                process.kill()
