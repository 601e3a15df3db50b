"""How a sweep ended, and what the user is told."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.comparison import Compared
from orchestrator.cli.comparison_output import print_comparison
from orchestrator.cli.output import print_results
from orchestrator.config.compose import override
from orchestrator.errors import EXIT_INCOMPLETE, EXIT_INTERRUPTED, EXIT_REGRESSION
from orchestrator.results.fields import is_fine
from orchestrator.results.journal import Journal
from orchestrator.results.records import Stored


@dataclass(frozen=True)
class Ending:
    journal: Journal
    stored: Stored
    compared: list[Compared]
    in_mlflow: bool
    stop: BaseException | None  # what ended it early

    @property
    def exit_code(self) -> int:
        if isinstance(self.stop, KeyboardInterrupt):
            return EXIT_INTERRUPTED
        if any(pair.regressed for pair in self.compared):
            return EXIT_REGRESSION
        return 0 if self.in_mlflow and not self.stop and is_fine(self.stored.cells) else EXIT_INCOMPLETE

    @property
    def unfinished(self) -> list[str]:
        """What is missing, and how to get it."""
        lines = [f"The sweep stopped early: {str(self.stop) or 'it was interrupted'}."] if self.stop else []
        if not self.in_mlflow:
            lines.append(f"MLflow lacks part of the sweep. Its measurements are in {self.journal.folder}.")
        if not self.journal.is_done and (lines or not is_fine(self.stored.cells)):
            where = self.journal.folder.parent.parent
            elsewhere = (
                ""
                if where == Path("runs").absolute()
                else f" {shlex.quote(override('output_dir', str(where)))}"
            )
            lines.append(f"To finish it: python -m orchestrator resume {self.journal.sweep_id}{elsewhere}")
        return lines


def print_ending(ending: Ending) -> int:
    print_results(ending.stored)
    if ending.compared:
        print()
        print_comparison(ending.compared, ending.stored.setups, "table")
    if ending.in_mlflow:
        print(
            f"Sweep {ending.journal.sweep_id} is in MLflow. Open it with: python -m orchestrator ui",
            file=sys.stderr,
        )
    for line in ending.unfinished:
        print(line, file=sys.stderr)
    return ending.exit_code
