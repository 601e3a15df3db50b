"""Fetch all that a sweep needs into cache_dir, and run nothing. For GPUs elsewhere, add assume_gpu=h100."""

from orchestrator.cli.arguments import Parser
from orchestrator.errors import EXIT_INCOMPLETE
from orchestrator.terminal import say, show
from orchestrator.text import as_text
from orchestrator.workflows.preparing import fetch_all, pinned_to_newest, plans_to_prepare


def main(argv: list[str]) -> int:
    parser = Parser("prepare", __doc__)
    parser.add_argument(
        "--newest",
        action="store_true",
        help="fetch the versions that `nightly` would take, and print the overrides that name them",
    )
    arguments = parser.parse(argv)
    plans = plans_to_prepare(arguments.overrides, arguments.catalog)
    pinning: list[str] = []
    if arguments.newest:
        plan, pinning = pinned_to_newest(plans, arguments.overrides, arguments.catalog)
        plans = [plan]
    if not fetch_all(plans):
        return EXIT_INCOMPLETE
    config = plans[0].config
    device = "GPUs" if plans[0].hardware.has_gpu else "a CPU (for GPUs elsewhere, add assume_gpu=h100)"
    say(as_text(f"{config.cache_path} has all that {config.name} needs on {device}."))
    for line in pinning:
        show(line)
    return 0
