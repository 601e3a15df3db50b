"""Show a sweep's cells and launches. Starts nothing."""

from collections.abc import Iterator
from datetime import timedelta

from orchestrator.analysis.findings import annotate
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser
from orchestrator.cli.output import print_findings, print_planned_cells
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.forecast import forecast
from orchestrator.records.plan import Plan
from orchestrator.records.result import CellResult
from orchestrator.report.formats import result_rows
from orchestrator.terminal import show
from orchestrator.terminal.tables import show_json, show_table
from orchestrator.text import as_text, counted
from orchestrator.workflows.earlier_sweeps import earlier_results_here
from orchestrator.workflows.planning import launch_count, plan_to_show


def main(argv: list[str]) -> int:
    parser = Parser("plan", __doc__)
    parser.add_format("table", "json")
    arguments = parser.parse(argv)
    plan = plan_to_show(arguments.overrides, arguments.catalog)
    results = annotate([planned_result(cell) for cell in plan.cells], policy_for(plan.config.compare))
    if arguments.format == "json":
        show_json(result_rows(results))
    else:
        print_plan(plan, results)
    return 0


def print_plan(plan: Plan, results: list[CellResult]) -> None:
    print_planned_cells(results)
    launches = plan.groups
    if launches:
        show()
        show_table(
            {
                "launch": range(1, len(launches) + 1),
                "engine": [launch.name for launch in launches],
                "version": [launch.setup.backend.version for launch in launches],
                "GPUs": [launch.setup.gpus for launch in launches],
                "cells": [len(launch.cells) for launch in launches],
            }
        )
    print_findings(results)
    for remark in _remarks(plan, results):
        show(f"\n{remark}")
    if launches:
        show(f"\n{_expectation(plan)}")
    skipped = sum(result.status == "skipped" for result in results)
    show(f"\n{counted(len(results), 'cell')} ({skipped} skipped) in {launch_count(plan)}")


def _expectation(plan: Plan) -> str:
    has_gpus = any(group.setup.gpus for group in plan.groups)
    earlier = [result for result in earlier_results_here(plan.config) if bool(result.gpus) == has_gpus]
    estimates = Estimates(plan, earlier)
    expected = forecast(plan, estimates)
    least, most = (timedelta(seconds=round(taken_s)) for taken_s in expected.device_s)
    cost = ", at a cost of {:,.2f} to {:,.2f}".format(*expected.cost) if expected.cost else ""
    basis = (
        "earlier sweeps of this name" if estimates.are_informed else "a guess for a 7B model on a large GPU"
    )
    return f"Expected {'GPU' if has_gpus else 'device'} time: {least} to {most}{cost}, by {basis}."


def _remarks(plan: Plan, results: list[CellResult]) -> Iterator[str]:
    with_a_fit = [result for result in results if result.batch]
    if any(result.status == "planned" and result.kv_bytes_per_token is None for result in results):
        yield (
            "A KV size of - is unknown: the model's layout is not one we can count, "
            "or the server is not ours."
        )
    if any(result.kv_bytes_per_token and not result.batch for result in results):
        yield (
            "No fit is given for shared prefixes, a prompt file, images, a search for the most users, "
            "or a recurrent state of unknown size."
        )
    if any(result.kv_capacity_planned_tokens is None for result in with_a_fit):
        if plan.config.kv_budget or plan.config.assume_gpu or plan.hardware.gpu_memory_bytes:
            yield (
                "A capacity of - is unknown: the weights cannot be counted, or the backend's args size the "
                "cache, offload, quantize or make replicas."
            )
        else:
            yield "For capacities, set kv_budget=8GiB or assume_gpu=h100."
    if plan.config.assume_gpu and not (plan.config.kv_budget or plan.hardware.gpu_memory_bytes):
        yield f"Capacities are estimates for assume_gpu={as_text(plan.config.assume_gpu)}."
    if any(result.rate or result.trace for result in with_a_fit):
        yield "In open loop, the batch is the most that could pile up. A server that keeps up runs far fewer."
