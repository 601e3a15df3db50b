"""Fetches all that a sweep needs into cache_dir."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from orchestrator.checks.storage import disk_checks, environments_bytes, find_weights
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose, override
from orchestrator.engines import engine_for
from orchestrator.engines.builds import OLDEST_DRIVER
from orchestrator.errors import UsageError
from orchestrator.records.config import Config
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Hardware, Plan, Setup
from orchestrator.terminal import say
from orchestrator.text import as_text, one_line
from orchestrator.worker.environments import cached_environment, ensure_python, ours_to_install
from orchestrator.worker.installer import packages_day
from orchestrator.worker.lm_eval import fetch_tasks
from orchestrator.worker.weights import copy_into_cache, is_in_cache, needs_download
from orchestrator.workflows.planning import is_for_elsewhere, plan_for, plan_of, refuse_unrunnable
from orchestrator.workflows.versions import newest_versions


def pinned_to_newest(plans: list[Plan], overrides: list[str], catalog: Catalog) -> tuple[Plan, list[str]]:
    """With the versions that `nightly` would take, and the overrides that name them."""
    if len(plans) > 1:
        raise UsageError("the newest versions depend on the nodes' driver; name it, as assume_cuda=12.8")
    newest = newest_versions(plans[0], catalog)
    pinning = [override(f"backends.{name}.version", version) for name, version in newest.found.items()]
    plan = plan_for([*overrides, *pinning], catalog, plans[0].hardware)
    for note in newest.notes:
        _say(note)
    return plan, pinning


def fetch_all(plans: list[Plan]) -> bool:
    """Returns whether it all arrived."""
    config = plans[0].config
    launches = [launch for plan in plans for launch in plan.groups]
    setups = [launch.setup for launch in launches if engine_for(launch.setup.backend.kind).installable]
    hub_ids = sorted({setup.model.path for setup in setups if needs_download(setup)})
    _refuse_what_cannot_be_fetched(setups, hub_ids, config)
    failures = 0
    for name, fetch in dict(_steps(setups, hub_ids, config)).items():
        _say(f"fetching {name}")
        try:
            fetch()
        except (LaunchError, OSError) as error:
            failures += 1
            _say(f"error: {name}: {error}")
    folders = {
        _label(setup): cached_environment(setup, config.cache_path) for setup in ours_to_install(setups)
    }
    for label, folder in folders.items():
        if folder:
            _say(f"{label} has the packages of {packages_day(folder)}")
    return not failures


def _say(message: str) -> None:
    say(as_text(one_line(message)))


def plans_to_prepare(overrides: list[str], catalog: Catalog) -> list[Plan]:
    """The default versions depend on the driver. Where that is unknown, there is a plan for each kind."""
    config = compose(overrides, catalog)
    plan = plan_for(overrides, catalog, Hardware(True) if is_for_elsewhere(overrides, config) else None)
    refuse_unrunnable(plan)
    backends = [launch.setup.backend for launch in plan.groups]
    has_default = any(backend.version and backend.version == backend.default_version for backend in backends)
    if plan.hardware.cuda or not (plan.hardware.has_gpu and has_default):
        return [plan]
    say("The driver is unknown, so this fetches for each kind. To fetch less: assume_cuda=13")
    return [plan_of(plan.config, catalog, Hardware(True, cuda=(major,))) for major in OLDEST_DRIVER]


def _refuse_what_cannot_be_fetched(setups: Sequence[Setup], hub_ids: Sequence[str], config: Config) -> None:
    cache_dir = config.cache_path
    weights = [find_weights(hub_id, cache_dir) for hub_id in hub_ids if not is_in_cache(hub_id, cache_dir)]
    needed_bytes = environments_bytes(setups, cache_dir) + sum(found.size_bytes or 0 for found in weights)
    checks = [*(found.check for found in weights), *disk_checks([("cache_dir", cache_dir, needed_bytes)])]
    problems = [str(check) for check in checks if check.remedy and check.name not in config.skip_checks]
    if problems:
        raise UsageError(". ".join(problems))


def _steps(
    setups: Sequence[Setup], hub_ids: Sequence[str], config: Config
) -> Iterator[tuple[str, Callable[[], object]]]:
    for setup in ours_to_install(setups):
        yield _label(setup), partial(ensure_python, setup, config.cache_path)
    for hub_id in hub_ids:
        yield hub_id, partial(copy_into_cache, hub_id, config.cache_path)
    if config.quality.tasks:
        yield f"the data of {', '.join(config.quality.tasks)}", partial(fetch_tasks, config)


def _label(setup: Setup) -> str:
    label = f"{setup.backend_name.partition('@')[0]}@{setup.backend.version}"
    return f"{label} with {', '.join(setup.added_packages)}" if setup.added_packages else label
