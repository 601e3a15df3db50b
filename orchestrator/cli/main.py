"""Picks the verb. Each is a module with a `main`, imported only when it is used."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module

from orchestrator.errors import EXIT_INTERRUPTED, EXIT_USAGE, Stopped, UsageError, unknown
from orchestrator.known_secrets import remember_secrets
from orchestrator.store.location import PRIVATE_MLFLOW
from orchestrator.terminal import say
from orchestrator.text import one_line

VERBS = (
    "plan",
    "check",
    "prepare",
    "resume",
    "rebuild",
    "nightly",
    "list",
    "delete",
    "export",
    "report",
    "compare",
    "history",
    "bisect",
    "explain",
    "import",
    "ui",
)


def run() -> None:
    """The program, however it was started."""
    # Searching MLflow's many objects for garbage, often and again at exit, would take a quarter of the time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.exit(main(sys.argv[1:]))


def main(argv: list[str]) -> int:
    _set_up_process()
    remember_secrets(*argv)
    try:
        verb = "run"
        if argv and not argv[0].startswith(("-", "~")) and "=" not in argv[0]:
            verb, *argv = argv
            if verb not in VERBS:
                raise unknown("verb", verb, VERBS, f", or run a sweep with +sweep={verb}")
        return int(import_module(f"orchestrator.cli.{verb}").main(argv))
    except (UsageError, Stopped) as error:
        say(f"error: {one_line(error)}")
        return EXIT_USAGE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # as in `export | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _set_up_process() -> None:
    """Here and not on import, since the Python API runs in the user's own process."""
    os.environ.update(PRIVATE_MLFLOW, HF_HUB_DISABLE_TELEMETRY="1")
    # It would repeat a request for minutes, even one that creates a run. The publisher tries again by itself.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
