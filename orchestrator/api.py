"""Results as pandas frames and charts. See docs/python.md."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
import pandas as pd

from orchestrator.analysis.identity import BASIC_AXES
from orchestrator.analysis.naming import further_axes
from orchestrator.analysis.policy import policy_for
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.errors import UsageError
from orchestrator.load.table import SCHEMA, read_requests
from orchestrator.records.field import Number
from orchestrator.records.result import FIELDS, CellResult, field_of
from orchestrator.report.chart import Chart
from orchestrator.report.contents import gather
from orchestrator.report.formats import point_rows, result_rows, sweep_rows, verdict_rows
from orchestrator.report.page import charts
from orchestrator.report.pricing import priced
from orchestrator.report.summary import headline
from orchestrator.report.verdicts import verdict_lines
from orchestrator.store.evidence import REQUESTS_FILE
from orchestrator.store.location import locate_store, store_in
from orchestrator.store.tracking import Tracker
from orchestrator.workflows.comparing import compare_names, history_of

__all__ = ["Chart", "Results", "UsageError"]


class Results:
    """The sweeps in a folder. Without one, those at MLFLOW_TRACKING_URI, or else in ./runs.

    A sweep is an id, "latest" or "previous".
    `overrides` are as on the command line, such as "gpu_hour_price=2.5". Mistakes raise UsageError.
    """

    def __init__(self, output_dir: str | Path | None = None, overrides: Iterable[str] = ()) -> None:
        self._overrides = list(overrides)
        self._config = compose(self._overrides, Catalog())
        policy_for(self._config.compare)  # a mistake is named at once
        store = store_in(output_dir) if output_dir else locate_store(self._config.output_dir)
        self._tracker = Tracker(store.existing(), create=False)

    def sweeps(self) -> pd.DataFrame:
        """Newest first."""
        columns = ["id", "name", "started", "status", "cells", "backends", "accepted"]
        return _with_times(pd.DataFrame(sweep_rows(self._tracker.all_sweeps()), columns=columns))

    def cells(self, sweep: str = "latest") -> pd.DataFrame:
        """One row for each cell, with the fields of `export`. What was not measured is NaN."""
        stored = self._tracker.results(self._tracker.find_sweep(sweep))
        rows = result_rows(priced(stored, self._config).cells)
        frame = pd.DataFrame(msgspec.json.decode(msgspec.json.encode(rows)))  # with no type of ours in it
        numbers = [name for name, field in FIELDS.items() if isinstance(field.about, Number)]
        return frame.astype({name: float for name in numbers if name in frame and frame[name].isna().any()})

    def requests(
        self, sweep: str = "latest", cells: Iterable[int] | None = None, warmup: bool = False
    ) -> pd.DataFrame:
        """One row for each request, with its cell's axes and status. `cells` are row numbers of `cells()`."""
        found = self._tracker.find_sweep(sweep)
        results = self._tracker.results(found).cells
        if len(results) < found.cells:
            raise UsageError(f"MLflow has only part of sweep {found.id}; `resume` it first")
        fields = [*BASIC_AXES, *further_axes(results), field_of(CellResult.status)]
        columns = ["cell", *(field.name for field in fields), *SCHEMA.names]
        frames = []
        for index, content in sorted(self._tracker.cell_files(found, REQUESTS_FILE, cells)):
            frame = read_requests(content).to_pandas()
            # As lists, since a value may be a mapping.
            of_cell = {field.name: [field.of(results[index])] * len(frame) for field in fields}
            frames.append(frame.assign(cell=index, **of_cell)[columns])
        table: pd.DataFrame = pd.concat(frames) if frames else pd.DataFrame(columns=columns)
        if not warmup:
            table = table[~table["warmup"].astype(bool)]
        return table.reset_index(drop=True)

    def compare(self, base: str = "previous", new: str = "latest") -> pd.DataFrame:
        """One row for each cell and metric. It takes whatever the verb `compare` does."""
        comparison = compare_names(base, new, self._overrides, self._config.compare, lambda: self._tracker)
        lines = verdict_lines(comparison.compared, comparison.setups)
        return pd.DataFrame(verdict_rows(lines)).assign(cell=[line.cell_name for line in lines])

    def history(self, name: str | None = None) -> pd.DataFrame:
        """One row for each sweep, cell and metric. Where a step or a drift begins, `change` says which."""
        rows = point_rows(history_of(self._tracker, name, self._overrides, self._config.compare))
        return _with_times(pd.DataFrame(rows)) if rows else pd.DataFrame()

    def answer(self, sweep: str = "latest") -> list[str]:
        """The sentences that the report leads with."""
        contents = gather(self._tracker, sweep, self._config)
        return [*headline(contents), *contents.stored.conclusions]

    def figures(self, sweep: str = "latest", **where: object) -> dict[str, Chart]:
        """The report's charts, by title. Keywords select cells, as in `model="qwen2.5-7b"`."""
        selection = {name: str(values).split(",") for name, values in where.items()}
        contents = gather(self._tracker, sweep, self._config, selection)
        return {chart.title: chart for chart in charts(contents)}


def _with_times(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(
        started=pd.to_datetime(frame["started"], utc=True), accepted=frame["accepted"].notna()
    )
