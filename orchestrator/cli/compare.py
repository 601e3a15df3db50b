"""Compare two sets of results, cell by cell and metric by metric. Exits 3 on a regression."""

import argparse
import sys
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.analysis.comparison import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser, existing_store_of
from orchestrator.cli.comparison_output import EXIT_REGRESSION, FORMATS, print_comparison
from orchestrator.config.compose import compose
from orchestrator.errors import UsageError, unknown
from orchestrator.results.fields import Row
from orchestrator.results.foreign import read_results
from orchestrator.results.setups import Described

if TYPE_CHECKING:
    from orchestrator.results.tracking import Tracker

BASELINE = "baseline"


def main(argv: list[str]) -> int:
    parser = Parser("compare", __doc__)
    what = "a sweep's id, `latest`, `previous`, a backend as the grid names it, or a result file or folder"
    parser.add_argument("base", metavar="BASE", help=f"{what}; or `baseline`, the sweep last accepted")
    parser.add_argument("new", metavar="NEW", help=what)
    parser.add_format(*FORMATS)
    arguments = parser.parse(argv)
    policy = policy_for(compose(arguments.overrides, arguments.catalog).compare)
    sources = _Sources(arguments)
    new = sources.rows(arguments.new, other=arguments.base)
    compared = compare(pair_up(sources.rows(arguments.base, other=arguments.new), new), policy)
    print_comparison(compared, sources.setups, arguments.format)
    if any(pair.regressed for pair in compared):
        return EXIT_REGRESSION
    return int(any(row["status"] in ("failed", "invalid") for row in new))


class _Sources:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._name: str | None = None  # of the sweep that was read first
        self.setups: dict[str, Described] = {}

    @cached_property
    def _tracker(self) -> "Tracker":
        store = existing_store_of(self._arguments)
        from orchestrator.results.tracking import Tracker  # slow, and two files do not need it

        return Tracker(store, create=False)

    def rows(self, reference: str, other: str) -> list[Row]:
        path = Path(reference).expanduser()
        if (
            reference not in ("latest", "previous")
            and path.exists()
            and not self._is_backend(path, reference)
        ):
            rows, passed_over = read_results(path)
            print(*passed_over, sep="\n", end="\n" * bool(passed_over), file=sys.stderr)
            return rows
        if "@" not in reference and ("/" in reference or path.suffix.lower() in (".json", ".jsonl", ".txt")):
            raise UsageError(f"there is no file or folder {reference}")
        sweeps = self._tracker.sweeps()
        with_it = [sweep for sweep in sweeps if reference in sweep["backends"]]
        if with_it:  # a sweep that ran both side by side is the better evidence
            sweep = next((sweep for sweep in with_it if other in sweep["backends"]), with_it[0])
        elif reference == BASELINE:
            if not (accepted := self._tracker.baseline(self._name)):
                raise UsageError("no such sweep is accepted yet; choose one with: history --accept SWEEP")
            sweep = accepted
        elif reference in ("latest", "previous") or any(
            reference in (s["id"], s["run_id"]) for s in self._tracker.sweeps(side_sweeps=True)
        ):
            sweep = self._tracker.find_sweep(reference)
        else:
            names = [name for sweep in sweeps[:20] for name in (sweep["id"], *sweep["backends"])]
            raise unknown("sweep, backend or file", reference, {"latest", "previous", *names})
        stored = self._tracker.results(sweep)
        self.setups |= stored.setups
        self._name = sweep["name"]
        return [row for row in stored.cells if not with_it or row["backend"] == reference]

    def _is_backend(self, path: Path, reference: str) -> bool:
        """A folder may be named like a backend, as a checkout of vllm is. `./vllm` means the folder."""
        if "/" in reference or not path.is_dir():
            return False
        try:
            return any(reference in sweep["backends"] for sweep in self._tracker.sweeps())
        except UsageError:
            return False
