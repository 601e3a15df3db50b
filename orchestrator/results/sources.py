"""Finds the rows behind a name in a comparison: a sweep, a backend, the baseline, or another tool's files."""

import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import UsageError, unknown
from orchestrator.results.fields import Row
from orchestrator.results.foreign import read_results
from orchestrator.results.setups import Described

if TYPE_CHECKING:
    from orchestrator.results.tracking import Tracker

BASELINE = "baseline"


class Sources:
    def __init__(self, open_tracker: Callable[[], "Tracker"]) -> None:
        self._open_tracker = open_tracker  # slow, and two files do not need it
        self._name: str | None = None  # of the sweep that was read first
        self.setups: dict[str, Described] = {}

    @cached_property
    def _tracker(self) -> "Tracker":
        return self._open_tracker()

    def sides(self, base: str, new: str) -> tuple[list[Row], list[Row]]:
        new_rows = self._rows(new, other=base)  # first, since a baseline is that of its name
        return self._rows(base, other=new), new_rows

    def _rows(self, reference: str, other: str) -> list[Row]:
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
            if path.is_dir():
                print(
                    f"{path} means the backend in sweep {sweep['id']}; the folder is ./{path}",
                    file=sys.stderr,
                )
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
