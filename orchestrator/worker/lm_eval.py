"""Runs lm-eval's tasks against a live launch, in a process of their own."""

import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from orchestrator.records.config import Config, Quality
from orchestrator.records.failure import LaunchError
from orchestrator.records.result import Score
from orchestrator.worker.bench import Bench, ProbeError
from orchestrator.worker.process import GuardedProcess
from orchestrator.worker.runtime import working_folder

CONCURRENCY = 16
LARGEST_SCORE = 1e30  # stands for an infinite perplexity, which JSON cannot hold
_LOAD_TASKS = (
    "import sys; from lm_eval.tasks import TaskManager;"
    "TaskManager(include_path=sys.argv[1] or None).load(sys.argv[2:])"
)
Scores = dict[str, Score]  # by task/metric


def evaluate(
    bench: Bench, model_path: str, context_tokens: int, request_fields: dict[str, Any], cwd: str
) -> Scores:
    quality: Quality = bench.config.quality
    # Without a tokenizer, lm-eval can run the tasks that generate text, but not those that rank choices.
    has_tokenizer = Path(model_path).is_absolute() and any(Path(model_path).glob("tokenizer*"))
    model_args = {
        "base_url": f"{bench.target.url.rstrip('/').removesuffix('/v1')}/v1/completions",
        "model": bench.served_model,
        "num_concurrent": CONCURRENCY,
        "max_length": context_tokens - 2,
        "timeout": int(bench.config.timeouts.stall_s),
        "tokenizer_backend": "none",
    }
    if has_tokenizer:
        model_args |= {"tokenizer_backend": "huggingface", "tokenizer": model_path}
    options = {
        "model": "local-completions",
        "model_args": json.dumps(model_args),
        "tasks": ",".join(quality.tasks),
        "limit": quality.limit,
        "num_fewshot": quality.shots,
        "include_path": quality.include_path,
        "gen_kwargs": json.dumps({"top_p": 1.0, "repetition_penalty": 1.0, **request_fields}),
    }
    env = {
        "OPENAI_API_KEY": bench.target.api_key or "",
        **_dataset_variables(bench.config),
        "no_proxy": ",".join([bench.target.host, os.environ.get("no_proxy", "")]),
    }
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            f"--{name}={value}"
            for name, value in {**options, "output_path": folder}.items()
            if value is not None
        ]
        command = [sys.executable, "-P", "-m", "lm_eval", "run", *flags]
        started_s = time.monotonic()
        with GuardedProcess(command, os.environ | env, working_folder(cwd), grace_s=0) as process:
            if process.wait(bench.config.timeouts.cell_s) is None:
                raise ProbeError(
                    f"lm-eval was stopped after {time.monotonic() - started_s:.0f} s (timeouts.cell_s)"
                )
            saved = next(Path(folder).rglob("results*.json"), None)
            if not saved:
                raise ProbeError(f"lm-eval {process.how_it_ended()}")
        return _scores(json.loads(saved.read_text())["results"], quality.tasks)


def fetch_tasks(config: Config) -> None:
    """Without the hub, the library `datasets` later takes what it finds in its cache."""
    quality = config.quality
    command = [sys.executable, "-P", "-c", _LOAD_TASKS, quality.include_path or "", *quality.tasks]
    with GuardedProcess(command, os.environ | _dataset_variables(config), None, grace_s=0) as process:
        if process.wait(None):
            raise LaunchError(f"lm-eval {process.how_it_ended()}")


def _dataset_variables(config: Config) -> dict[str, str]:
    return {"HF_DATASETS_CACHE": str(config.cache_path / "datasets"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}


def _scores(results: dict[str, dict[str, Any]], asked: tuple[str, ...]) -> Scores:
    """A group of tasks gives its own score, and not also those of its members."""
    scores: Scores = {}
    for task in [task for task in asked if task in results] or results:
        for key, value in results[task].items():
            metric, comma, variant = key.partition(",")
            if comma and _is_figure(value) and not metric.endswith("_stderr"):
                error = results[task].get(f"{metric}_stderr,{variant}")
                name = f"{task}/{metric}" + ("" if variant == "none" else f"/{variant}")
                scores[name] = Score(min(float(value), LARGEST_SCORE), error if _is_figure(error) else None)
    return scores


def _is_figure(value: object) -> bool:
    """lm-eval also writes "N/A" and NaN."""
    return isinstance(value, int | float) and not math.isnan(value)
