"""Picks the verb. Each is a module with a `main`, imported only when it is used."""

import os
import signal
import sys
from importlib import import_module

from orchestrator.errors import EXIT_INTERRUPTED, EXIT_USAGE, Stopped, UsageError, one_line, unknown
from orchestrator.redaction import Redactor

VERBS = (
    "plan",
    "resume",
    "nightly",
    "list",
    "export",
    "report",
    "compare",
    "history",
    "bisect",
    "import",
    "ui",
)


def main(argv: list[str]) -> int:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        verb = "run"
        if argv and not argv[0].startswith(("-", "~")) and "=" not in argv[0]:
            verb, *argv = argv
            if verb not in VERBS:
                raise unknown("verb", verb, VERBS, f", or run a sweep with +sweep={verb}")
        return int(import_module(f"orchestrator.cli.{verb}").main(argv))
    except (UsageError, Stopped) as error:
        print(f"error: {Redactor(argv).text(one_line(error))}", file=sys.stderr)
        return EXIT_USAGE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # as in `export | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
