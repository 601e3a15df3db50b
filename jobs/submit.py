"""Run a command as a Ray job, print its log, and exit with its exit code.

`ray job submit` turns every failure into 1, and has exited 0 while the job still ran. Here the code is the
job's own, or 1 if it has none, or 130 if the job was stopped. Ctrl-C or SIGTERM stops the job and waits for
it to save; a second one gives up the wait.

No variable of this shell reaches the job. Set secrets where the nodes start: Ray keeps a job's command and
runtime_env, and serves them to its dashboard.
"""

import argparse
import os
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

LOCAL_HEAD = "http://127.0.0.1:8265"
POLL_S = 1
REQUEST_TIMEOUT_S = 30
FIRST_CONTACT_S = 20  # short, since a wrong address is the likelier cause
OUTAGE_S = 300
STOP_GRACE_S = 150  # from SIGTERM to SIGKILL. Ray's default is 3, and a sweep may need 120 to save
STOPPED = 130
TROUBLE = (OSError, RuntimeError)  # no answer, and an answer other than 200

T = TypeVar("T")


class Client(JobSubmissionClient):
    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        """Ray sets no timeout, and would wait for ever on a head that went silent."""
        return super()._do_request(method, endpoint, **{"timeout": REQUEST_TIMEOUT_S, **options})


class Job:
    def __init__(self) -> None:
        self.id = f"orchestrator-{secrets.token_hex(6)}"
        self._stopping = False
        self._printed_chars = 0

    def interrupt(self, *_: object) -> None:
        if self._stopping:
            raise SystemExit(STOPPED)
        self._stopping = True

    def run(self, command: list[str], working_dir: Path | None) -> int:
        client = patiently(Client, FIRST_CONTACT_S)
        if self._stopping:
            return STOPPED
        runtime_env: dict[str, Any] = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_GRACE_S)}}
        if working_dir:
            runtime_env["working_dir"] = str(working_dir)
        patiently(lambda: self._submit(client, f"exec {shlex.join(command)}", runtime_env), FIRST_CONTACT_S)
        say(f"submitted {self.id}")
        while not (info := patiently(lambda: self._poll(client), OUTAGE_S)).status.is_terminal():
            with suppress(*TROUBLE):  # the next poll catches up
                self._print_log(client)
            time.sleep(POLL_S)
        try:
            patiently(lambda: self._print_log(client), FIRST_CONTACT_S)
        except TROUBLE as error:
            say(f"the end of the log is missing: {error}")
        return exit_code(info)

    def _submit(self, client: Client, entrypoint: str, runtime_env: dict[str, Any]) -> None:
        try:
            client.submit_job(entrypoint=entrypoint, submission_id=self.id, runtime_env=runtime_env)
        except RuntimeError as error:
            if f"{self.id} already exists" not in str(error):  # or else only an earlier answer was lost
                raise

    def _poll(self, client: Client) -> JobDetails:
        if self._stopping:
            client.stop_job(self.id)  # each time: Ray does not confirm that the job heard it
        return client.get_job_info(self.id)

    def _print_log(self, client: Client) -> None:
        """Polled, since Ray's log stream can end or hang without an error, and cannot be resumed."""
        news = client.get_job_logs(self.id)[self._printed_chars :]
        print(news, end="", flush=True)
        self._printed_chars += len(news)


def patiently(call: Callable[[], T], patience_s: float) -> T:
    deadline_s, warned = time.monotonic() + patience_s, False
    while True:
        try:
            return call()
        except TROUBLE as error:
            if isinstance(error, AuthenticationError) or time.monotonic() > deadline_s:
                raise
            if not warned:
                say(f"trying again for {patience_s} s: {error}")
            warned = True
        time.sleep(POLL_S)


def exit_code(info: JobDetails) -> int:
    if info.status == JobStatus.SUCCEEDED:
        return 0
    if info.status == JobStatus.STOPPED:
        say("the job was stopped")
        return STOPPED
    code = info.driver_exit_code
    if not code:
        say(f"the job failed: {info.message}")
        return 1
    return code if code > 0 else 128 - code  # a signal, as a shell reports it


def say(text: str) -> None:
    print(f"submit: {text}", file=sys.stderr, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--address",
        metavar="URL",
        default=os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or LOCAL_HEAD,
        help=f"default: $RAY_API_SERVER_ADDRESS, $RAY_ADDRESS or {LOCAL_HEAD}",
    )
    parser.add_argument("--working-dir", metavar="DIR", type=Path, help="uploaded; the job starts in it")
    parser.add_argument("command", metavar="COMMAND", nargs="+", help="after --; no shell expands it")
    arguments = parser.parse_args()
    if arguments.working_dir and not arguments.working_dir.is_dir():
        parser.error(f"not a folder: {arguments.working_dir}")
    os.environ["RAY_API_SERVER_ADDRESS"] = arguments.address  # Ray lets its variables beat an argument

    job = Job()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, job.interrupt)
    try:
        return job.run(arguments.command, arguments.working_dir)
    except (*TROUBLE, ValueError, AuthenticationError) as error:
        say(f"gave up on {job.id}, which goes on if it was submitted: {error}")
        return 1


if __name__ == "__main__":
    sys.exit(main())
