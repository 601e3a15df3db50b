"""A planned cell as a result that has no figures yet."""

from msgspec.structs import asdict

from orchestrator.config import shape
from orchestrator.engines import engine_for
from orchestrator.records.method import BOUND
from orchestrator.records.plan import Cell, Setup
from orchestrator.records.result import CellResult

_BOUND_NOTE = "an upper bound on what eviction at this rate could buy; the engine compresses nothing"


def planned_result(cell: Cell) -> CellResult:
    setup, skip = cell.setup, cell.skip
    engine = engine_for(setup.backend.kind)
    notes = [stand_in_note(setup), _BOUND_NOTE if cell.method.kind == BOUND else None]
    return CellResult(
        **asdict(cell.workload),
        **asdict(cell.kv),
        model=cell.model.name,
        backend=setup.backend_name,
        compression=cell.compression,
        gpu_type=setup.gpu_type,
        settings=setup.settings or None,
        file_digest=cell.load.file_digest,
        dummy_weights=setup.dummy_weights,
        kv_budget_bytes=setup.kv_budget_bytes,
        tensor_parallel=setup.tensor_parallel,
        gpus=setup.gpus,
        backend_version=setup.backend.version,
        compression_method=cell.method_name,
        compression_kind=cell.method.kind,
        evicts=cell.method.evicts,
        is_reference=engine.is_reference,
        speculation=engine.speculation(setup.backend),
        has_experts=shape.has_experts(setup.model.config),
        interim_checks=cell.interim_checks,
        status="skipped" if skip else "planned",
        cause=skip.cause if skip else None,
        reason=skip.reason if skip else None,
        note="; ".join(filter(None, notes)) or None,
    )


def stand_in_note(setup: Setup) -> str | None:
    if not setup.stands_in_for:
        return None
    engine = " ".join(filter(None, [setup.backend.kind, setup.backend.version]))
    return f"{engine} stands in for {setup.stands_in_for}"
