"""Results as pandas frames and matplotlib figures. See docs/python.md."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from matplotlib.figure import Figure

from orchestrator.analysis.comparison import compare
from orchestrator.analysis.history import histories
from orchestrator.analysis.naming import further_axes
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import policy_for
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.errors import UsageError
from orchestrator.load.records import SCHEMA
from orchestrator.report.contents import gather
from orchestrator.report.page import charts
from orchestrator.report.summary import headline
from orchestrator.report.verdicts import records_of
from orchestrator.results.fields import COUNTS, MEASURES
from orchestrator.results.sources import Sources
from orchestrator.results.store import locate_store, store_in
from orchestrator.results.tracking import Tracker

__all__ = ["Results", "UsageError"]


class Results:
    """The sweeps in a folder. Without one, those at MLFLOW_TRACKING_URI, or else in ./runs.

    A sweep is an id, "latest" or "previous".
    `overrides` are as on the command line, such as "gpu_hour_price=2.5". Mistakes raise UsageError.
    """

    def __init__(self, output_dir: str | Path | None = None, overrides: Iterable[str] = ()) -> None:
        self._config = compose(list(overrides), Catalog())
        self._policy = policy_for(self._config.compare)
        store = store_in(output_dir) if output_dir else locate_store(self._config.output_dir)
        self._tracker = Tracker(store.existing(), create=False)

    def sweeps(self) -> pd.DataFrame:
        """Newest first."""
        columns = ["id", "name", "started", "status", "cells", "backends", "accepted"]
        frame = pd.DataFrame(self._tracker.sweeps(side_sweeps=True), columns=columns)
        return frame.assign(
            started=pd.to_datetime(frame["started"], utc=True), accepted=frame["accepted"].notna()
        )

    def cells(self, sweep: str = "latest") -> pd.DataFrame:
        """One row for each cell, with the fields of `export`. What was not measured is NaN."""
        frame = pd.DataFrame(self._tracker.results(self._tracker.find_sweep(sweep)).cells)
        return frame.astype(
            {name: float for name in COUNTS + MEASURES if name in frame and frame[name].isna().any()}
        )

    def requests(
        self, sweep: str = "latest", cells: Iterable[int] | None = None, warmup: bool = False
    ) -> pd.DataFrame:
        """One row for each request, with its cell's axes and status. `cells` are row numbers of `cells()`."""
        found = self._tracker.find_sweep(sweep)
        rows, frames = self._tracker.results(found).cells, []
        if len(rows) < found["cells"]:
            raise UsageError(f"MLflow has only part of sweep {found['id']}; `resume` it first")
        axes = ["model", "backend", "input_len", "compression_method", *further_axes(rows), "status"]
        for index, content in self._tracker.cell_files(found, "requests.parquet", cells):
            frame = pq.read_table(pa.BufferReader(content)).to_pandas()
            frames.append(
                frame.assign(cell=index, **{axis: [rows[index].get(axis)] * len(frame) for axis in axes})
            )
        columns = ["cell", *axes, *SCHEMA.names]
        table = (
            pd.concat(frames).sort_values("cell", kind="stable")[columns]
            if frames
            else pd.DataFrame(columns=columns)
        )
        return (table if warmup else table[~table["warmup"].astype(bool)]).reset_index(drop=True)

    def compare(self, base: str = "previous", new: str = "latest") -> pd.DataFrame:
        """One row for each cell and metric. It takes whatever the verb `compare` does."""
        sources = Sources(lambda: self._tracker)
        base_rows, new_rows = sources.sides(base, new)
        return pd.DataFrame(records_of(compare(pair_up(base_rows, new_rows), self._policy), sources.setups))

    def history(self, name: str | None = None) -> pd.DataFrame:
        """One row for each sweep, cell and metric. Where a step or a drift begins, `change` says which."""
        points = []
        for series in histories(self._tracker.cells_by_sweep(name), self._policy):
            cell = {
                key: value
                for key, value in series.items()
                if key not in ("points", "changes", "regressed", "now_fails")
            }
            changes = {change["first_sweep"]: change for change in reversed(series["changes"])}  # a step wins
            for point in series["points"]:
                change = changes.get(point["sweep"], {})
                found = {
                    "change": change.get("kind"),
                    "change_pct": change.get("change_pct"),
                    "verdict": change.get("verdict"),
                }
                points.append(
                    cell
                    | point
                    | found
                    | {
                        "started": pd.Timestamp(point["started"]).tz_convert("UTC"),
                        "accepted": bool(point["accepted"]),
                    }
                )
        return pd.DataFrame(points)

    def answer(self, sweep: str = "latest") -> list[str]:
        """The sentences that the report leads with."""
        contents = gather(self._tracker, sweep, self._config)
        return [*headline(contents), *contents.stored.conclusions]

    def figures(self, sweep: str = "latest", **where: object) -> dict[str, Figure]:
        """The report's charts, by title. Keywords select cells, as in `model="qwen2.5-7b"`."""
        contents = gather(
            self._tracker, sweep, self._config, {key: str(value) for key, value in where.items()}
        )
        return {chart.title: chart.figure for chart in charts(contents)}
