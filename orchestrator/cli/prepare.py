"""Fetch all that a sweep needs into cache_dir, and run nothing. For GPUs elsewhere, add assume_gpu=h100."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from orchestrator.checks.storage import disk_checks, environments_bytes, find_weights
from orchestrator.cli.arguments import Arguments, Parser
from orchestrator.cli.planning import is_for_elsewhere, plan_for, refuse_unrunnable
from orchestrator.config.compose import override
from orchestrator.config.schema import Config
from orchestrator.engines import engine_for
from orchestrator.engines.builds import OLDEST_DRIVER
from orchestrator.errors import EXIT_INCOMPLETE, LaunchError, UsageError, one_line
from orchestrator.nightly.versions import newest_versions
from orchestrator.plan.grid import make_plan
from orchestrator.plan.records import Hardware, Plan, Setup
from orchestrator.results.fields import redactor_for
from orchestrator.text import as_text
from orchestrator.worker.environments import cached_environment, ensure_python
from orchestrator.worker.installer import packages_day
from orchestrator.worker.lm_eval import fetch_tasks
from orchestrator.worker.weights import copy_into_cache, is_in_cache, needs_download


def main(argv: list[str]) -> int:
    parser = Parser("prepare", __doc__)
    parser.add_argument(
        "--newest",
        action="store_true",
        help="fetch the versions that `nightly` would take, and print the overrides that name them",
    )
    arguments = parser.parse(argv)
    plans, pinning = _plans(arguments), []
    redactor = redactor_for(plans[0])

    def say(message: str) -> None:
        print(as_text(redactor.text(one_line(message))), file=sys.stderr)

    if arguments.newest:
        if len(plans) > 1:
            raise UsageError("the newest versions depend on the nodes' driver; name it, as assume_cuda=12.8")
        newest = newest_versions(plans[0], arguments.catalog)
        pinning = [override(f"backends.{name}.version", version) for name, version in newest.found.items()]
        plans = [plan_for([*arguments.overrides, *pinning], arguments.catalog, plans[0].hardware)]
        for note in newest.notes:
            say(note)

    config = plans[0].config
    launches = [launch for plan in plans for launch in plan.groups]
    setups = [launch.setup for launch in launches if engine_for(launch.setup.backend.kind).installable]
    hub_ids = sorted({setup.model.path for setup in setups if needs_download(setup)})
    _refuse_what_cannot_be_fetched(setups, hub_ids, config, redactor.text)
    failures = 0
    for name, fetch in dict(_steps(setups, hub_ids, config)).items():
        say(f"fetching {name}")
        try:
            fetch()
        except (LaunchError, OSError) as error:
            failures += 1
            say(f"error: {name}: {error}")
    folders = {_label(setup): cached_environment(setup, config.cache_path) for setup in _installed(setups)}
    for label, folder in folders.items():
        if folder:
            say(f"{label} has the packages of {packages_day(folder)}")
    if failures:
        return EXIT_INCOMPLETE
    device = "GPUs" if plans[0].hardware.has_gpu else "a CPU (for GPUs elsewhere, add assume_gpu=h100)"
    say(f"{config.cache_path} has all that {config.name} needs on {device}.")
    for line in pinning:
        print(line)
    return 0


def _plans(arguments: Arguments) -> list[Plan]:
    """The default versions depend on the driver. Where that is unknown, there is a plan for each kind."""
    overrides, catalog, config = arguments.overrides, arguments.catalog, arguments.config()
    plan = plan_for(overrides, catalog, Hardware(True) if is_for_elsewhere(overrides, config) else None)
    refuse_unrunnable(plan)
    backends = [launch.setup.backend for launch in plan.groups]
    has_default = any(backend.version and backend.version == backend.default_version for backend in backends)
    if plan.hardware.cuda or not (plan.hardware.has_gpu and has_default):
        return [plan]
    print(
        "The driver is unknown, so this fetches for each kind. To fetch less: assume_cuda=13", file=sys.stderr
    )
    return [make_plan(plan.config, catalog, Hardware(True, cuda=(major,))) for major in OLDEST_DRIVER]


def _refuse_what_cannot_be_fetched(
    setups: Sequence[Setup], hub_ids: Sequence[str], config: Config, redacted: Callable[[str], str]
) -> None:
    cache_dir = config.cache_path
    weights = [find_weights(hub_id, cache_dir) for hub_id in hub_ids if not is_in_cache(hub_id, cache_dir)]
    needed_bytes = environments_bytes(setups, cache_dir) + sum(found.size_bytes or 0 for found in weights)
    checks = [*(found.check for found in weights), *disk_checks([("cache_dir", cache_dir, needed_bytes)])]
    if problems := [str(check) for check in checks if check.remedy and check.name not in config.skip_checks]:
        raise UsageError(redacted(". ".join(problems)))


def _steps(
    setups: Sequence[Setup], hub_ids: Sequence[str], config: Config
) -> Iterator[tuple[str, Callable[[], object]]]:
    for setup in _installed(setups):
        yield _label(setup), partial(ensure_python, setup, config.cache_path)
    for hub_id in hub_ids:
        yield hub_id, partial(copy_into_cache, hub_id, config.cache_path)
    if config.quality.tasks:
        yield f"the data of {', '.join(config.quality.tasks)}", partial(fetch_tasks, config)


def _installed(setups: Sequence[Setup]) -> list[Setup]:
    return [setup for setup in setups if setup.backend.is_ours_to_install]


def _label(setup: Setup) -> str:
    return f"{setup.backend_name.partition('@')[0]}@{setup.backend.version}"
