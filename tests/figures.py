"""Turns published figures into measurements, so that they pass through the code that real ones do."""

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from orchestrator.analysis.conclusions import with_conclusions
from orchestrator.analysis.findings import annotate
from orchestrator.analysis.pairing import backend_pairs, bases_of
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.summary import launch_figures, summarize
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.load.table import SCHEMA
from orchestrator.records.measurement import LaunchFacts, Measurement, Readings, Sample
from orchestrator.records.plan import Hardware
from orchestrator.records.sweep import Sweep, SweepResults
from orchestrator.workflows.planning import plan_of


def cells_of(*overrides):
    return plan_of(compose(overrides, Catalog()), Catalog(), Hardware(has_gpu=True)).cells


def measured(cell, tokens_per_s=(1000,), ttft_ms=100, tpot_ms=None, cold_ttft_ms=None, samples=(), **fields):
    """One launch for each throughput, or tuple of its rounds' throughputs.

    `ttft_ms` may be (the first request's, the last one's). With `tpot_ms`, throughput follows
    from the latencies instead.
    """
    workload, tables, measurements = cell.workload, [], []
    count, output_len = workload.requests, workload.output_len
    facts = LaunchFacts(
        hardware="GPU", **{k: fields.pop(k) for k in list(fields) if k in LaunchFacts.__struct_fields__}
    )
    for launch, given in enumerate(tokens_per_s):
        rounds = np.atleast_1d(given)
        start_s = np.arange(count) / workload.rate if workload.rate and tpot_ms else np.zeros(count)
        for number, throughput in enumerate([rounds[0], *rounds]):
            first_ms = ttft_ms if number else cold_ttft_ms or ttft_ms
            ttft = np.linspace(*np.resize(first_ms, 2), count)
            e2el = (
                ttft + tpot_ms * (output_len - 1)
                if tpot_ms
                else np.full(count, 1e3 * count * output_len / throughput)
            )
            columns = {"launch": launch, "round": number, "warmup": not number, "request": np.arange(count)}
            columns |= {
                "start_s": start_s,
                "ttft_ms": ttft,
                "e2el_ms": e2el,
                "tpot_ms": (e2el - ttft) / (output_len - 1),
            }
            columns |= {"input_tokens": workload.input_len, "output_tokens": output_len}
            arrays = [
                np.resize(columns[f.name], count) if f.name in columns else pa.nulls(count, f.type)
                for f in SCHEMA
            ]
            tables.append(pa.table(arrays, schema=SCHEMA))
        taken = [Sample(0, 1, Readings(**values)) for values in samples]
        measurements.append(
            Measurement(cell=0, repeat=launch, **{"status": "ok", **fields}, facts=facts, samples=taken)
        )
        figures = launch_figures(measurements[-1], pa.concat_tables(tables[-1 - len(rounds) :]))
        measurements[-1] = replace(measurements[-1], figures=figures)
    return summarize(planned_result(cell), measurements, pa.concat_tables(tables))


def policy_with(*overrides):
    return policy_for(compose(overrides, Catalog()).compare)


def concluded(results, *overrides):
    """As a sweep with these cells would end. Backends of one name are of one kind."""
    settings = compose(overrides, Catalog()).compare
    bases = bases_of({result.backend: result.backend_family for result in results}, settings.base)
    stored = SweepResults(results, pairs=backend_pairs(results, bases), compare=msgspec.to_builtins(settings))
    return with_conclusions(stored, policy_for(settings))


def conclusions(results, *overrides):
    return concluded(results, *overrides).conclusions


def analysed(cells, *figures):
    return annotate(
        [measured(cell, **given) for cell, given in zip(cells, figures, strict=True)], policy_with()
    )


def sweep_record(number, accepted=None):
    return Sweep(
        id=str(number),
        name="x",
        started="",
        status="finished",
        cells=1,
        backends=[],
        accepted=accepted,
        run_id="",
        format_version=1,
        purpose="sweep",
    )
