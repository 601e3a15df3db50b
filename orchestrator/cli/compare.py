"""Compare two sets of results, cell by cell and metric by metric. Exits 3 on a regression."""

from typing import TYPE_CHECKING

from orchestrator.analysis.comparison import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser
from orchestrator.cli.comparison_output import FORMATS, print_comparison
from orchestrator.errors import EXIT_REGRESSION
from orchestrator.results.sources import Sources
from orchestrator.results.store import existing_store

if TYPE_CHECKING:
    from orchestrator.results.tracking import Tracker


def main(argv: list[str]) -> int:
    parser = Parser("compare", __doc__)
    what = "a sweep's id, `latest`, `previous`, a backend as the grid names it, or a result file or folder"
    parser.add_argument("base", metavar="BASE", help=f"{what}; or `baseline`, the sweep last accepted")
    parser.add_argument("new", metavar="NEW", help=what)
    parser.add_format(*FORMATS)
    arguments = parser.parse(argv)
    config = arguments.config()
    policy, sources = policy_for(config.compare), Sources(lambda: _open(config.output_dir))
    base, new = sources.sides(arguments.base, arguments.new)
    compared = compare(pair_up(base, new), policy)
    print_comparison(compared, sources.setups, arguments.format)
    if any(pair.regressed for pair in compared):
        return EXIT_REGRESSION
    return int(any(row["status"] in ("failed", "invalid") for row in new))


def _open(output_dir: str) -> "Tracker":
    store = existing_store(output_dir)
    from orchestrator.results.tracking import Tracker

    return Tracker(store, create=False)
