"""How a sweep ended."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.compose import override
from orchestrator.errors import EXIT_INCOMPLETE, EXIT_INTERRUPTED
from orchestrator.records.sweep import SweepResults
from orchestrator.records.verdict import Compared
from orchestrator.store.journal import Journal
from orchestrator.workflows.exit_codes import Exit, exit_for_comparison


@dataclass(frozen=True)
class Ending:
    journal: Journal
    stored: SweepResults
    compared: list[Compared]
    in_mlflow: bool
    stop: BaseException | None  # what ended it early

    @property
    def exit_code(self) -> int:
        if isinstance(self.stop, KeyboardInterrupt):
            return EXIT_INTERRUPTED
        is_whole = self.in_mlflow and not self.stop and self.stored.is_fine
        return max(self.judged.code, 0 if is_whole else EXIT_INCOMPLETE)

    @property
    def judged(self) -> Exit:
        return exit_for_comparison(self.compared) if self.compared else Exit(0)

    @property
    def unfinished(self) -> list[str]:
        """What is missing, and how to get it."""
        lines = []
        if self.stop:
            lines.append(f"The sweep stopped early: {str(self.stop) or 'it was interrupted'}.")
        if not self.in_mlflow:
            lines.append(f"MLflow lacks part of the sweep. Its measurements are in {self.journal.folder}.")
        if not self.journal.is_done and (lines or not self.stored.is_fine):
            command = f"python -m orchestrator resume {self.journal.sweep_id}"
            output_dir = self.journal.output_dir
            if output_dir != Path("runs").absolute():
                command += f" {shlex.quote(override('output_dir', str(output_dir)))}"
            lines.append(f"To finish it: {command}")
        return lines
