"""What a journal says of its plan, and whether a plan made later is still that one."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from orchestrator.analysis.earlier_noise import with_earlier_noise
from orchestrator.analysis.planned import planned_result
from orchestrator.config.catalog import Catalog
from orchestrator.plan.serving import serve_command
from orchestrator.records.plan import Plan
from orchestrator.records.result import CellResult, fields_of
from orchestrator.records.sweep import Purpose
from orchestrator.store.journal import Header, Invocation, as_journaled

# These change no measurement.
OPERATIONAL = (
    "gpu_hour_price",
    "search",
    "ray",
    "timeouts",
    "prune",
    "skip_checks",
    "output_dir",
    "cache_dir",
)


# Beside the config, these show that a cell would now be another.
_CELL_FIELDS = fields_of(
    CellResult.status,
    CellResult.backend_version,
    CellResult.compression_method,
    CellResult.file_digest,
    CellResult.steady_state,
    CellResult.gpus,
    CellResult.dummy_weights,
)


def header_of(
    plan: Plan,
    sweep_id: str,
    purpose: Purpose,
    overrides: list[str],
    catalog: Catalog,
    earlier: Iterable[CellResult] = (),
) -> Header:
    commands = _serve_commands(plan)
    planned = [
        replace(planned_result(cell), sweep_id=sweep_id, serve_command=commands.get(cell.index))
        for cell in plan.cells
    ]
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
        purpose=purpose,
        started_ms=int(1000 * time.time()),
        config=plan.config,
        cells=with_earlier_noise(planned, earlier),
        pairs=[*plan.pairs, *plan.unlike_pairs],
        setups=setups,
        invocation=Invocation(
            overrides=overrides,
            config_dir=str(catalog.user_dir) if catalog.user_dir else None,
            cwd=str(Path.cwd()),
            hardware=plan.hardware,
        ),
    )


def _serve_commands(plan: Plan) -> dict[int, str | None]:
    """By cell, for those that may be recommended."""
    alternatives = {index for choice in plan.choices for index in choice}
    commands: dict[int, str | None] = {}
    for group in plan.groups:
        cells = [cell.index for cell in group.cells if cell.index in alternatives]
        if cells:
            commands |= dict.fromkeys(cells, serve_command(group))
    return commands


def changes(stored: Header, now: Header) -> Iterator[str]:
    """Further cells are no change."""
    now = msgspec.json.decode(msgspec.json.encode(as_journaled(now)), type=Header)
    # `implied_overrides` stand in for the keys that have come since.
    for section in ("workload", "compare", "quality"):
        now.config[section] = {key: now.config[section].get(key) for key in stored.config.get(section, ())}
    for section in ("compare", "quality"):  # more may be bought
        now.config[section]["budget_s"] = stored.config.get(section, {}).get("budget_s")
    if "steady_state" in stored.config["workload"]:  # what it came to is checked for each cell
        now.config["workload"]["steady_state"] = stored.config["workload"]["steady_state"]
    if len(now.cells) > len(stored.cells):
        now.config["grid"] = stored.config["grid"]
        old_setups = {
            name: setup for name, setup in (now.setups or {}).items() if name in (stored.setups or ())
        }
        now = replace(now, setups=old_setups)
    for key in stored.config:
        if key not in OPERATIONAL:
            yield from _differences(key, stored.config[key], now.config.get(key))
    if stored.setups is not None:
        yield from _differences(
            "launch", _comparable(stored.setups), _comparable(now.setups or {}, stored.setups)
        )
    for index, (before, after) in enumerate(zip(stored.cells, now.cells, strict=False)):
        for field in _CELL_FIELDS:
            yield from _differences(f"cell {index}: {field.name}", field.of(before), field.of(after))


# The second becomes known as weights arrive, and only earlier releases stored the third.
_NO_CHANGE = ("default_version", "checkpoint_bytes", "imports")


def _comparable(setups: dict[str, Any], stored: dict[str, Any] | None = None) -> dict[str, Any]:
    """Without the defaults that a version was chosen from, and without fields that `stored` does not have."""
    comparable = {}
    for name, setup in setups.items():
        known = (stored or setups).get(name, setup)
        comparable[name] = setup | {
            part: {key: setup[part].get(key) for key in known[part] if key not in _NO_CHANGE}
            for part in ("model", "backend")
        }
    return comparable


def _differences(where: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(f"{where}.{key}", before.get(key), after.get(key))
    elif before != after:
        yield f"{where} was {before} and is now {after}"
