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

from orchestrator.results.records import Stored
from orchestrator.results.store import store_in
from orchestrator.results.tracking import Tracker
from orchestrator.results.whole_sweep import store_whole

SAMPLE = Path(__file__).with_name("sample")


def unpack(folder: Path | None = None) -> Path:
    """Into an MLflow store of its own, by default a temporary one. Returns its output_dir."""
    if not folder:
        atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()), ignore_errors=True)
    tracker = Tracker(store_in(folder), create=True)
    for sweep in reversed(json.loads((SAMPLE / "sweeps.json").read_text())):
        source = SAMPLE / sweep["id"]
        store_whole(
            tracker,
            sweep["id"],
            sweep["name"],
            msgspec.json.decode((source / "results.json").read_bytes(), type=Stored),
            partial(files_of, source),
            int(1000 * datetime.fromisoformat(sweep["started"]).timestamp()),
        )
        if sweep["accepted"]:
            tracker.accept(tracker.find_sweep(sweep["id"]))
    return folder


def files_of(source: Path, cell: int) -> dict[str, bytes]:
    file = source / f"{cell}.parquet"
    return {"requests.parquet": file.read_bytes()} if file.exists() else {}


def pack(output_dir: str) -> None:
    tracker = Tracker(store_in(output_dir).existing(), create=False)
    sweeps = tracker.sweeps(side_sweeps=True)
    shutil.rmtree(SAMPLE, ignore_errors=True)
    for sweep in sweeps:
        (target := SAMPLE / sweep["id"]).mkdir(parents=True)
        (target / "results.json").write_bytes(msgspec.json.encode(tracker.results(sweep)))
        for cell, content in tracker.cell_files(sweep, "requests.parquet", None):
            (target / f"{cell}.parquet").write_bytes(content)
    listed = [{key: sweep[key] for key in ("id", "name", "started", "accepted")} for sweep in sweeps]
    (SAMPLE / "sweeps.json").write_text(json.dumps(listed, indent=1))


if __name__ == "__main__":
    pack(sys.argv[1])
