"""Finish an interrupted sweep: measure what is missing, and give MLflow what it lacks."""

from orchestrator.cli.arguments import Parser
from orchestrator.cli.ending import print_ending
from orchestrator.store.location import locate_store, output_folder
from orchestrator.terminal import say
from orchestrator.workflows.resuming import find_journal, resume


def main(argv: list[str]) -> int:
    parser = Parser("resume", __doc__)
    parser.add_optional_sweep(None, "the newest unfinished")
    arguments = parser.parse(argv)
    output_dir = output_folder(arguments.config().output_dir)
    journal = find_journal(output_dir, arguments.sweep)
    if not journal and locate_store(str(output_dir)).absent:
        from orchestrator.cli import rebuild

        return rebuild.main(argv)
    if not journal:
        say(f"No sweep in {output_dir} is left to finish.")
        return 0
    return print_ending(resume(journal, arguments.overrides, arguments.catalog))
