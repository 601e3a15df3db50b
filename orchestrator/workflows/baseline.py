"""Makes a sweep the baseline of its name."""

import time
from typing import TYPE_CHECKING

from orchestrator.records.sweep import Sweep
from orchestrator.store.journal import Journal

if TYPE_CHECKING:
    from orchestrator.store.tracking import Tracker


def accept(sweep: Sweep, tracker: "Tracker", output_dir: str) -> None:
    """In its journal too, so that `rebuild` knows."""
    now_s = time.time()
    tracker.accept(sweep.run_id, now_s)
    Journal.of(sweep.id, output_dir).mark_accepted(now_s)
