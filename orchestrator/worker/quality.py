"""Runs a launch's quality checks, each once, after the timed rounds."""

import time
from collections.abc import Container, Generator, Hashable
from dataclasses import dataclass, field

from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.plan.quality import has_quality, items_per_launch
from orchestrator.records.measurement import Activity, Answer, Measurement
from orchestrator.records.plan import Cell, Launch
from orchestrator.worker.bench import Bench, ProbeError
from orchestrator.worker.lm_eval import Scores, evaluate
from orchestrator.worker.recall import Examiner, prompt_tokens

MAX_CACHED_SHARE = 0.1


@dataclass
class _Found:
    kv_prompt_bytes: int | None = None
    answers: list[Answer] = field(default_factory=list)
    error: ProbeError | None = None


class QualityChecks:
    def __init__(self, launch: Launch, withdrawn: Container[int], cwd: str) -> None:
        self._launch, self._withdrawn, self._cwd = launch, withdrawn, cwd
        self._engine = engine_for(launch.setup.backend.kind)
        self._found: dict[tuple[Hashable, str], _Found] = {}  # by prompts and method
        self._scores: dict[str, Scores] = {}
        self.waited_s = 0.0  # while other engines had their turns

    def add_to(
        self, measurement: Measurement, cell: Cell, bench: Bench, model_path: str
    ) -> Generator[Activity, None, Measurement]:
        if self._has_questions(cell):
            if _key(cell) not in self._found:
                yield from self._examine(cell, bench)
            found = self._found[_key(cell)]
            if found.error:
                raise found.error
            measurement = replace(measurement, answers=found.answers, kv_prompt_bytes=found.kv_prompt_bytes)
        if bench.config.quality.tasks and has_quality(cell.setup, cell.method) and not self._launch.repeat:
            input_len = cell.workload.input_len
            fields = cell.method.request_fields(input_len) if input_len else {}
            if repr(fields) not in self._scores:
                yield from self._announce("running lm-eval", cell)
                context_tokens = self._launch.context_tokens
                self._scores[repr(fields)] = evaluate(bench, model_path, context_tokens, fields, self._cwd)
            measurement = replace(measurement, eval_scores=self._scores[repr(fields)])
        return measurement

    def _announce(self, doing: str, cell: Cell) -> Generator[Activity, None, None]:
        since_s = time.monotonic()
        yield Activity(doing, cell.index)
        self.waited_s += time.monotonic() - since_s

    def _has_questions(self, cell: Cell) -> bool:
        return cell.probed or self._engine.is_reference

    def _examine(self, cell: Cell, bench: Bench) -> Generator[Activity, None, None]:
        """Each prompt goes to all methods in turn, since a reference backend then prefills it only once."""
        cells = self._with_the_same_prompts(cell) if self._engine.is_reference else [cell]
        found = {one.index: _Found() for one in cells}
        examiners = {}
        for one in cells:
            try:
                if self._engine.is_reference:
                    found[one.index].kv_prompt_bytes = self._weigh(one, bench)
                if one.probed:
                    examiners[one.index] = Examiner(bench, one, self._launch.context_tokens)
            except ProbeError as error:
                found[one.index].error = error

        count = items_per_launch(bench.config.quality, cell) if examiners else 0
        cached_before = bench.sampler.read().cached_tokens_total
        for place in range(count):
            yield from self._announce(f"checking recall, item {place + 1} of {count}", cell)
            for index, examiner in list(examiners.items()):
                try:
                    found[index].answers += examiner.answers_to(self._launch.repeat * count + place)
                except ProbeError as error:
                    found[index].error = error
                    del examiners[index]
        cached_tokens = (bench.sampler.read().cached_tokens_total or 0) - (cached_before or 0)
        if self._shares_its_launch(cell) and cached_tokens > MAX_CACHED_SHARE * count * self._tokens(cell):
            found[cell.index].error = ProbeError(
                "the prefix cache held another method's prompts; turn it off in the backend's args"
            )
        self._found |= {_key(one): found[one.index] for one in cells}

    def _with_the_same_prompts(self, cell: Cell) -> list[Cell]:
        """Itself, and one cell for each other method that is still to be examined."""
        others = {
            _key(other): other
            for other in self._launch.cells
            if _prompts(other) == _prompts(cell) and other.index not in self._withdrawn
        }
        return [one for key, one in (others | {_key(cell): cell}).items() if key not in self._found]

    def _shares_its_launch(self, cell: Cell) -> bool:
        return any(prompts == _prompts(cell) for prompts, _ in self._found)

    def _tokens(self, cell: Cell) -> int:
        return prompt_tokens(cell, self._launch.context_tokens)

    def _weigh(self, cell: Cell, bench: Bench) -> int | None:
        """The bytes that one prompt takes in the cache."""
        prompter = bench.prompter(cell, time.monotonic() + bench.config.timeouts.cell_s)
        fields = self._engine.recall_fields("", None) or {}
        return bench.ask(prompter.prompt_of(self._tokens(cell), fields)).usage.kv_cache_bytes


def _prompts(cell: Cell) -> Hashable:
    workload = cell.workload
    return workload.input_len, cell.load.file_digest, workload.api, repr(workload.extra_body)


def _key(cell: Cell) -> tuple[Hashable, str]:
    return _prompts(cell), cell.method_name
