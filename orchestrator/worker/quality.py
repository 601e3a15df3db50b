"""Runs a launch's quality checks, each once, after the timed rounds."""

import time
from collections.abc import Generator

from msgspec.structs import replace

from orchestrator.records.measurement import Activity, Measurement
from orchestrator.records.plan import Cell
from orchestrator.worker.bench import Bench
from orchestrator.worker.lm_eval import Scores, evaluate
from orchestrator.worker.recall import Recall, recall


class QualityChecks:
    def __init__(self, context_tokens: int, cwd: str) -> None:
        self._context_tokens, self._cwd = context_tokens, cwd
        self._recalls: dict[object, Recall] = {}
        self._scores: dict[str, Scores] = {}

    def add_to(
        self, measurement: Measurement, cell: Cell, bench: Bench, model_path: str
    ) -> Generator[Activity, None, Measurement]:
        workload = cell.workload
        if cell.probed:
            key = cell.method_name, workload.input_len, cell.load.file_digest, workload.api
            if key not in self._recalls:
                yield Activity("checking recall", cell.index)
                deadline_s = time.monotonic() + bench.config.timeouts.cell_s
                self._recalls[key] = recall(bench, cell, self._context_tokens, deadline_s)
            found = self._recalls[key]
            measurement = replace(measurement, retrieval_accuracy=found.accuracy, probe_answers=found.answers)
        if bench.config.quality.tasks and not cell.setup.dummy_weights:
            fields = cell.method.request_fields(workload.input_len) if workload.input_len else {}
            if repr(fields) not in self._scores:
                yield Activity("running lm-eval", cell.index)
                self._scores[repr(fields)] = evaluate(
                    bench, model_path, self._context_tokens, fields, self._cwd
                )
            measurement = replace(measurement, eval_scores=self._scores[repr(fields)])
        return measurement
