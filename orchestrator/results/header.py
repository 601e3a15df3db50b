"""What a journal says of its plan, and whether a plan made later is still that one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from orchestrator.config.catalog import Catalog
from orchestrator.plan.records import Plan
from orchestrator.results.fields import planned_row, redactor_for, shown_settings
from orchestrator.results.journal import Header, Invocation

# These change no measurement.
OPERATIONAL = ("gpu_hour_price", "ray", "timeouts", "prune", "skip_checks", "output_dir", "cache_dir")


def header_of(plan: Plan, sweep_id: str, overrides: list[str], catalog: Catalog) -> Header:
    redactor = redactor_for(plan)
    setups = {
        group.name: {
            "model": group.setup.model,
            "backend": group.setup.backend,
            "compression": group.setup.compression_args,
        }
        for group in plan.groups
    }
    return Header(
        sweep_id=sweep_id,
        name=plan.config.name,
        config=redactor.data(msgspec.to_builtins(plan.config)),
        cells=[planned_row(cell) | shown_settings(cell, redactor) for cell in plan.cells],
        setups={
            redactor.text(name): redactor.data(msgspec.to_builtins(setup)) for name, setup in setups.items()
        },
        invocation=Invocation(
            overrides=list(map(redactor.override, overrides)),
            config_dir=str(catalog.user_dir) if catalog.user_dir else None,
            cwd=str(Path.cwd()),
            hardware=plan.hardware,
        ),
    )


def changes(stored: Header, now: Header) -> Iterator[str]:
    now = msgspec.json.decode(msgspec.json.encode(now), type=Header)  # as it would be read back
    for key in stored.config:
        if key not in OPERATIONAL:
            yield from _differences(key, stored.config[key], now.config.get(key))
    if stored.setups is not None:
        yield from _differences("launch", _settled(stored.setups), _settled(now.setups or {}, stored.setups))
    for index, (before, after) in enumerate(zip(stored.cells, now.cells, strict=False)):
        for key in ("status", "backend_version", "compression_method", "file_digest", "gpus"):
            yield from _differences(f"cell {index}: {key}", before[key], after[key])


def _settled(setups: dict[str, Any], stored: dict[str, Any] | None = None) -> dict[str, Any]:
    """Without the defaults that a version was chosen from, and without fields that `stored` does not have."""
    settled = {}
    for name, setup in setups.items():
        known = (stored or setups).get(name, setup)
        settled[name] = setup | {
            part: {key: setup[part].get(key) for key in known[part] if key != "default_version"}
            for part in ("model", "backend")
        }
    return settled


def _differences(where: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(f"{where}.{key}", before.get(key), after.get(key))
    elif before != after:
        yield f"{where} was {before} and is now {after}"
