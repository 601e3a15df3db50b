"""Measure the newest engine versions against the accepted baseline. Exits 3 on a confirmed regression."""

import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from orchestrator.cli.arguments import Arguments, Parser
from orchestrator.errors import EXIT_INCOMPLETE, Stopped, UsageError, one_line
from orchestrator.nightly.webhook import Webhook
from orchestrator.redaction import Redactor
from orchestrator.results.store import writable_store
from orchestrator.text import escaped


def main(argv: list[str]) -> int:
    parser = Parser("nightly", __doc__)
    parser.add_argument("--summary", metavar="FILE", type=Path, help="also write the Markdown summary there")
    webhook = Webhook()
    arguments = parser.parse(argv)
    try:
        summary, code = _one_night(arguments)
    except (Exception, KeyboardInterrupt) as error:  # a night that fails in silence looks like a good one
        reason = one_line(error if isinstance(error, UsageError | Stopped) else repr(error), 1000)
        _deliver(
            f"## The nightly run failed\n\n{escaped(Redactor(argv).text(reason))}\n",
            arguments.summary,
            webhook,
        )
        raise
    print(summary, end="")
    return code if _deliver(summary, arguments.summary, webhook) else code or EXIT_INCOMPLETE


def _one_night(arguments: Arguments) -> tuple[str, int]:
    if arguments.summary and not arguments.summary.parent.is_dir():
        raise UsageError(f"--summary: there is no folder {arguments.summary.parent}")
    config = arguments.config()
    store = writable_store(config.output_dir)
    with ExitStack() as stack:
        lock = Path(config.output_dir).expanduser() / f"nightly-{quote(config.name, safe='')[:200]}.lock"
        try:
            stack.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise UsageError(
                f"the last night of {config.name} is still running; limit it with timeouts.sweep_s"
            ) from None

        from orchestrator.nightly.night import Night

        return Night(config, arguments.overrides, arguments.catalog, store).run()


def _deliver(summary: str, file: Path | None, webhook: Webhook) -> bool:
    problems = [webhook.post(summary)]
    try:
        if file:
            file.write_text(summary, encoding="utf-8")
    except OSError as error:
        problems.append(f"cannot write the summary: {error}")
    for problem in filter(None, problems):
        print(f"error: {problem}", file=sys.stderr)
    return not any(problems)
