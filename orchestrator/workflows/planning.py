"""From a command line to the plan for this machine or cluster."""

import os
from collections.abc import Iterator
from importlib.util import find_spec

from msgspec.structs import replace

from orchestrator.analysis.planned import stand_in_note
from orchestrator.analysis.stopping import LEAST_LAUNCHES
from orchestrator.cluster.devices import is_a
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import at_cpu_size, compose, key_and_value, names_cpu_size
from orchestrator.engines import engine_for
from orchestrator.engines.builds import dotted, first_past_driver, release_of
from orchestrator.errors import UsageError
from orchestrator.inputs.grid import read_inputs
from orchestrator.plan.gpu_types import gpu_memory_bytes
from orchestrator.plan.grid import make_plan
from orchestrator.records.config import Config
from orchestrator.records.plan import Hardware, Plan
from orchestrator.terminal import say
from orchestrator.text import as_text, counted
from orchestrator.worker.gpus import Card, visible_gpus
from orchestrator.workflows.served_model import with_served_model

_ASSUMPTIONS = ("assume_gpu", "assume_cuda")


def plan_of(config: Config, catalog: Catalog, hardware: Hardware) -> Plan:
    return make_plan(config, read_inputs(config, catalog, hardware), hardware)


def plan_for(overrides: list[str], catalog: Catalog, hardware: Hardware | None = None) -> Plan:
    """What this command line would run here, unless other hardware is given."""
    config = _checked_config(overrides, catalog)
    if names_cpu_size(overrides):  # its vLLM is a build for CPUs, and would only hold a GPU
        if _names_a_gpu(config):
            raise UsageError("a CPU size takes no assume_gpu, assume_cuda or gpu_type; leave out `cpu/`")
        return _planned(config, catalog, Hardware(has_gpu=False))
    if not (hardware or config.ray.embedded):
        plan_of(config, catalog, Hardware(has_gpu=True))  # so that a mistake does not wait for Ray
        hardware = _hardware_of_cluster(config)
    hardware = hardware or _hardware_here(config)
    smaller = None if hardware.has_gpu else at_cpu_size(overrides, catalog)
    # At its CPU size, a sweep has no GPU named but by the command line.
    small_config = compose(smaller, catalog) if smaller else None
    if small_config and not _names_a_gpu(small_config):
        _say(f"No GPU here, so {config.name} runs at its CPU size. For the full size, add assume_gpu=h100")
        return _planned(small_config, catalog, hardware)
    plan = _planned(config, catalog, hardware)
    backends = (launch.setup.backend for launch in plan.groups)
    if not plan.hardware.has_gpu and any(backend.gpus is None and not backend.url for backend in backends):
        _say("No GPU here, so the engines run on the CPU.")
    return plan


def plan_to_show(overrides: list[str], catalog: Catalog) -> Plan:
    """Asks no cluster. A sweep that names its GPU is shown at its full size, which holds its findings."""
    config = _checked_config(overrides, catalog)
    if is_for_elsewhere(overrides, config):
        return plan_for(overrides, catalog, Hardware(has_gpu=True))
    hardware = _hardware_here(config)
    if hardware.has_gpu or not _names_a_gpu(config):
        return plan_for(overrides, catalog, hardware)
    if at_cpu_size(overrides, catalog):
        _say(f"This is the full size. With no GPU here, a run takes the CPU size: +sweep=cpu/{config.name}")
    return _planned(config, catalog, hardware)


def is_for_elsewhere(overrides: list[str], config: Config) -> bool:
    """For `plan` and `prepare`, a GPU that is typed in stands for another machine, whatever this one has."""
    typed = dict(map(key_and_value, overrides))
    return not config.ray.embedded or any(key in typed and getattr(config, key) for key in _ASSUMPTIONS)


def _checked_config(overrides: list[str], catalog: Catalog) -> Config:
    config = compose(overrides, catalog)
    if not config.ray.embedded and config.ray.gpus is not None:
        raise UsageError("ray.gpus is for the embedded Ray; a cluster at ray.address has its own")
    if config.assume_gpu:
        gpu_memory_bytes(config.assume_gpu)
    _refuse_idle_overrides(overrides, config)
    return with_served_model(config, catalog)


def _planned(config: Config, catalog: Catalog, hardware: Hardware) -> Plan:
    # A sweep that names a GPU is refused without one, never run on the CPU.
    hardware = replace(hardware, has_gpu=hardware.has_gpu or _names_a_gpu(config))
    if config.assume_cuda and not hardware.cuda:
        hardware = replace(hardware, cuda=release_of(str(config.assume_cuda)))
    plan = plan_of(config, catalog, hardware)
    for message in _departures(plan):
        _say(message)
    return plan


def _departures(plan: Plan) -> Iterator[str]:
    """Where the hardware has made the plan differ from what its file seems to say."""
    config, hardware = plan.config, plan.hardware
    setups = {launch.setup.backend_name: launch.setup for launch in plan.groups}
    if config.assume_gpu and hardware.gpu_memory_bytes and not is_a(hardware.gpu_name, config.assume_gpu):
        yield f"The {hardware.gpu_name} that is here counts, and not assume_gpu={config.assume_gpu}."
    for name, setup in setups.items():
        backend = setup.backend
        note = stand_in_note(setup)
        if note:
            yield f"{name}: {note}."
        is_default = "@" not in name and backend.version and backend.version == backend.default_version
        if is_default and hardware.cuda and first_past_driver(engine_for(backend.kind).builds, hardware.cuda):
            yield f"The driver supports CUDA {dotted(hardware.cuda)}, so {name} is {backend.version}."


def _names_a_gpu(config: Config) -> bool:
    return bool(config.assume_gpu or config.assume_cuda or config.grid.get("gpu_type"))


def _say(message: str) -> None:
    say(as_text(message))


def _refuse_idle_overrides(overrides: list[str], config: Config) -> None:
    given = dict(map(key_and_value, overrides))

    def is_idle(key: str, axis: str) -> bool:
        is_typed = given.get(key, "null") != "null"
        return is_typed and bool(config.grid.get(axis)) and f"grid.{axis}" not in given

    if is_idle("kv_budget", "kv_budget"):
        raise UsageError("kv_budget would change nothing, as it is an axis; set grid.kv_budget")
    for axis in config.grid:
        if is_idle(f"workload.{axis}", axis):
            raise UsageError(f"workload.{axis} would change nothing, as {axis} is an axis; set grid.{axis}")


def _hardware_here(config: Config) -> Hardware:
    cards = visible_gpus().cards()
    count = len(cards) if config.ray.gpus is None else config.ray.gpus
    return _hardware_with(cards) if count else Hardware(has_gpu=False)


def _hardware_of_cluster(config: Config) -> Hardware:
    """A cluster is always expected to have GPUs: falling back to the CPU there would go unnoticed."""
    from orchestrator.cluster.session import open_pool  # slow to import, and `plan` does without

    with open_pool(config) as pool:
        cards = [card for node in pool.nodes() for card in node.cards]
    hardware = _hardware_with(cards)
    if len({card.name for card in cards}) > 1:  # which of them runs the sweep is decided later
        return Hardware(has_gpu=True, cuda=hardware.cuda)
    return hardware


def _hardware_with(cards: list[Card]) -> Hardware:
    """The smallest card and the oldest driver, so that the plan suits them all."""
    if not cards:
        return Hardware(has_gpu=True)
    smallest = min(cards, key=lambda card: card.memory_bytes or 0)
    cuda = min((card.cuda for card in cards if card.cuda), default=None)
    return Hardware(True, smallest.memory_bytes, smallest.name, cuda)


def refuse_unrunnable(plan: Plan) -> None:
    """What stops a sweep, but not a plan."""
    if not plan.groups:
        skip = plan.cells[0].skip
        raise UsageError(f"every cell would be skipped; the first: {skip and skip.reason}")
    for launch in plan.groups:
        backend, name = launch.setup.backend, launch.setup.backend_name
        problem = engine_for(backend.kind).why_not_runnable(backend, on_gpu=bool(launch.setup.gpus))
        if problem:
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


def launch_count(plan: Plan) -> str:
    if plan.config.search.budget_s:
        return f"as many of {counted(len(plan.groups), 'launch')} as fit {plan.config.search.budget_s:,.0f} s"
    if plan.choices and plan.is_sequential:
        return f"{counted(len(plan.groups), 'launch')}, and more for the contenders"
    if not plan.is_sequential:
        return counted(plan.least_launches, "launch")
    compared = {index for pair in (*plan.pairs, *plan.compression_pairs) for index in pair}
    repeated = sum(any(cell.index in compared for cell in group.cells) for group in plan.groups)
    least = len(plan.groups) + repeated * (LEAST_LAUNCHES - 1)
    most = len(plan.groups) + repeated * (plan.config.compare.max_launches - 1)
    budget_s = plan.config.compare.budget_s
    or_budget = f" or has taken {budget_s:,.0f} s (compare.budget_s)" if budget_s else ""
    return f"{least} to {most} launches, until each comparison is decided{or_budget}"
