"""The sample that the notebooks open. `python sample.py OUTPUT_DIR` replaces it with that folder's sweeps."""

import atexit
import json
import shutil
import sys
import tempfile
from datetime import datetime
from functools import partial
from pathlib import Path

import msgspec

from orchestrator.records.sweep import SweepResults
from orchestrator.store.evidence import Evidence
from orchestrator.store.location import store_in
from orchestrator.store.tracking import Tracker
from orchestrator.store.whole_sweep import store_whole

SAMPLE = Path(__file__).with_name("sample")


def unpack(folder: Path | None = None) -> Path:
    """Into an MLflow store of its own, by default a temporary one. Returns its output_dir."""
    if not folder:
        folder = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    tracker = Tracker(store_in(folder), create=True)
    for sweep in reversed(json.loads((SAMPLE / "sweeps.json").read_text())):
        source = SAMPLE / sweep["id"]
        store_whole(
            tracker,
            sweep["id"],
            sweep["name"],
            msgspec.json.decode((source / "results.json").read_bytes(), type=SweepResults),
            partial(evidence_of, source),
            int(1000 * datetime.fromisoformat(sweep["started"]).timestamp()),
            sweep["purpose"],
        )
        if sweep["accepted"]:
            tracker.accept(tracker.find_sweep(sweep["id"]).run_id, sweep["accepted"])
    return folder


def evidence_of(source: Path, cell: int) -> Evidence:
    file = source / f"{cell}.parquet"
    return Evidence(requests_parquet=file.read_bytes() if file.exists() else b"")


def pack(output_dir: str) -> None:
    tracker = Tracker(store_in(output_dir).existing(), create=False)
    sweeps = tracker.all_sweeps()
    shutil.rmtree(SAMPLE, ignore_errors=True)
    for sweep in sweeps:
        target = SAMPLE / sweep.id
        target.mkdir(parents=True)
        (target / "results.json").write_bytes(msgspec.json.encode(tracker.results(sweep)))
        for cell, content in tracker.cell_files(sweep, "requests.parquet", None):
            (target / f"{cell}.parquet").write_bytes(content)
    listed = [
        {key: getattr(sweep, key) for key in ("id", "name", "started", "accepted", "purpose")}
        for sweep in sweeps
    ]
    (SAMPLE / "sweeps.json").write_text(json.dumps(listed, indent=1))


if __name__ == "__main__":
    pack(sys.argv[1])
