"""Compare two sets of results, cell by cell and metric by metric. Exits 3 on a regression, 1 if in doubt."""

from typing import TYPE_CHECKING

from orchestrator.cli.arguments import Parser
from orchestrator.cli.comparison_output import FORMATS, print_comparison
from orchestrator.store.location import existing_store
from orchestrator.terminal import say
from orchestrator.workflows.comparing import compare_names
from orchestrator.workflows.exit_codes import exit_for_comparison

if TYPE_CHECKING:
    from orchestrator.store.tracking import Tracker


def main(argv: list[str]) -> int:
    parser = Parser("compare", __doc__)
    what = "a sweep's id, `latest`, `previous`, a backend as the grid names it, or a result file or folder"
    parser.add_argument("base", metavar="BASE", help=f"{what}; or `baseline`, the sweep last accepted")
    parser.add_argument("new", metavar="NEW", help=what)
    parser.add_format(*FORMATS)
    arguments = parser.parse(argv)
    config = arguments.config()
    comparison = compare_names(
        arguments.base, arguments.new, arguments.overrides, config.compare, lambda: _open(config.output_dir)
    )
    print_comparison(comparison.compared, comparison.setups, arguments.format)
    judged = exit_for_comparison(comparison.compared)
    if judged.doubt:
        say(judged.doubt)
    return judged.code


def _open(output_dir: str) -> "Tracker":
    store = existing_store(output_dir)
    from orchestrator.store.tracking import Tracker

    return Tracker(store, create=False)
