"""Measure the newest engine versions against the accepted baseline. Exits 3 on a confirmed regression."""

from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from orchestrator.cli.arguments import Arguments, Parser
from orchestrator.errors import EXIT_INCOMPLETE, Stopped, UsageError
from orchestrator.store.location import output_folder, writable_store
from orchestrator.terminal import say, show
from orchestrator.text import escaped, one_line
from orchestrator.workflows.delivery import Delivery


def main(argv: list[str]) -> int:
    parser = Parser("nightly", __doc__)
    parser.add_argument("--summary", metavar="FILE", type=Path, help="also write the Markdown summary there")
    delivery = Delivery()
    arguments = parser.parse(argv)
    try:
        summary, code = _one_night(arguments)
    except (Exception, KeyboardInterrupt) as error:  # a night that fails in silence looks like a good one
        reason = one_line(error if isinstance(error, UsageError | Stopped) else repr(error), 1000)
        _deliver(f"## The nightly run failed\n\n{escaped(reason)}\n", arguments.summary, delivery)
        raise
    show(summary.removesuffix("\n"))
    is_delivered = _deliver(summary, arguments.summary, delivery)
    return code if is_delivered else max(code, EXIT_INCOMPLETE)


def _one_night(arguments: Arguments) -> tuple[str, int]:
    if arguments.summary and not arguments.summary.parent.is_dir():
        raise UsageError(f"--summary: there is no folder {arguments.summary.parent}")
    config = arguments.config()
    store = writable_store(config.output_dir)
    with ExitStack() as stack:
        lock = output_folder(config.output_dir) / f"nightly-{quote(config.name, safe='')[:200]}.lock"
        try:
            stack.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise UsageError(
                f"the last night of {config.name} is still running; limit it with timeouts.sweep_s"
            ) from None

        from orchestrator.workflows.nightly import Night

        return Night(config, arguments.overrides, arguments.catalog, store).run()


def _deliver(summary: str, file: Path | None, delivery: Delivery) -> bool:
    problems = delivery.deliver(summary, file)
    for problem in problems:
        say(f"error: {problem}")
    return not problems
