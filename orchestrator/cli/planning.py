"""From a command line to the plan for this machine or cluster."""

import os
import sys
from importlib.util import find_spec

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import at_cpu_size, compose
from orchestrator.config.schema import Config
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError
from orchestrator.plan.grid import make_plan
from orchestrator.plan.records import Hardware, Plan
from orchestrator.worker.gpus import visible_gpus


def plan_for(overrides: list[str], catalog: Catalog, hardware: Hardware | None = None) -> Plan:
    """For the hardware that is here, unless other is given."""
    config = compose(overrides, catalog)
    if not config.ray.embedded and config.ray.gpus is not None:
        raise UsageError("ray.gpus is for the embedded Ray; a cluster at ray.address has its own")
    _refuse_idle_overrides(overrides, config)
    hardware = hardware or _hardware_here(config)
    smaller = None if hardware.has_gpu else at_cpu_size(overrides, catalog)
    plan = make_plan(compose(smaller, catalog) if smaller else config, catalog, hardware)
    if smaller:
        print(
            f"No GPU here, so {config.name} runs at its CPU size. For the full size: plan assume_gpu=h100",
            file=sys.stderr,
        )
    elif not hardware.has_gpu and any(
        launch.setup.backend.gpus is None and not launch.setup.backend.url for launch in plan.groups
    ):
        print("No GPU here, so the engines run on the CPU.", file=sys.stderr)
    return plan


def _refuse_idle_overrides(overrides: list[str], config: Config) -> None:
    given = {key: value for key, _, value in (word.lstrip("+").partition("=") for word in overrides)}
    for axis, values in config.grid.items():
        if values and given.get(f"workload.{axis}", "null") != "null" and f"grid.{axis}" not in given:
            raise UsageError(f"workload.{axis} would change nothing, as {axis} is an axis; set grid.{axis}")


def _hardware_here(config: Config) -> Hardware:
    # A cluster is always expected to have GPUs: falling back there would go unnoticed.
    gpus = visible_gpus().describe() if config.ray.embedded else []
    has_gpu = not config.ray.embedded or bool(len(gpus) if config.ray.gpus is None else config.ray.gpus)
    # A sweep that names a GPU is refused without one, never run on the CPU.
    has_gpu |= bool(config.assume_gpu or config.grid.get("gpu_type"))
    smallest = min(gpus, key=lambda gpu: gpu["memory_bytes"] or 0, default={})
    return Hardware(has_gpu, smallest.get("memory_bytes"), smallest.get("name") or "")


def refuse_unrunnable(plan: Plan) -> None:
    """What stops a sweep, but not a plan."""
    if not plan.groups:
        raise UsageError(f"every cell would be skipped; the first: {plan.cells[0].skip_reason}")
    for launch in plan.groups:
        backend, name = launch.setup.backend, launch.setup.backend_name
        if problem := engine_for(backend.kind).why_not_runnable(backend, on_gpu=bool(launch.setup.gpus)):
            raise UsageError(f"backend '{name}' {problem}")
        variable = backend.api_key_env
        if (
            variable
            and plan.config.ray.embedded
            and not (os.environ.get(variable) or backend.env.get(variable))
        ):
            raise UsageError(f"backend '{name}': api_key_env must name a variable that is set; export it")

    if plan.config.quality.tasks:
        if all(launch.setup.dummy_weights for launch in plan.groups):
            raise UsageError(
                "quality.tasks needs real weights; set dummy_weights=false, and leave out mla:RANK"
            )
        if not find_spec("lm_eval"):
            raise UsageError("quality.tasks needs lm-eval; install this package with its extra: [eval]")
